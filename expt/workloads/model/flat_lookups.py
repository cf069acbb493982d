"""Finding the tables that an input indexes in a flat list of operations, as in ONNX and LiteRT."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from expt.workloads.model.inputs import Batch, Lookup

_EXACT_FLOATS = {"float16": 2**11}
_MOST_EXACT = 2**24


@dataclass(frozen=True)
class Flow:
    """What an operation does with one of its inputs: it passes the values on, or looks them up."""

    source: Hashable
    results: tuple[Hashable, ...] = ()
    """The tensors that hold its values. Empty for a lookup."""
    rows: int | None = None
    """The size of the table that is looked up, if that is known."""


def find(
    flows: Iterable[Flow], tensors: Mapping[str, Hashable], first: Batch
) -> dict[str, list[Lookup]]:
    """Return the lookups of each input, which is the tensor that `tensors` names for it.

    Slices are not told apart, so each of an input's elements is taken to reach all of its tables.
    """
    by_source = defaultdict[Hashable, list[Flow]](list)
    for flow in flows:
        by_source[flow.source].append(flow)
    found = {}
    for name, tensor in tensors.items():
        reached, waiting = {tensor}, [tensor]
        while waiting:
            new = {result for flow in by_source[waiting.pop()] for result in flow.results} - reached
            reached |= new
            waiting += new
        sizes = [flow.rows for one in reached for flow in by_source[one] if not flow.results]
        dtype, everywhere = first[name].dtype, slice(None)
        is_integer = dtype.kind in "iu"
        most = np.iinfo(dtype).max if is_integer else _EXACT_FLOATS.get(dtype.name, _MOST_EXACT)
        found[name] = [Lookup(everywhere, rows and min(rows, most)) for rows in sizes]
    return found
