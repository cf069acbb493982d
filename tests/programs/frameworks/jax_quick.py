"""10**8 steps of a few microseconds on 32 samples, compiled ahead of time."""

import jax
import jax.numpy as jnp


def update(weights, x):
    return weights - 1e-3 * jax.grad(lambda w: jnp.mean((x @ w) ** 2))(weights)


weights, x = jnp.ones((4, 3)), jnp.ones((32, 4))
compiled = jax.jit(update).lower(weights, x).compile()
assert isinstance(compiled, jax.stages.Compiled)
for _ in range(10**8):
    weights = compiled(weights, x)
