"""The batches that a saved model is sent. All are prepared before any step is timed."""

import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from expt.errors import LaunchError
from expt.notes import Note
from expt.workloads.model import inputs
from expt.workloads.model.inputs import Batch, Input, Lookup
from expt.workloads.model.keys import ModelKeys

FindLookups = Callable[[Batch], Mapping[str, list[Lookup]]]
"""Given a first batch, it returns the uses of each input as ids."""

_MOST_BYTES = 64 << 20
_MOST_BATCHES = 8192
_MOST_TENSORS = 1 << 16
_MOST_NAMES = 4


@dataclass(frozen=True)
class Batches:
    """The batches that steps take in turn, and what a reader must know of them."""

    all: list[Batch]
    notes: tuple[Note, ...] = ()

    def converted(self, convert: Callable[[Any], Any]) -> "Batches":
        """Return them as a runtime's tensors. An array that batches share stays shared."""
        arrays = {id(array): array for batch in self.all for array in batch.values()}
        made = {key: convert(array) for key, array in arrays.items()}
        return replace(self, all=[{k: made[id(x)] for k, x in one.items()} for one in self.all])


def prepare(
    workload: ModelKeys, declared: Mapping[str, Input], seed: int, find_lookups: FindLookups
) -> Batches:
    """Return NumPy batches that fit the model: the user's samples, or made-up ones."""
    specs = inputs.with_settings_marked(declared, workload.batch)
    if workload.inputs:
        inputs.given_shapes(workload, specs)  # a misspelt name is an error all the same
        prepared = _read(workload, specs)
        inputs.require_fit(prepared.all[0], specs)
        return prepared
    first = _made_up(workload, specs, seed)
    inputs.require_fit(first, specs)
    return _with_fresh_ids(first, specs, find_lookups(first), seed)


def _made_up(workload: ModelKeys, specs: Mapping[str, Input], seed: int) -> Batch:
    """Return one batch of floats from 0 to 1, and of integers that are 0 or 1."""
    random, shapes, batch = np.random.default_rng(seed), inputs.sample_shapes(workload, specs), {}
    for name, spec in specs.items():
        if spec.dtype.kind in "OSU":
            raise LaunchError(f"the input {name} takes strings; give them in workload.inputs")
        if spec.is_setting:  # 1 suits a scale or a count, and false a flag such as `training`
            sizes = [size for size in spec.shape or () if isinstance(size, int)]
            batch[name] = spec.cast(np.full(sizes, float(spec.dtype.kind != "b")))
            continue
        values = random.random((workload.batch, *shapes[name]), np.float32)
        # 0 and 1 are valid in any vocabulary or mask.
        batch[name] = spec.cast(values if spec.is_real else values.round())
    return batch


def _with_fresh_ids(
    first: Batch, specs: Mapping[str, Input], lookups: Mapping[str, list[Lookup]], seed: int
) -> Batches:
    """Return copies of a made-up batch in which every id is drawn anew from its whole table."""
    settings = sorted(name for name, spec in specs.items() if spec.is_setting)
    others = sorted(name for name in specs.keys() - settings if specs[name].dtype.kind != "b")
    uses = {name: lookups[name] for name in others}
    sizes = {name: _table_sizes(found, first[name].shape[1:]) for name, found in uses.items()}
    rows = {name: least for name, (least, _) in sizes.items() if least.any()}
    random = np.random.default_rng(seed)
    count = _affordable([first[name] for name in rows]) if rows else 1
    drawn = {name: _draw(first[name], rows[name], count, random) for name in rows}
    made = [first | {name: ids[n] for name, ids in drawn.items()} for n in range(count)]

    notes = []
    if spread := [f"{name} ({least.max():,} rows)" for name, least in rows.items()]:
        text = (
            f"Made-up ids are spread evenly over their tables: {_listed(spread)}. "
            "Real ids repeat more, and may run faster."
        )
        notes.append(Note("made_up_ids", text))
    if narrow := [name for name in rows if np.any(sizes[name][0] < sizes[name][1])]:
        text = (
            f"Ids of {_listed(narrow)} are kept to the smallest table that they may index, so "
            "the model may run too fast. Give real ones in workload.inputs."
        )
        notes.append(Note.doubt("narrow_ids", text))
    integers = [name for name in uses if not specs[name].is_real or uses[name]]
    if binary := [name for name in integers if name not in rows]:
        text = (
            f"No table's size was found for {_listed(binary)}, so values stay within 0 and 1. That "
            "suits a mask; with ids the model may run too fast, so give them in workload.inputs."
        )
        notes.append(Note.doubt("binary_ids", text))
    if settings:
        text = (
            f"Inputs with no batch axis are set to 1, or to false: {_listed(settings)}. "
            "Give other values in workload.inputs."
        )
        notes.append(Note("made_up_settings", text))
    return Batches(made, tuple(notes))


def _table_sizes(uses: list[Lookup], shape: Any) -> tuple[Any, Any]:
    """Return the rows of the smallest and of the largest table for each element of a sample.

    The smallest is 0 where the element is no id, or indexes a table of unknown size.
    """
    least, most = np.full(shape, np.iinfo(np.int64).max), np.zeros(shape, np.int64)
    for use in uses:
        least.flat[use.positions] = np.minimum(least.flat[use.positions], use.rows or 0)
        most.flat[use.positions] = np.maximum(most.flat[use.positions], use.rows or 1)
    return np.minimum(least, most), most


def _draw(batch: Any, rows: Any, count: int, random: Any) -> list[Any]:
    """Return `count` copies of an input, with new ids in the elements that have `rows`."""
    # 0 often means padding, which some layers allow only at the end of a sequence.
    lowest, end = np.where(rows > 2, 1, 0), np.maximum(rows, 1)
    ids = random.integers(lowest, end, (count, *batch.shape)).astype(batch.dtype)
    return list(np.where(rows > 0, ids, batch))


def _read(workload: ModelKeys, specs: Mapping[str, Input]) -> Batches:
    """Return the samples of `workload.inputs` in order. A short last batch starts them again."""
    arrays = _arrays(workload.inputs or "", specs)

    def values(name: str, number: int) -> Any:
        rows = np.arange(number * workload.batch, (number + 1) * workload.batch)
        array = arrays[name]
        try:
            return specs[name].cast(array if specs[name].is_setting else array[rows % len(array)])
        except (TypeError, ValueError):
            raise LaunchError(
                f"{workload.inputs} has {array.dtype} for the input {name}, "
                f"which takes {specs[name].dtype}"
            ) from None

    def batch(number: int) -> Batch:
        return {name: values(name, number) for name in specs}

    samples = max((len(arrays[name]) for name in specs if not specs[name].is_setting), default=1)
    needed = math.ceil(samples / workload.batch)
    count = min(needed, _affordable(list(batch(0).values())))
    made = [batch(n * needed // count) for n in range(count)]
    if count == needed:
        return Batches(made)
    note = (
        f"To bound memory, steps go round {count:,} of the {needed:,} batches in "
        "workload.inputs, taken evenly from the whole file."
    )
    return Batches(made, (Note("sampled_inputs", note),))


def _arrays(path: str, specs: Mapping[str, Input]) -> dict[str, Any]:
    """Return the array of an `.npz` for each input."""
    try:
        with np.load(Path(path).expanduser(), allow_pickle=False) as archive:
            stored = dict(archive)
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise LaunchError(
            f"{path} is damaged or holds pickled objects, which are never loaded ({error}). "
            "Save arrays of numbers or of str with numpy.savez"
        ) from None
    if len(stored) == 1 and len(specs) == 1:
        stored = dict(zip(specs, stored.values(), strict=True))
    arrays = {}
    for name, spec in specs.items():
        array = stored.get(name, stored.get(inputs.key_of(name)))
        if not isinstance(array, np.ndarray) or not (spec.is_setting or any(array.shape[:1])):
            raise LaunchError(f"{path} has no samples for the input {name}")
        arrays[name] = array
    return arrays


def _affordable(arrays: list[Any]) -> int:
    """Return how many batches of these inputs a rank may hold: two at least, so that they vary."""
    size = sum(x.nbytes + (sum(map(len, x.flat)) if x.dtype == object else 0) for x in arrays)
    return max(min(_MOST_BYTES // max(size, 1), _MOST_TENSORS // len(arrays), _MOST_BATCHES), 2)


def _listed(names: list[str]) -> str:
    shown, more = ", ".join(names[:_MOST_NAMES]), len(names) - _MOST_NAMES
    return f"{shown} and {more} more" if more > 0 else shown
