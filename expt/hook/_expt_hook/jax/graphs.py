"""Reads from a JAX function's graph what it computes, and which of its arguments is the batch.

Weights are arguments too, so a batch has to be told from them. In doubt there is none.
"""

from __future__ import annotations

import collections
import inspect
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..core.recorder import commonest_dtype

_PRODUCTS = ("dot_general", "conv_general_dilated")
_NOT_A_BATCH = re.compile(
    r"(.*_)?(params?|parameters|weights?|state|variables|model|opt|optimizer|cache|grads?|rngs?"
    r"|keys?|theta|w\d?)",
    re.IGNORECASE,
)


class Graph(NamedTuple):
    trains: bool
    dtype: str | None
    sizes: set[int]
    """The dimensions of its products' operands."""
    loops: set[int]
    """The lengths of its scans that hold products."""


class Batch(NamedTuple):
    argument: int | str
    axes: int
    """The leading dimensions that count samples: two under `pmap`."""

    def size(self, jax: Any, args: Any, kwargs: Any) -> int | None:
        arrays = self._given(jax, args, kwargs)
        return math.prod(arrays[0].shape[: self.axes]) if arrays else None

    def spans_processes(self, jax: Any, args: Any, kwargs: Any) -> bool:
        """Whether it is a global array, whose shape is the whole job's in every rank."""
        arrays = self._given(jax, args, kwargs)
        return not all(getattr(array, "is_fully_addressable", True) for array in arrays)

    def _given(self, jax: Any, args: Any, kwargs: Any) -> list[Any]:
        at = self.argument
        is_positional = isinstance(at, int) and at < len(args)
        return _arrays(jax, args[at] if is_positional else kwargs.get(at))


def read(jax: Any, function: Any, args: Any, kwargs: Any) -> Graph:
    """After the call, which has left the graph in JAX's cache."""
    return read_traced(_traced(jax, function, args, kwargs))


def read_traced(traced: Any) -> Graph:
    trains, dtypes, sizes, loops = False, collections.Counter[str](), set[int](), set[int]()
    for equation in _equations(traced):
        trains |= _is_backward(equation)
        if equation.primitive.name in _PRODUCTS:
            sizes.update(size for operand in equation.invars for size in operand.aval.shape)
            dtypes[str(equation.invars[0].aval.dtype)] += 1
        elif equation.primitive.name == "scan" and _has_products(equation.params["jaxpr"]):
            loops.add(equation.params["length"])
    return Graph(trains, commonest_dtype(dtypes) if dtypes else None, sizes, loops)


def _is_backward(equation: Any) -> bool:
    stack = equation.source_info.name_stack.stack
    return any(type(part).__name__ == "Transform" and part.name == "transpose" for part in stack)


def _traced(jax: Any, function: Any, args: Any, kwargs: Any) -> Any:
    if hasattr(function, "trace"):
        return function.trace(*args, **kwargs).jaxpr
    # What `pmap` returns must be called, with stand-ins for the arrays and the rest as it is.
    leaves, tree = jax.tree_util.tree_flatten((args, kwargs))
    arrays = {at: leaf for at, leaf in enumerate(leaves) if hasattr(leaf, "shape")}

    def call(traced: dict[int, Any]) -> Any:
        args, kwargs = tree.unflatten([traced.get(at, leaf) for at, leaf in enumerate(leaves)])
        return function(*args, **kwargs)

    shapes = {at: jax.ShapeDtypeStruct(x.shape, x.dtype) for at, x in arrays.items()}
    return jax.make_jaxpr(call)(shapes)


def _equations(graph: Any) -> Iterator[Any]:
    for equation in getattr(graph, "eqns", ()):
        yield equation
        for value in equation.params.values():
            for inner in value if isinstance(value, (tuple, list)) else [value]:
                yield from _equations(inner)


def _has_products(graph: Any) -> bool:
    return any(equation.primitive.name in _PRODUCTS for equation in _equations(graph))


def find_batch(
    jax: Any, function: Any, args: Any, kwargs: Any, result: Any, graph: Graph, axes: int
) -> Batch | None:
    """The argument whose arrays share a leading dimension that the products have too, if all such
    arguments agree on it."""
    names = _parameter_names(function)
    returned = collections.Counter(array.shape for array in _arrays(jax, result))
    found: dict[int | str, int] = {}
    for argument, value in [*enumerate(args), *kwargs.items()]:
        arrays = _arrays(jax, value)
        leading = {array.shape[axes - 1] if len(array.shape) >= axes else 0 for array in arrays}
        is_carried = graph.trains and not collections.Counter(x.shape for x in arrays) - returned
        is_named = _NOT_A_BATCH.fullmatch(str(names.get(argument, argument)))
        if len(leading) == 1 and not (is_carried or is_named):
            found[argument] = leading.pop()
    if graph.loops & set(found.values()):
        return None  # it may take a step for each element of that dimension
    # A product may take the batch together with another dimension, such as a sequence's.
    used = {a: n for a, n in found.items() if n and any(size % n == 0 for size in graph.sizes)}
    return Batch(next(iter(used)), axes) if len(set(used.values())) == 1 else None


def _parameter_names(function: Any) -> dict[int | str, str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {at: x.name for at, x in enumerate(parameters) if x.kind <= x.POSITIONAL_OR_KEYWORD}


def _arrays(jax: Any, value: Any) -> list[Any]:
    """Those that have a dimension, other than random keys."""
    arrays = (leaf for leaf in jax.tree_util.tree_leaves(value) if getattr(leaf, "shape", ()))
    return [x for x in arrays if x.shape != (2,) or str(x.dtype) != "uint32"]
