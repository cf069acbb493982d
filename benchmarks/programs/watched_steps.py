"""`python watched_steps.py KIND SECONDS`: near-empty steps, whose CPU microseconds it prints with
those of its watcher. It times the eight seconds from the Unix time in START, if that is set."""

import contextlib
import os
import sys
import time
from pathlib import Path


def watcher_seconds():
    """A watcher is a fork of `expt exec` in this folder."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_here = os.readlink(folder / "cwd") == os.getcwd()
            if is_here and b"expt\0exec" in (folder / "cmdline").read_bytes():
                return int((folder / "schedstat").read_text().split()[0]) / 1e9
    return 0.0


class Clock:
    start, first, steps = float(os.environ.get("START", "inf")), None, 0

    def tick(self, *_, **__):
        if sleep:
            time.sleep(sleep)
        if (now := time.time()) < self.start:
            return
        if self.first is None:
            self.first = watcher_seconds(), time.process_time()
            return
        self.steps += 1
        if now > self.start + 8:
            own = time.process_time() - self.first[1]
            print(*(1e6 * x / self.steps for x in (own, watcher_seconds() - self.first[0])))
            sys.stdout.flush()
            os._exit(0)


def in_torch():
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(4)))
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)
    for _ in range(1000):
        for batch in torch.utils.data.DataLoader(torch.ones(20_000, 4), 2):
            model(batch).sum().backward()
            optimizer.step()
            clock.tick()


def in_keras():
    import keras
    import numpy as np

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    ticking = keras.callbacks.LambdaCallback(on_train_batch_end=clock.tick)
    model.fit(np.ones((10**6, 4)), np.ones(10**6), 2, 100, verbose=0, callbacks=[ticking])


def in_jax():
    import jax
    import jax.numpy as jnp

    step = jax.jit(lambda w, x: w - 1e-6 * jax.grad(lambda w: jnp.sum((x @ w) ** 2))(w))
    weights, batch = jnp.ones((4, 4)), jnp.ones((2, 4))
    for _ in range(10**9):
        weights = step(weights, batch)
        clock.tick()


sleep, clock = float(sys.argv[2]), Clock()
globals()[f"in_{sys.argv[1]}"]()
