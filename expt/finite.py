"""The default check of a step's result, for the arrays of any framework."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from expt.errors import LaunchError


def require_finite(result: Any) -> None:
    """Fail the launch if any float in a nested result is NaN or infinite."""
    if not all(map(_is_finite, _leaves(result))):
        raise LaunchError("the step's result holds NaN or infinity")


def _leaves(value: Any) -> Iterator[Any]:
    jax = sys.modules.get("jax")
    if isinstance(value, Mapping):
        parts = list(value.values())
    elif isinstance(value, list | tuple):
        parts = list(value)
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    else:
        yield from jax.tree.leaves(value) if jax else [value]
        return
    for part in parts:
        yield from _leaves(part)


def _is_finite(value: Any) -> bool:
    import numpy as np

    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        is_dense = value.layout == torch.strided
        return not (is_dense and value.is_floating_point()) or bool(value.isfinite().all())
    is_array = hasattr(value, "__array__") and not hasattr(value, "row_splits")  # nor ragged
    is_float = isinstance(value, float) or (
        is_array and "float" in str(getattr(value, "dtype", ""))
    )
    return not is_float or bool(np.isfinite(np.asarray(value)).all())
