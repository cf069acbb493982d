"""Traces five steps of a model with two blocks into a folder, as the hook does in a script."""

import sys
import time


def on_torch():
    import torch

    from expt.hook._expt_hook.torch.device import TorchDevice

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = torch.nn.Linear(64, 64)

        def forward(self, x):
            x = self.dense(x)
            return (x @ x.T) @ x  # mixing

    model, x = torch.nn.Sequential(Block(), Block()), torch.zeros(64, 64)
    weights = list(model.parameters())

    def step():
        model(x).sum().backward()
        with torch.no_grad():
            for weight in weights:
                weight -= 0.0 * weight.grad  # update

    return TorchDevice(torch), step


def on_jax():
    import jax

    from expt.hook._expt_hook.jax.functions import JaxDevice

    def loss(weights, x):
        for number, weight in enumerate(weights):
            with jax.named_scope(f"Block_{number}"):
                with jax.named_scope("dense"):
                    x = x @ weight
                x = (x @ x.T) @ x  # mixing
        return (x * x).sum()

    @jax.jit
    def train(weights, x):
        gradients = jax.grad(loss)(weights, x)
        return [w - 0.1 * g for w, g in zip(weights, gradients, strict=True)]  # update

    x = jax.numpy.zeros((64, 64))
    return JaxDevice(jax), lambda: jax.block_until_ready(train([x, x], x))


def on_tensorflow():
    import tensorflow as tf

    from expt.hook._expt_hook.tensorflow.functions import TensorFlowDevice

    weights, x = [tf.Variable(tf.zeros((64, 64))) for _ in range(2)], tf.zeros((64, 64))

    @tf.function
    def train(x):
        with tf.GradientTape() as tape:
            for number, weight in enumerate(weights):
                with tf.name_scope(f"Block_{number}"):
                    with tf.name_scope("dense"):
                        x = x @ weight
                    x = (x @ tf.transpose(x)) @ x  # mixing
        for weight, gradient in zip(weights, tape.gradient(x, weights), strict=True):
            weight.assign_sub(gradient)  # update

    return TensorFlowDevice(tf), lambda: train(x)


device, step = globals()[f"on_{sys.argv[1]}"]()
step()
device.start_trace(sys.argv[2])
with device.mark_clock():
    pass
for _ in range(5):
    time.sleep(0.05)  # so that no operation is near the end of the step before
    step()
    device.keep_pace(step)
    print(time.monotonic())
device.stop_trace()
