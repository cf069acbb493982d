"""Keras on PyTorch and JAX: counts the batches that Keras takes for its steps."""

from __future__ import annotations

import functools
import sys
import time
from typing import Any

from .. import protocol
from ..core import batches
from ..core.recorder import Recorder

_ITERATORS = {"torch": "TorchEpochIterator", "jax": "JAXEpochIterator"}
_LIBRARY_CALLBACKS = ("keras.", "tf_keras.", "tqdm.", "mlflow.", "wandb.")
_STAGE = "Keras's input"


def needs_each_step(arguments: Any, at_once: int) -> bool:
    """Whether a `fit` would differ with so many steps in a call: the script's own batch callbacks
    would run less often, or an epoch would be rounded up to whole calls."""
    names = [f"on_{phase}batch_{end}" for phase in ("", "train_") for end in ("begin", "end")]
    methods = (getattr(x, name, None) for x in arguments.get("callbacks") or () for name in names)
    modules = (getattr(method, "__module__", None) for method in methods)
    lengths = (arguments.get(name) or 0 for name in ("steps_per_epoch", "validation_steps"))
    is_own = any(module and not module.startswith(_LIBRARY_CALLBACKS) for module in modules)
    return is_own or any(length % at_once for length in lengths)


def is_py_dataset(x: Any) -> bool:
    return hasattr(type(x), "max_queue_size")


def is_tf_dataset(x: Any) -> bool:
    return hasattr(type(x), "with_options")


def patch(backend: str, recorder: Recorder) -> bool:
    """Returns whether a step takes its batches after it has begun, as on JAX from Keras 3.7."""
    trainer = sys.modules[f"keras.src.backend.{backend}.trainer"]
    epochs_class = getattr(trainer, _ITERATORS[backend], None) or trainer.EpochIterator
    original = epochs_class._get_iterator
    adapters = sys.modules["keras.src.trainers.data_adapters.data_adapter_utils"]
    stacks = backend == "jax" and hasattr(adapters, "PartialBatchList")  # from 3.16 on

    @functools.wraps(original)
    def watched(epochs: Any, *args: Any, **kwargs: Any) -> Any:
        if not recorder.is_watching():
            return original(epochs, *args, **kwargs)
        with recorder.fetching(_STAGE):
            source = original(epochs, *args, **kwargs)
        return _Counted(recorder, source, epochs, stacks and epochs.steps_per_execution > 1)

    epochs_class._get_iterator = watched
    return backend == "jax" and hasattr(epochs_class, "__next__")


class _Counted:
    """Stands in for the batches of one pass. They may be stacked, several steps' in one array."""

    def __init__(self, recorder: Recorder, source: Any, epochs: Any, is_stacked: bool) -> None:
        self._recorder, self._source, self._is_stacked = recorder, source, is_stacked
        self._epochs = epochs
        self._iterator: Any = None
        self._pipeline: int | None = None
        self._count = recorder.guarded(self._count_batch)

    def __iter__(self) -> _Counted:
        if self._iterator is None:
            with self._recorder.fetching(_STAGE):
                self._iterator = iter(self._source)
        return self

    def __next__(self) -> Any:
        start = time.monotonic()
        with self._recorder.fetching(_STAGE):
            batch = next(iter(self)._iterator)
        self._count(batch, start)
        return batch

    def _count_batch(self, batch: Any, start: float) -> None:
        recorder = self._recorder
        if self._pipeline is None:
            length = self._epochs.num_batches
            stages = protocol.Stages(epoch_length=length, batched=True, prefetched=self._queued())
            self._pipeline = recorder.add_pipeline(stages)
        if type(batch).__name__ == "PartialBatchList":
            sizes = [batches.first_size(one) or 0 for one in batch]
        elif self._is_stacked:
            shape = next(x.shape for x in batches.leaves(batch) if len(getattr(x, "shape", ())) > 1)
            sizes = [int(shape[1])] * int(shape[0])
        else:
            sizes = [batches.first_size(batch) or 0]
        recorder.thread.fetches.add(start, sum(sizes), len(sizes), self._pipeline)

    def _queued(self) -> int:
        """The batches that are prepared ahead, by Keras's workers or a DataLoader's."""
        loader = getattr(self._epochs.data_adapter, "_dataloader", None)
        ahead = loader.num_workers * (loader.prefetch_factor or 0) if loader is not None else 0
        return int(self._recorder.thread.queued + ahead)
