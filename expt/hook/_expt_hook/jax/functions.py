"""JAX: the calls of what `jax.jit` and `jax.pmap` return."""

from __future__ import annotations

import collections
import contextlib
import functools
import glob
import importlib
import types
from collections.abc import Callable
from typing import Any

from ..core.devices import Device
from ..core.recorder import Call, Recorder, Source
from . import graphs

_NAME = "jax"
_POOL = "tf_XLAEigen"


def patch(jax: Any, recorder: Recorder) -> None:
    """JAX's own functions, such as those of `jax.numpy`, do not use these two names."""
    device = JaxDevice(jax)
    recorder.devices.add(device)
    calls = _Calls(jax, recorder, device)
    jax.jit = _watching(jax.jit, calls, batch_axes=1)
    jax.pmap = _watching(jax.pmap, calls, batch_axes=2)


def _watching(transform: Callable[..., Any], calls: _Calls, batch_axes: int) -> Any:
    @functools.wraps(transform)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if not args and "fun" not in kwargs:  # a decorator with options
            return functools.partial(watched, **kwargs)
        return _Watched(transform(*args, **kwargs), calls, batch_axes)

    return watched


class _Watched:
    """Stands in for a compiled function, whose own class cannot be patched."""

    def __init__(self, function: Any, calls: _Calls, batch_axes: int) -> None:
        functools.update_wrapper(self, function)
        self._expt = function, calls, batch_axes
        for name in ("lower", "trace"):  # what `jax.stages.Wrapped` looks for
            if hasattr(function, name):
                setattr(self, name, getattr(function, name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, calls, batch_axes = self._expt
        return calls.run(function, batch_axes, args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._expt[0], name)

    def __reduce__(self) -> Any:
        return self._expt[0].__reduce__()

    def __repr__(self) -> str:
        return repr(self._expt[0])


class _Pacer:
    """Keeps one source's calls within one of the device, so that they end at the device's pace.

    It waits for the previous call once the next has been queued, so the device is never idle for
    that. Where the next call takes all of the previous one's buffers, it has to wait first.
    """

    def __init__(self) -> None:
        self.results: list[Any] = []
        self.waits_first = False

    def wait(self) -> None:
        living = [array for array in self.results if not array.is_deleted()]
        self.waits_first |= bool(self.results) and not living
        self.results = []
        with contextlib.suppress(RuntimeError):  # the program will meet that error itself
            if living:
                living[0].block_until_ready()


class _Calls:
    def __init__(self, jax: Any, recorder: Recorder, device: JaxDevice) -> None:
        self._jax, self._recorder, self._device = jax, recorder, device
        self._batches: dict[Source, graphs.Batch | None] = {}
        self._begin = recorder.guarded(self._begin_call)
        self._end = recorder.guarded(self._end_call)

    def run(self, function: Any, batch_axes: int, args: Any, kwargs: Any) -> Any:
        """Reports an outermost call. One inside a step of Keras is only kept in pace."""
        recorder, thread = self._recorder, self._recorder.thread
        if thread.depth or thread.is_helper or not self._device.is_eager():
            return function(*args, **kwargs)
        is_outermost = thread.call is None
        call = thread.call or self._begin(function)
        if call is None:
            return function(*args, **kwargs)
        pacer = self._device.pacers[call.source]
        if pacer.waits_first:
            pacer.wait()
        count_graphs = getattr(function, "_cache_size", int)
        compiled = count_graphs()
        thread.depth += 1
        try:
            result = function(*args, **kwargs)
        except BaseException:
            if is_outermost:
                recorder.abandon_call()
            raise
        finally:
            thread.depth -= 1
        pacer.wait()
        call.traced |= count_graphs() != compiled
        self._end(call, result, (function, batch_axes, args, kwargs) if is_outermost else None)
        return result

    def _begin_call(self, function: Any) -> Call | None:
        recorder = self._recorder
        if not recorder.is_watching():
            return None
        name = str(getattr(function, "__name__", "function"))
        return recorder.begin(recorder.source("function", name, 0, _NAME), None)

    def _end_call(self, call: Call, result: Any, called: Any) -> None:
        jax, source = self._jax, call.source
        leaves = jax.tree_util.tree_leaves(result)
        # A loss or a metric comes first or last, and is not passed on to the next call.
        ends = [x for x in leaves[:1] + leaves[-1:] if hasattr(x, "block_until_ready")]
        self._device.pacers[source].results = ends
        if called is None:
            return
        function, batch_axes, args, kwargs = called
        if call.needs_description:
            graph = graphs.read(jax, function, args, kwargs)
            source.trains, source.dtype = graph.trains, graph.dtype
            found = graphs.find_batch(jax, function, args, kwargs, result, graph, batch_axes)
            self._batches[source] = found
        batch = self._batches[source]
        call.given = batch.size(jax, args, kwargs) if batch else None
        self._recorder.end(call)


class JaxDevice(Device):
    name, paces_itself = _NAME, True

    def __init__(self, jax: Any) -> None:
        self._jax = jax
        self._is_outside_traces = importlib.import_module("jax._src.core").trace_state_clean
        self.pacers: dict[Source, _Pacer] = collections.defaultdict(_Pacer)

    def is_eager(self) -> bool:
        return bool(self._is_outside_traces())

    def is_asynchronous(self) -> bool:
        return True

    def synchronize(self) -> None:
        for pacer in list(self.pacers.values()):
            pacer.wait()

    def runtime(self) -> dict[str, Any]:
        threads = 0
        for path in glob.glob("/proc/self/task/*/comm"):
            with contextlib.suppress(OSError), open(path, errors="replace") as file:
                threads += file.read().strip() == _POOL
        return {"intra_op": threads or None}

    def start_trace(self, folder: str) -> None:
        """Starts the profiler without its costly tracing of Python, where that can be left out."""
        profiler = self._jax.profiler
        if not hasattr(profiler, "ProfileOptions"):
            profiler.start_trace(folder)
            return
        options = profiler.ProfileOptions()
        options.python_tracer_level = 0
        profiler.start_trace(folder, profiler_options=options)

    def stop_trace(self) -> None:
        self._jax.profiler.stop_trace()

    def mark(self, name: str) -> Any:
        return self._jax.profiler.TraceAnnotation(name)
