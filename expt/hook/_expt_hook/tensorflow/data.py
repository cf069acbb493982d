"""tf.data: counts the samples that iterators hand out, and says which pipeline they came from."""

from __future__ import annotations

import functools
import importlib
import time
from collections.abc import Callable
from typing import Any

from ..core import batches
from ..core.recorder import Recorder
from ..hurry import passes
from . import pipelines

_PIPELINE, _FETCH = "_expt_pipeline", "_expt_fetch"


def internal(name: str) -> Any:
    """Return a module under `tensorflow.python`."""
    return importlib.import_module("tensorflow.python." + name)


def note_iterators(recorder: Recorder, arguments: Any) -> None:
    """Notes the pipeline of an iterator that is passed into compiled code."""
    for leaf in batches.leaves(arguments):
        if hasattr(type(leaf), "get_next_as_optional") and hasattr(leaf, _PIPELINE):
            recorder.thread.fetches.pipeline = getattr(leaf, _PIPELINE).number


def patch(tf: Any, recorder: Recorder, counter: FetchCounter) -> None:
    fetches = _Fetches(tf, recorder, counter)
    iterator_class = internal("data.ops.iterator_ops").OwnedIterator
    fetches.watch_creation(iterator_class)
    fetches.watch_closing(iterator_class)
    fetches.watch_fetch(iterator_class, "_next_internal", fetches.count_batch)
    fetches.watch_fetch(iterator_class, "get_next_as_optional", fetches.count_optional)
    fetches.watch_optional(internal("data.ops.optional_ops")._OptionalImpl)
    distributed = internal("distribute.input_lib")
    fetches.watch_distribution(distributed.DistributedDataset)
    fetches.watch_distribution(distributed.DistributedDatasetsFromFunction)


class FetchCounter:
    """Counts the batches that are fetched inside a graph, where Python never sees their size.

    This is the hook's one change to a graph: an addition to two integers on the CPU.
    """

    def __init__(self, tf: Any) -> None:
        self._tf = tf
        self._read = internal("ops.gen_resource_variable_ops").read_variable_op
        self._variable: Any = None
        self._taken = (0, 0)

    def take(self) -> tuple[int, int]:
        if self._variable is None:
            return 0, 0
        with internal("eager.context").eager_mode():  # a flush may come while a graph is traced
            samples, count = self._read(self._variable.handle, self._tf.int64).numpy().tolist()
        before, self._taken = self._taken, (samples, count)
        return samples - before[0], count - before[1]

    def add_batch(self, batch: Any) -> None:
        self._add(self._amount(batch))

    def add_optional(self, optional: Any) -> None:
        tf = self._tf
        amount = tf.cond(
            optional.has_value(),
            lambda: self._amount(optional.get_value()),
            lambda: tf.zeros(2, tf.int64),
        )
        self._add(amount)

    def _amount(self, batch: Any) -> Any:
        tf = self._tf
        rows = tf.constant(0, tf.int64)
        for leaf in batches.leaves(batch):
            if isinstance(leaf, tf.RaggedTensor):
                rows = tf.cast(leaf.nrows(), tf.int64)
                break
            if isinstance(leaf, (tf.Tensor, tf.SparseTensor)) and leaf.shape.rank != 0:
                rows = tf.concat([tf.shape(leaf, tf.int64), [0]], 0)[0]  # the rank may be unknown
                break
        return tf.stack([rows, 1])

    def _add(self, amount: Any) -> None:
        tf = self._tf
        if self._variable is None:
            # Not `tf.Variable`, which a strategy would mirror and a `tf.function` would refuse.
            variable_class = internal("ops.resource_variable_ops").ResourceVariable
            with tf.init_scope(), tf.device("CPU:0"):
                self._variable = variable_class([0, 0], dtype=tf.int64, trainable=False)
        with tf.device(self._variable.device):
            tf.raw_ops.AssignAddVariableOp(resource=self._variable.handle, value=amount)


class _Fetches:
    def __init__(self, tf: Any, recorder: Recorder, counter: FetchCounter) -> None:
        self._tf, self._recorder, self._counter = tf, recorder, counter
        self._describe = recorder.guarded(self._describe_pipeline)
        self._shared: pipelines.Pipeline | None = None
        """While a distributed iterator is being made: the pipeline of its iterators."""

    def _is_visible(self) -> bool:
        thread = self._recorder.thread
        return not (thread.depth or thread.is_helper) and self._tf.executing_eagerly()

    def _is_programs_own(self) -> bool:
        """Whether a new iterator is not one that `train_on_batch` makes for a single batch."""
        return self._is_visible() and self._recorder.thread.call is None

    def _describe_pipeline(self, datasets: list[Any]) -> pipelines.Pipeline:
        pipeline = pipelines.Pipeline(datasets)
        thread = self._recorder.thread
        stages = pipeline.stages(thread.queued, thread.steps_per_epoch)
        pipeline.number = self._recorder.add_pipeline(stages)
        return pipeline

    def watch_creation(self, iterator_class: Any) -> None:
        original = iterator_class._create_iterator

        @functools.wraps(original)
        def watched(iterator: Any, dataset: Any) -> None:
            start = time.monotonic()
            original(iterator, dataset)
            if self._is_programs_own() and (pipeline := self._shared or self._describe([dataset])):
                setattr(iterator, _PIPELINE, pipeline)
                setattr(iterator, passes.ATTRIBUTE, passes.InputPass(pipeline.length))
                self._recorder.thread.fetches.start = start

        iterator_class._create_iterator = watched

    def watch_closing(self, iterator_class: Any) -> None:
        """Closing an iterator can wait seconds for the thread that autotunes it."""
        recorder = self._recorder
        note_closed = recorder.guarded(recorder.note_closed)

        def close(iterator: Any) -> None:
            pipeline = vars(iterator).get(_PIPELINE)
            if pipeline and recorder.was_reading(pipeline.number):
                start = time.monotonic()
                vars(iterator).pop("_iterator_resource", None)  # or it would close after this
                note_closed(pipeline.number, start)

        iterator_class.__del__ = close

    def watch_distribution(self, dataset_class: Any) -> None:
        original = dataset_class.__iter__

        @functools.wraps(original)
        def watched(distributed: Any) -> Any:
            if not self._is_programs_own():
                return original(distributed)
            whole = getattr(distributed, "_original_dataset", None)
            datasets = getattr(distributed, "_datasets", None) if whole is None else [whole]
            pipeline = self._shared = self._describe(datasets or [])
            try:
                iterator = original(distributed)
            finally:
                self._shared = None
            if pipeline:
                setattr(iterator, _PIPELINE, pipeline)
            return iterator

        dataset_class.__iter__ = watched

    def watch_fetch(self, iterator_class: Any, name: str, count: Callable[..., None]) -> None:
        original = getattr(iterator_class, name)
        count = self._recorder.guarded(count)

        @functools.wraps(original)
        def watched(iterator: Any, *args: Any, **kwargs: Any) -> Any:
            thread, start = self._recorder.thread, time.monotonic()
            thread.depth += 1  # a generator may run on this thread, and call what it likes
            try:
                reading = vars(iterator).get(passes.ATTRIBUTE)
                if reading and reading.is_cut_short():
                    raise self._tf.errors.OutOfRangeError(None, None, "End of sequence")
                result = original(iterator, *args, **kwargs)
            except self._tf.errors.OutOfRangeError:
                if hasattr(iterator, _PIPELINE):
                    self._note_exhausted(iterator, start)
                raise
            finally:
                thread.depth -= 1
            count(iterator, result, start)
            return result

        setattr(iterator_class, name, watched)

    def _note_exhausted(self, iterator: Any, start: float) -> None:
        pipeline, reading = getattr(iterator, _PIPELINE), vars(iterator).get(passes.ATTRIBUTE)
        if not (reading and reading.is_cut_short()):
            pipeline.note_exhausted()
        self._recorder.note_exhausted(pipeline.number, start)

    def watch_optional(self, optional_class: Any) -> None:
        original = optional_class.get_value
        count = self._recorder.guarded(self._count_eager)

        @functools.wraps(original)
        def watched(optional: Any, *args: Any, **kwargs: Any) -> Any:
            batch = original(optional, *args, **kwargs)
            if hasattr(optional, _FETCH):
                iterator, start = vars(optional).pop(_FETCH)
                count(iterator, batch, start)
            return batch

        optional_class.get_value = watched

    def count_batch(self, iterator: Any, batch: Any, start: float) -> None:
        if self._is_visible():
            self._count_eager(iterator, batch, start)
        elif self._is_traced_input(iterator):
            note_iterators(self._recorder, iterator)
            self._counter.add_batch(batch)

    def _count_eager(self, iterator: Any, batch: Any, start: float) -> None:
        pipeline = getattr(iterator, _PIPELINE).number if hasattr(iterator, _PIPELINE) else None
        if reading := vars(iterator).get(passes.ATTRIBUTE):
            reading.count_taken()
        self._recorder.add_fetch(start, batches.first_size(batch) or 0, pipeline, reading)

    def count_optional(self, iterator: Any, optional: Any, start: float) -> None:
        if self._is_visible():
            setattr(optional, _FETCH, (iterator, start))
        elif self._is_traced_input(iterator):
            note_iterators(self._recorder, iterator)
            self._counter.add_optional(optional)

    def _is_traced_input(self, iterator: Any) -> bool:
        """Whether a watched call is being traced, and was handed this iterator from outside."""
        if self._recorder.thread.call is None or self._tf.executing_eagerly():
            return False
        graph = self._tf.compat.v1.get_default_graph()
        if internal("ops.control_flow_util").GraphOrParentsInXlaContext(graph):
            return False
        return hasattr(iterator, _PIPELINE) or getattr(iterator, "_dataset", None) is None
