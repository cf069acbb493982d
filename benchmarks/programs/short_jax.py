"""Prints by how much watching slows a JAX step on a square matrix, whose size is the argument.

The watched function and the one that it wraps take turns.
"""

import sys
import time

import jax
import jax.numpy as jnp

size = int(sys.argv[1])
weights, rows = jnp.eye(size), jnp.ones((size, size))


@jax.jit
def update(weights, rows):
    return weights - 1e-6 * jax.grad(lambda w: ((rows @ w) ** 2).mean())(weights)


def step_seconds(function, count):
    state, start = weights, time.perf_counter()
    for _ in range(count):
        state = function(state, rows)
    state.block_until_ready()
    return (time.perf_counter() - start) / count


step_seconds(update, 50)
count = round(0.2 / step_seconds(update.__wrapped__, 50))
for _ in range(50):
    print("PAIR", step_seconds(update, count), step_seconds(update.__wrapped__, count))
