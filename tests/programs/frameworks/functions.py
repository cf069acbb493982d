"""Functions for workload=python."""

import sys
import time

from expt import Step


def on_torch(context, value=1.0):
    import torch

    x = torch.full((64, 64), value, dtype=getattr(torch, context.dtype))
    print("IMPORTED", sorted({"tensorflow", "keras", "jax"} & set(sys.modules)))
    return Step(lambda: {"product": x @ x}, items=64)


def on_jax(returns=True):
    """Its work takes 50 ms, long after the call has returned."""
    import jax
    import jax.numpy as jnp

    def sleep(x):
        time.sleep(0.05)
        return x

    slow = jax.jit(lambda x: jax.pure_callback(sleep, x, x) @ x)
    kept = [jnp.eye(256)]
    print("IMPORTED", sorted({"tensorflow", "keras", "torch"} & set(sys.modules)))

    def run():
        kept[0] = slow(kept[0])
        return kept[0] if returns else None

    return run
