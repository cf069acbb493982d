"""Prints by how much watching slows a JAX step on a square matrix, whose size is the argument.

The watched function and the one that it wraps take turns of 10 ms. The former has four in five,
since the hook works by the clock, and would else do the work of twice the time in its turns.
"""

import sys
import time
from statistics import fmean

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
count = max(round(0.01 / step_seconds(update.__wrapped__, 50)), 4)
for _ in range(50):
    functions = [update] * 4 + [update.__wrapped__]
    turns = [[step_seconds(x, count) for x in functions] for _ in range(8)]
    *watched, bare = map(fmean, zip(*turns, strict=True))
    print("PAIR", fmean(watched), bare)
