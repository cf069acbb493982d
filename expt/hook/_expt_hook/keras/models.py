"""Keras 3 and tf_keras: `fit`, `evaluate`, `predict`, single batches, eager calls and saves.

Steps are read where Keras calls its list of callbacks. No callback is added, since that would
change how Keras dispatches the program's own.
"""

from __future__ import annotations

import collections
import functools
import threading
import time
from types import FrameType
from typing import Any

from .. import protocol
from ..core import batches
from ..core.fetches import Fetches
from ..core.recorder import Recorder, commonest_dtype
from ..core.sources import Call, Source
from ..hurry import nest, value_stack
from ..tensorflow.functions import watch_optimizer
from . import data
from .probe import FitProbe
from .runs import Run

_PHASES = {"fit": "train", "evaluate": "test", "predict": "predict"}
_SINGLE_BATCHES = {
    "train_on_batch": "fit",
    "test_on_batch": "evaluate",
    "predict_on_batch": "predict",
}


def patch(keras: Any, recorder: Recorder) -> None:
    backend = keras.backend.backend()
    if backend not in ("tensorflow", "torch", "jax"):
        return
    fetches_in_step = backend == "tensorflow" or data.patch(backend, recorder)
    methods = _Methods(recorder, backend, fetches_in_step)
    for name, phase in _PHASES.items():
        methods.watch_method(keras.Model, name)
        methods.watch_steps(keras.callbacks.CallbackList, name, phase)
    methods.watch_epochs(keras.callbacks.CallbackList)
    for name, kind in _SINGLE_BATCHES.items():
        begin = functools.partial(_begin, recorder, backend, kind, name)
        recorder.watch_calls(keras.Model, name, begin)
    for name in ("save", "save_weights", "export"):
        if hasattr(keras.Model, name):
            recorder.watch_saves(keras.Model, name)
    watch_save_functions(keras, recorder)
    if backend != "torch":  # where a model is a module, and is seen as one
        begin_call = functools.partial(_begin_model_call, recorder, backend)
        recorder.watch_calls(keras.Model, "__call__", begin_call)
    _watch_optimizers(keras, recorder, backend)


def watch_save_functions(keras: Any, recorder: Recorder) -> None:
    for module in (keras.models, keras.saving):
        for name in ("save_model", "save_weights"):
            if hasattr(module, name):
                recorder.watch_saves(module, name)


def _watch_optimizers(keras: Any, recorder: Recorder, backend: str) -> None:
    optimizers = keras.optimizers
    if hasattr(optimizers, "base_optimizer"):  # in 2.12, only `tf.keras` has the public names
        bases = [optimizers.base_optimizer.Optimizer, optimizers.base_optimizer_legacy.OptimizerV2]
    else:
        bases = [optimizers.Optimizer, optimizers.legacy.Optimizer]
    for optimizer_class in [*bases, keras.mixed_precision.LossScaleOptimizer]:
        for name in ("apply_gradients", "apply"):
            if hasattr(optimizer_class, name):
                watch_optimizer(recorder, optimizer_class, name, backend)


def _begin(recorder: Recorder, backend: str, kind: str, name: str, args: Any, kwargs: Any) -> Call:
    source = recorder.source(kind, name, 0, backend)
    call = recorder.begin(source, batches.first_size((*args[1:], *kwargs.values())))
    if call.needs_description:
        call.inspectors.append(functools.partial(_inspect_layers, args[0]))
    return call


def _begin_model_call(recorder: Recorder, backend: str, args: Any, kwargs: Any) -> Call | None:
    inputs = batches.leaves((*args[1:], *kwargs.values()))
    if any(type(leaf).__name__ == "KerasTensor" for leaf in inputs):
        return None  # a model is being built from this one
    kind = "forward" if recorder.devices.use(backend).is_taping() else "predict"
    return _begin(recorder, backend, kind, "__call__", args, kwargs)


def _inspect_layers(model: Any, source: Source) -> None:
    """The dtype of the layers that hold weights. If a graph runs, it is read later and decides."""
    layers = [layer for layer in model._flatten_layers() if layer.weights]
    leaves = [layer for layer in layers if len(list(layer._flatten_layers())) == 1]
    dtypes = collections.Counter(str(layer.compute_dtype) for layer in leaves or layers)
    if dtypes:
        source.dtype = commonest_dtype(dtypes)


def _local_replicas(strategy: Any) -> int:
    # The default strategy has one replica, and refuses to name its devices.
    return len(strategy.extended.worker_devices) if strategy.num_replicas_in_sync > 1 else 1


def _queue_size(inputs: Any, kwargs: Any) -> int:
    """The batches that Keras's own workers prepare ahead, for a `PyDataset` or a `Sequence`."""
    defaults = {"workers": 1, "use_multiprocessing": False, "max_queue_size": 10}
    if data.is_py_dataset(inputs):
        kwargs = {name: getattr(inputs, name) for name in defaults}
    workers, uses_processes, size = (kwargs.get(name, value) for name, value in defaults.items())
    return int(size) if workers > 1 or uses_processes else 0


def _read_run(frame: FrameType, loops: nest.Nest) -> bool:
    value_stack.variables(frame)["run"].add_to(loops)
    return True


class _Running(threading.local):
    """The innermost `fit`, `evaluate` or `predict` that this thread is in."""

    source: Source | None = None
    run = Run(None, "", {})


class _Methods:
    def __init__(self, recorder: Recorder, backend: str, fetches_in_step: bool) -> None:
        self._recorder, self._backend, self._fetches_in_step = recorder, backend, fetches_in_step
        self._running, self._probe = _Running(), FitProbe(recorder.probe)

    def watch_method(self, model_class: Any, name: str) -> None:
        recorder, running = self._recorder, self._running
        original = getattr(model_class, name)
        enter = recorder.guarded(self._enter)

        @functools.wraps(original)
        def watched(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            thread = recorder.thread
            outer = running.source, running.run, thread.queued, thread.steps_per_epoch
            source = running.source = enter(name, args, kwargs)
            if source is not None and name == "fit":
                self._probe.begin_fit(model, args[0] if args else kwargs.get("x"), kwargs)
            run = running.run = Run(model, name, kwargs)  # noqa: F841, as `_read_run` reads it
            start = time.monotonic()
            try:
                return original(model, *args, **kwargs)
            finally:
                running.source, running.run, thread.queued, thread.steps_per_epoch = outer
                if source is not None:
                    now = time.monotonic()
                    recorder.link.add(protocol.Span(source.number, start, now))
                    recorder.abandon_call()
                    recorder.link.at_boundary(now)

        setattr(model_class, name, watched)
        recorder.guide.nests.register(watched, _read_run)

    def _enter(self, name: str, args: Any, kwargs: Any) -> Source | None:
        recorder = self._recorder
        self._drop_unfinished_step()
        if not recorder.is_watching():
            return None
        recorder.devices.synchronize()
        recorder.thread.queued = _queue_size(args[0] if args else kwargs.get("x"), kwargs)
        steps = kwargs.get("steps_per_epoch")
        recorder.thread.steps_per_epoch = int(steps) if steps and steps > 0 else None
        return recorder.source(name, name, 0, self._backend)

    def _drop_unfinished_step(self) -> None:
        """Keras begins one step too many to find the end of data whose length is unknown."""
        thread = self._recorder.thread
        if thread.call and thread.call.source is self._running.source and not thread.depth:
            thread.call = None

    def watch_steps(self, callbacks_class: Any, kind: str, phase: str) -> None:
        recorder, running = self._recorder, self._running
        on_begin = getattr(callbacks_class, f"on_{phase}_batch_begin")
        on_end = getattr(callbacks_class, f"on_{phase}_batch_end")
        begin, end = recorder.guarded(self._begin_step), recorder.guarded(self._end_step)

        @functools.wraps(on_begin)
        def begin_step(*args: Any, **kwargs: Any) -> Any:
            result = on_begin(*args, **kwargs)
            if running.source is not None and running.source.kind == kind:
                begin(running.source, running.run.model)
            return result

        @functools.wraps(on_end)
        def end_step(*args: Any, **kwargs: Any) -> Any:
            call = recorder.thread.call
            if call is not None and call.source is running.source:
                end(call, args, kwargs)
            return on_end(*args, **kwargs)

        setattr(callbacks_class, f"on_{phase}_batch_begin", begin_step)
        setattr(callbacks_class, f"on_{phase}_batch_end", end_step)

    def _begin_step(self, source: Source, model: Any) -> None:
        if self._backend != "tensorflow":
            source.fetches_per_step = 1
        elif not source.descriptions:
            if getattr(model, "_cluster_coordinator", None):
                self._recorder.fail("ParameterServerStrategy's steps cannot be timed from inside")
            source.fetches_per_step = _local_replicas(model.distribute_strategy)
        if self._fetches_in_step:
            self._recorder.thread.fetches = Fetches()  # Keras may have taken one to build the model
        call = self._recorder.begin(source, None)
        if call.needs_description:
            call.inspectors.append(functools.partial(_inspect_layers, model))

    def _end_step(self, call: Call, args: Any, kwargs: Any) -> None:
        run = self._running.run
        batch = args[1] if len(args) > 1 else kwargs["batch"]
        self._recorder.thread.fetches.reading = run.count_step(args[0].params, batch)
        self._recorder.end(call)
        if call.source.kind == "fit":
            self._probe.end_step(batch, args[2] if len(args) > 2 else kwargs.get("logs"))
        run.end_pass_if_cut_short()

    def watch_epochs(self, callbacks_class: Any) -> None:
        recorder, running = self._recorder, self._running
        on_begin, original = callbacks_class.on_epoch_begin, callbacks_class.on_epoch_end
        count_fetches = recorder.guarded(recorder.count_fetches)

        @functools.wraps(on_begin)
        def begin_epoch(callbacks: Any, epoch: int, *args: Any, **kwargs: Any) -> Any:
            if running.source is not None:
                running.run.begin_epoch(epoch)
            return on_begin(callbacks, epoch, *args, **kwargs)

        @functools.wraps(original)
        def end_epoch(*args: Any, **kwargs: Any) -> Any:
            if self._running.source is not None:
                self._drop_unfinished_step()
                count_fetches()  # so that a partial last batch goes to its own step
                recorder.link.add(protocol.Epoch(recorder.thread.number))
            result = original(*args, **kwargs)
            running.run.end_epoch()
            return result

        callbacks_class.on_epoch_begin, callbacks_class.on_epoch_end = begin_epoch, end_epoch
