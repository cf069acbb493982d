"""`python gpu_jax.py [clock]`: a JAX loop on a GPU. With `clock` it prints its steps a second."""

import sys
import time

import jax
import jax.numpy as jnp

BATCH, WIDTH = (256, 512) if jax.default_backend() == "cpu" else (4096, 2048)
key = jax.random.key(0)
weights = [jax.random.normal(key, (WIDTH, WIDTH)) / WIDTH**0.5 for _ in range(6)]
inputs = jax.random.normal(key, (BATCH, WIDTH))


def loss_of(weights, x):
    for layer in weights:
        x = jnp.tanh(x @ layer)
    return jnp.mean(x**2)


@jax.jit
def step(weights, x):
    loss, gradients = jax.value_and_grad(loss_of)(weights, x)
    return [w - 0.01 * g for w, g in zip(weights, gradients, strict=True)], loss


def pace(seconds):
    state, steps, start = weights, 0, time.monotonic()
    while time.monotonic() < start + seconds:
        state, loss = step(state, inputs)
        steps += 1
    loss.block_until_ready()
    return steps / (time.monotonic() - start)


if "clock" in sys.argv:
    pace(0.01), pace(1)
    print(pace(2))
else:
    for _ in range(200_000):
        weights, loss = step(weights, inputs)
