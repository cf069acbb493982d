"""Prints what the hook reads from JAX functions of several shapes, by name."""

import json

import jax
import jax.numpy as jnp

from expt.hook._expt_hook.jax import graphs

SQUARE, KEY = {"w": jnp.ones((8, 8)), "b": jnp.ones(8)}, jax.random.PRNGKey(0)
X = jnp.ones((5, 8))
traced = []


def apply(params, x):
    traced.append(1)
    return x @ params["w"] + params["b"]


def step(p, x):
    return jax.grad(lambda p: apply(p, x).sum())(p)


CASES = {
    "named weights": (apply, SQUARE, X),
    "weights that are returned": (step, SQUARE, X),
    "weights like a batch": (lambda p, x: apply(p, x), SQUARE, X),
    "a key first": (lambda k, p, b: step(p, b["x"]), KEY, SQUARE, {"x": X, "y": X[:, 0]}),
    "indices into a data set": (
        lambda p, data, at: step(p, data[at]),
        *(SQUARE, jnp.ones((99, 8)), jnp.arange(5)),
    ),
    "sampling from a data set": (
        lambda p, data, k: step(p, jax.random.choice(k, data, (5,))),
        *(SQUARE, jnp.ones((99, 8)), KEY),
    ),
    "an epoch in one scan": (
        lambda p, xs: jax.lax.scan(lambda p, x: (step(p, x), None), p, xs)[0],
        *(SQUARE, jnp.ones((4, 5, 8))),
    ),
    "bfloat16": (apply, *jax.tree.map(lambda x: x.astype("bfloat16"), (SQUARE, X))),
    "no product": (lambda x: x + 1, X),
    "pmap": (step, *jax.tree.map(lambda x: jnp.stack([x, x]), (SQUARE, X))),
}

found = {}
for name, (function, *args) in CASES.items():
    axes = 2 if name == "pmap" else 1
    compiled = (jax.pmap if name == "pmap" else jax.jit)(function)
    result, traces = compiled(*args), len(traced)
    graph = graphs.read(jax, compiled, args, {})
    assert len(traced) == traces or axes == 2, (
        f"{name}: reading the graph ran the program's code again"
    )
    batch = graphs.find_batch(jax, compiled, args, {}, result, graph, axes)
    found[name] = graph.trains, graph.dtype, batch and batch.size(jax, args, {})
print(json.dumps(found))
