"""JAX, whose steps take 30 ms on the device while Python takes 20 ms to prepare the next batch.

Python never waits for a result. With `donate`, each step takes all the buffers of the last.
"""

import functools
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from steplog import log

DONATES = "donate" in sys.argv
WIDTH = 256


def device_work(x):
    time.sleep(0.03)
    log(len(x))
    return np.float32(0)


def loss(layers, x, y):
    for weights, bias in layers:
        x = jnp.tanh(x @ weights + bias)
    return jnp.mean((x - y) ** 2)


@functools.partial(jax.jit, donate_argnums=(0,) if DONATES else ())
def update(layers, x, y):
    zero = jax.pure_callback(device_work, jax.ShapeDtypeStruct((), jnp.float32), x)
    gradients = jax.grad(loss)(layers, x + zero, y)
    return jax.tree.map(lambda value, slope: value - 0.01 * slope, layers, gradients)


layers = [(jnp.eye(WIDTH), jnp.zeros(WIDTH)) for _ in range(2)]
try:
    for _ in range(1_000_000):
        time.sleep(0.02)
        batch = np.ones((24, WIDTH), "float32")
        layers = update(layers, batch, batch)
finally:
    Path("after_the_loop").touch()
