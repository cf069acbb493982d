"""A step for `workload=python`, named as a module."""

import tensorflow as tf

from expt import Context, Step


def build(context: Context, batch: int = 256, width: int = 512) -> Step:
    inputs = tf.cast(tf.random.uniform((batch, width)), context.dtype)
    weights = tf.cast(tf.random.normal((width, width)), context.dtype)
    layer = tf.function(lambda x, w: tf.nn.relu(x @ w), jit_compile=context.xla, autograph=False)
    return Step(
        run=lambda: layer(inputs, weights),
        items=batch,
        unit="samples/s",
        flops=2 * batch * width**2,
    )
