"""Flax and Optax, over slices of an array, with validation after each epoch."""

import flax.linen as nn
import jax
import numpy as np
import optax
from length import TIMES

model = nn.Sequential([nn.Dense(512), nn.relu, nn.Dense(512), nn.relu, nn.Dense(10)])
rows = np.random.default_rng(0).random((64_000, 256), "float32")
labels = np.arange(len(rows)) % 10
params, optimizer = model.init(jax.random.key(0), rows[:1]), optax.sgd(1e-3)
state = optimizer.init(params)


@jax.jit
def loss(params, x, y):
    return optax.softmax_cross_entropy_with_integer_labels(model.apply(params, x), y).mean()


@jax.jit
def update(params, state, x, y):
    changes, state = optimizer.update(jax.grad(loss)(params, x, y), state)
    return optax.apply_updates(params, changes), state


for _ in range(36 * TIMES):
    for at in range(0, len(rows), 128):
        params, state = update(params, state, rows[at : at + 128], labels[at : at + 128])
    starts = range(0, len(rows), 1000)
    print(np.mean([loss(params, rows[at : at + 1000], labels[at : at + 1000]) for at in starts]))
