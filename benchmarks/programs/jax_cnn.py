"""Trains a small convolutional network in JAX."""

import jax
import jax.numpy as jnp
import numpy as np

BATCH, CHANNELS = 64, (3, 16, 32)
LAYOUT = ("NHWC", "HWIO", "NHWC")


def loss(params, images, labels):
    for kernel in params[:-1]:
        images = jax.lax.conv_general_dilated(images, kernel, (2, 2), "SAME", None, None, LAYOUT)
        images = jax.nn.gelu(jax.nn.standardize(images, axis=(0, 1, 2)))
    scores = jax.nn.log_softmax(images.mean((1, 2)) @ params[-1])
    return -jnp.take_along_axis(scores, labels[:, None], 1).mean()


@jax.jit
def update(params, images, labels):
    gradients = jax.grad(loss)(params, images, labels)
    return jax.tree.map(lambda value, slope: value - 0.01 * slope, params, gradients)


random = np.random.default_rng(0)
images, labels = random.random((1024, 96, 96, 3), "float32"), random.integers(10, size=1024)
shapes = [(3, 3, *CHANNELS[n : n + 2]) for n in range(len(CHANNELS) - 1)] + [(CHANNELS[-1], 10)]
params = [jnp.array(random.normal(0, 0.1, shape)) for shape in shapes]
while True:
    for first in range(0, len(images), BATCH):
        params = update(params, images[first : first + BATCH], labels[first : first + BATCH])
