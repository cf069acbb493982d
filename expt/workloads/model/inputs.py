"""A model's inputs, in terms that hold for any runtime."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from expt.errors import LaunchError, suggest
from expt.workloads.model.keys import ModelKeys

Batch = dict[str, Any]


@dataclass(frozen=True)
class Input:
    shape: tuple[int | str | None, ...] | None
    """An open size is None, or a name that equal sizes share. None if even the rank is open."""
    dtype: np.dtype[Any]
    quantization: tuple[float, int] | None = None
    """The scale and zero point, if its integers stand for real numbers."""
    is_setting: bool = False
    """Whether it has no batch axis, as a temperature has none."""

    @property
    def is_real(self) -> bool:
        return "float" in self.dtype.name or self.quantization is not None

    def cast(self, values: Any) -> Any:
        """Return an array in this input's type."""
        if self.quantization and values.dtype.kind == "f":
            (scale, zero), limits = self.quantization, np.iinfo(self.dtype)
            values = np.clip(np.round(values / scale) + zero, limits.min, limits.max)
        return np.asarray(values, self.dtype, order="C")

    def takes(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            size == own or not isinstance(own, int)
            for size, own in zip(shape, self.shape, strict=True)
        )

    def describe(self) -> str:
        if self.shape is None:
            return "<unknown>"
        return f"({', '.join(map(str, self.shape))}{',' if len(self.shape) == 1 else ''})"


@dataclass(frozen=True)
class Lookup:
    """One use of an input as ids."""

    positions: Any
    """The elements of a sample that are used, as indices into the flattened sample."""
    rows: int | None
    """How many ids are valid, from 0 up; None if the graph does not show that."""


def with_settings_marked(inputs: Mapping[str, Input], batch: int) -> dict[str, Input]:
    """Mark the scalars, and a vector of fixed length beside inputs whose batch is open."""
    has_open_batch = any(x.shape and not isinstance(x.shape[0], int) for x in inputs.values())

    def is_setting(one: Input) -> bool:
        match one.shape:
            case ():
                return True
            case (int(length),):
                return has_open_batch and length != batch
        return False

    marked = {name: replace(one, is_setting=is_setting(one)) for name, one in inputs.items()}
    if not marked:
        raise LaunchError("this model has no inputs, so it takes no samples")
    if batch > 1 and all(one.is_setting for one in marked.values()):
        raise LaunchError("this model takes only scalars, one sample a call; use workload.batch=1")
    return marked


def key_of(name: str) -> str:
    """Return an input's name as a key can spell it: `input.1` is `input_1`."""
    return re.sub(r"\W", "_", name)


def given_shapes(workload: ModelKeys, inputs: Mapping[str, Input]) -> dict[str, tuple[int, ...]]:
    """Return `workload.shapes` by the inputs' own names."""
    names = {key_of(name): name for name in inputs} | {name: name for name in inputs}
    if unknown := workload.shapes.keys() - names.keys():
        hint = suggest(min(unknown), map(key_of, inputs))
        raise LaunchError(f"workload.shapes.{min(unknown)}: there is no such input. {hint}")
    return {names[key]: shape for key, shape in workload.shapes.items()}


def sample_shapes(workload: ModelKeys, inputs: Mapping[str, Input]) -> dict[str, tuple[int, ...]]:
    """Return each batched input's shape without the batch. A named size need be given once."""
    given = given_shapes(workload, inputs)
    declared = {name: (x.shape or (None, None))[1:] for name, x in inputs.items()}
    named = {
        label: size
        for name, shape in given.items()
        for label, size in zip(declared[name], shape, strict=False)
        if isinstance(label, str)
    }
    shapes = {}
    for name, one in inputs.items():
        if one.is_setting:
            continue
        sizes = [named.get(size) if isinstance(size, str) else size for size in declared[name]]
        if name not in given and None in sizes:
            example = ",".join(str(size or 128) for size in sizes)
            raise LaunchError(
                f"the input {name} has the open shape {one.describe()}; give its sizes without "
                f"the batch, as in +workload.shapes.{key_of(name)}=[{example}]"
            )
        shapes[name] = given.get(name, tuple(size or 0 for size in sizes))
    return shapes


def require_fit(batch: Batch, inputs: Mapping[str, Input]) -> None:
    for name, one in inputs.items():
        if one.takes(shape := batch[name].shape):
            continue
        remedy = "change workload.shapes or workload.inputs"
        fixed = one.shape[0] if one.shape and not one.is_setting else None
        if isinstance(fixed, int) and one.takes((fixed, *shape[1:])):
            remedy = f"use workload.batch={fixed}, or export it with an open batch"
        raise LaunchError(f"the input {name} takes {one.describe()}, not {shape}; {remedy}")
