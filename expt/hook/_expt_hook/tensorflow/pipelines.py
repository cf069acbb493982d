"""Reads a tf.data pipeline's chain for what makes its first steps unlike its later ones."""

from __future__ import annotations

import glob
import math
import os
from typing import Any

from ..protocol import Stages

_FILLED = "_expt_filled"
_FREE_STAGES = ("TensorSlice", "Tensor", "Range", "Options", "Zip", "Batch", "Shuffle", "Prefetch")
_BATCHERS = ("Batch", "ParallelBatch", "PaddedBatch", "MapAndBatch", "DenseToRaggedBatch")
_AUTOTUNE, _INFINITE = -1, -1


class Pipeline:
    """One iterator's pipeline. Sizes are in the batches that the iterator hands out."""

    def __init__(self, datasets: list[Any]) -> None:
        self.number: int | None = None
        self._batched = self._autotuned = False
        self._prefetched = self._shuffled = 0.0
        self._caches: list[tuple[Any, float | None]] = []
        self._is_cut_short = False
        self.length = max((_length(dataset) or 0 for dataset in datasets), default=0) or None
        self._seen: set[int] = set()
        self._pending = [(dataset, 1, 0.0) for dataset in datasets]
        while self._pending:
            self._visit(*self._pending.pop())

    def stages(self, queued: int, steps_per_epoch: int | None) -> Stages:
        """The arguments are what Keras adds: the batches in its own queue, and its epoch."""
        sizes = [size for _, size in self._caches]
        known = [size for size in sizes if size is not None]
        return Stages(
            length=self.length,
            epoch_length=steps_per_epoch or self.length,
            batched=self._batched,
            autotuned=self._autotuned,
            prefetched=math.ceil(self._prefetched) + queued,
            shuffled=math.ceil(self._shuffled),
            fills_cache=bool(sizes),
            cache_length=math.ceil(max(known)) if sizes and known == sizes else None,
        )

    def note_exhausted(self) -> None:
        if not self._is_cut_short:
            for cache, _ in self._caches:
                setattr(cache, _FILLED, True)

    def _visit(self, dataset: Any, per_batch: int, read_ahead: float) -> None:
        """`per_batch` of this stage's elements make a batch, and later stages hold `read_ahead`."""
        if id(dataset) in self._seen:
            return
        self._seen.add(id(dataset))
        if _stage(dataset) == "DatasetV1Adapter":
            dataset = dataset._dataset
        stage = _stage(dataset)
        self._autotuned |= _number(dataset, "_num_parallel_calls") == _AUTOTUNE
        self._is_cut_short |= stage in ("Take", "TakeWhile")
        if stage in _BATCHERS:
            self._batched = True
            per_batch *= _number(dataset, "_batch_size") or 1
        elif stage == "Prefetch":
            self._prefetched += max(_number(dataset, "_buffer_size") or 0, 0) / per_batch
        elif stage == "Shuffle":
            size = _number(dataset, "_buffer_size") or 0
            held = (size if size > 0 else _length(dataset) or 0) / per_batch
            read_ahead += held
            if _is_costly(dataset) and int(dataset.cardinality()) != _INFINITE:
                self._shuffled += held
        elif stage == "Cache":
            if _is_filled(dataset):
                return
            length = _length(dataset)
            left = None if length is None else max(length / per_batch - read_ahead, 0)
            self._caches.append((dataset, left))
        self._pending += [(earlier, per_batch, read_ahead) for earlier in dataset._inputs()]


def _stage(dataset: Any) -> str:
    return type(dataset).__name__.lstrip("_").removesuffix("V2").removesuffix("Dataset")


def _number(dataset: Any, name: str) -> int | None:
    value = getattr(dataset, name, None)
    return None if value is None else int(value)


def _length(dataset: Any) -> int | None:
    length = int(dataset.cardinality())
    return length if length >= 0 else None


def _is_filled(cache: Any) -> bool:
    prefix = os.fsdecode(cache._filename.numpy())
    return bool(glob.glob(glob.escape(prefix) + ".index")) if prefix else hasattr(cache, _FILLED)


def _is_costly(dataset: Any) -> bool:
    """Whether each epoch has to read or compute this stage's elements anew."""
    stage = _stage(dataset)
    if stage == "Cache":
        return False
    return stage not in _FREE_STAGES or any(map(_is_costly, dataset._inputs()))
