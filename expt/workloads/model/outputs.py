"""Checking a model's outputs, and comparing them with those that it gives in float32."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from expt import finite
from expt.errors import LaunchError
from expt.notes import Note
from expt.workloads.base import Summary
from expt.workloads.model.inputs import Batch
from expt.workloads.model.keys import ModelKeys

_SAMPLES, _MOST_BATCHES = 64, 16
_ROUND_OFF = 1e-4
"""How far two runs in float32 may differ only because threads add up in another order."""


def arrays(result: Any) -> Iterator[Any]:
    """Yield the arrays of a nested result. Of a ragged or sparse tensor they are its values."""
    if isinstance(result, Mapping | list | tuple):
        for part in result.values() if isinstance(result, Mapping) else result:
            yield from arrays(part)
    elif hasattr(result, "values"):
        yield from arrays(result.values)
    elif result is not None:
        yield np.asarray(result)


def require_finite(result: Any) -> None:
    finite.require_finite(list(arrays(result)))


def compare(
    workload: ModelKeys,
    dtype: str,
    batches: Sequence[Batch],
    call: Callable[[Batch], Any],
    in_float32: Callable[[], Callable[[Batch], Any]],
) -> Summary:
    """Return `output_drift`, that of the output that moves most. Raises LaunchError if too far.

    `in_float32` may change the model, so it is called once `call` has been used.
    """
    count = min(math.ceil(_SAMPLES / workload.batch), _MOST_BATCHES, len(batches))
    chosen = [batches[n * len(batches) // count] for n in range(count)]
    found = [list(arrays(call(batch))) for batch in chosen]
    require_finite(found)
    reference = in_float32()
    expected = [list(arrays(reference(batch))) for batch in chosen]
    require_finite(expected)
    if _largest_drift([list(arrays(reference(chosen[0])))], expected[:1]) > _ROUND_OFF:
        text = (
            f"outputs in {dtype} were not compared with float32's, since the model gives other "
            "outputs each time that it gets the same batch."
        )
        return Summary(notes=(Note.warning("outputs_not_compared", text),))
    drift = _largest_drift(found, expected)
    if workload.max_drift is not None and drift > workload.max_drift:
        raise LaunchError(
            f"in {dtype} the outputs are {100 * drift:.3g}% away from float32's, over "
            f"workload.max_drift={workload.max_drift:g}; use float32"
            + ("" if workload.inputs else ", or judge by real samples in workload.inputs")
        )
    is_large = any(map(_hides_differences, zip(*found, strict=True), zip(*expected, strict=True)))
    warning = Note.warning(
        "large_drift",
        f"{dtype} moves an output by more than it differs from sample to sample. "
        "Check the model's accuracy on real samples before you use it.",
    )
    return Summary({"output_drift": drift}, notes=(warning,) if is_large else ())


def _largest_drift(found: list[list[Any]], expected: list[list[Any]]) -> float:
    """Return the drift of the output that moves most. Both lists hold each batch's outputs."""
    pairs = zip(zip(*found, strict=True), zip(*expected, strict=True), strict=True)
    return max((_drift(*pair) for pair in pairs), default=0.0)


def _drift(found: Sequence[Any], expected: Sequence[Any]) -> float:
    """Return one output's relative error in the 2-norm, or for labels the share that changed."""
    if [one.shape for one in found] != [one.shape for one in expected]:
        return 1.0
    low, exact = (np.concatenate([one.ravel() for one in side]) for side in (found, expected))
    if not _is_float(exact):
        return float(np.mean(low != exact)) if exact.size else 0.0
    low, exact = low.astype(np.float64), exact.astype(np.float64)
    error, size = np.linalg.norm(low - exact), np.linalg.norm(exact)
    return float(error / size if size else error > 0)


def _hides_differences(found: Sequence[Any], expected: Sequence[Any]) -> bool:
    """Return whether the error hides what tells samples apart, as it may beside a large offset."""
    shapes = {one.shape for one in (*found, *expected)}
    if len(shapes) > 1 or not expected[0].ndim or not _is_float(expected[0]):
        return False
    low, exact = (np.concatenate(side).astype(np.float64) for side in (found, expected))
    return bool(np.linalg.norm(low - exact) > np.linalg.norm(exact - exact.mean(axis=0)) > 0)


def _is_float(array: Any) -> bool:
    return "float" in array.dtype.name
