"""Trains a perceptron in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from step_log import logged

BATCH, SIZES = 256, (784, 1024, 1024, 10)


def loss(params, images, labels):
    for weights, bias in params[:-1]:
        images = jax.nn.relu(images @ weights + bias)
    scores = jax.nn.log_softmax(images @ params[-1][0] + params[-1][1])
    return -jnp.take_along_axis(scores, labels[:, None], 1).mean()


@jax.jit
def update(params, images, labels):
    gradients = jax.grad(loss)(params, images, labels)
    return jax.tree.map(lambda value, slope: value - 0.01 * slope, params, gradients)


class Training:
    def __init__(self):
        random = np.random.default_rng(0)
        self.images = random.random((BATCH, SIZES[0]), "float32")
        self.labels = random.integers(10, size=BATCH)
        shapes = [SIZES[n : n + 2] for n in range(len(SIZES) - 1)]
        self.params = [(jnp.array(random.normal(0, 0.03, x)), jnp.zeros(x[1])) for x in shapes]

    def step(self):
        self.params = update(self.params, self.images, self.labels)
        return self.params


def build():
    from expt import Step

    return Step(logged(Training().step, BATCH), items=BATCH, unit="samples/s")


if __name__ == "__main__":
    step = logged(Training().step, BATCH)
    while True:
        step()
