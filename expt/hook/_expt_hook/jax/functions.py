"""JAX: the calls of what `jax.jit` and `jax.pmap` return, also if compiled ahead of time."""

from __future__ import annotations

import collections
import contextlib
import functools
import glob
import importlib
import time
import types
import weakref
from collections.abc import Callable
from typing import Any

from ..core.devices import Device
from ..core.recorder import Recorder
from ..core.sources import Call, Source
from . import graphs

_NAME = "jax"
_POOL = "tf_XLAEigen"
_QUICK_SECONDS = 0.12
"""If so many calls of one function follow each other in this time, it is reported once for them."""
_QUICK_CALLS = 8
_MOST_CALLS_AS_ONE = 8192


def patch(jax: Any, recorder: Recorder) -> None:
    """JAX's own functions, such as those of `jax.numpy`, do not use these two names."""
    device = JaxDevice(jax)
    recorder.devices.add(device)
    watch_transforms(jax, _Calls(jax, recorder, device))


def watch_transforms(jax: Any, calls: Any) -> None:
    """Has `calls.run(function, args, kwargs)` make each call of a compiled function."""
    jax.jit = _watching(jax.jit, calls, batch_axes=1)
    jax.pmap = _watching(jax.pmap, calls, batch_axes=2)
    _watch_stages(jax.stages, calls)


def _watch_stages(stages: Any, calls: _Calls) -> None:
    """Carries a function's name and graph from `trace` through `lower` to the compiled call."""
    origins: weakref.WeakKeyDictionary[Any, tuple[str, Any]] = weakref.WeakKeyDictionary()
    lower, compile_lowered = stages.Traced.lower, stages.Lowered.compile

    @functools.wraps(lower)
    def watched_lower(traced: Any, *args: Any, **kwargs: Any) -> Any:
        lowered = lower(traced, *args, **kwargs)
        origins[lowered._lowering] = traced.fun_name, traced.jaxpr
        return lowered

    @functools.wraps(compile_lowered)
    def watched_compile(lowered: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = compile_lowered(lowered, *args, **kwargs)
        origin = origins.get(lowered._lowering)
        return _Watched(compiled, calls, 1, *origin) if origin else compiled

    stages.Traced.lower, stages.Lowered.compile = watched_lower, watched_compile


def _watching(transform: Callable[..., Any], calls: _Calls, batch_axes: int) -> Any:
    @functools.wraps(transform)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if not args and "fun" not in kwargs:  # a decorator with options
            return functools.partial(watched, **kwargs)
        return _Watched(transform(*args, **kwargs), calls, batch_axes)

    return watched


class _Function:
    """A compiled function. Watching a call takes longer than some take to run, so where one follows
    another quickly, only every so many is watched, and stands for the others."""

    def __init__(self, compiled: Any, name: str, batch_axes: int, traced: Any) -> None:
        self.compiled, self.name, self.batch_axes, self.traced = compiled, name, batch_axes, traced
        self.calls_to_pass = self.calls_passed = 0
        self._streak, self._streak_start = 0, 0.0
        self._latest: tuple[Source, int] | None = None

    def note_call(self, call: Call, calls_in_process: int) -> None:
        """Decides how many of the coming calls pass unwatched."""
        follows = self._latest == (call.source, calls_in_process - 1) and not call.traced
        self._latest, now = (call.source, calls_in_process), time.monotonic()
        self._streak += call.steps
        if follows and self._streak < _QUICK_CALLS:
            return
        as_one = int(self._streak * _QUICK_SECONDS / (now - self._streak_start)) if follows else 0
        as_one = min(as_one, 2 * self._streak, _MOST_CALLS_AS_ONE)
        self.calls_to_pass = self.calls_passed = as_one - 1 if as_one >= _QUICK_CALLS else 0
        self._streak, self._streak_start = 0, now


class _Watched:
    """Stands in for a compiled function, whose own class cannot be patched."""

    def __init__(
        self, function: Any, calls: _Calls, batch_axes: int, name: str = "", traced: Any = None
    ) -> None:
        functools.update_wrapper(self, function)
        name = name or str(getattr(function, "__name__", "function"))
        self._expt = _Function(function, name, batch_axes, traced), calls
        for method in ("lower", "trace"):  # what `jax.stages.Wrapped` looks for
            if hasattr(function, method):
                setattr(self, method, getattr(function, method))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, calls = self._expt
        if function.calls_to_pass:
            function.calls_to_pass -= 1
            return function.compiled(*args, **kwargs)
        return calls.run(function, args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._expt[0].compiled, name)

    def __reduce__(self) -> Any:
        return self._expt[0].compiled.__reduce__()

    def __repr__(self) -> str:
        return repr(self._expt[0].compiled)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._expt[0].compiled) if self._expt[0].traced else _Watched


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
        self._is_alone = False
        self._begin = recorder.guarded(self._begin_call)
        self._end = recorder.guarded(self._end_call)

    def run(self, watched: _Function, args: Any, kwargs: Any) -> Any:
        """Reports an outermost call. One inside a step of Keras is only kept in pace."""
        recorder, thread, function = self._recorder, self._recorder.thread, watched.compiled
        if thread.depth or thread.is_helper or not self._device.is_eager():
            return function(*args, **kwargs)
        is_outermost = thread.call is None
        call = thread.call or self._begin(watched)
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
        self._end(call, result, (watched, args, kwargs) if is_outermost else None)
        return result

    def _begin_call(self, function: _Function) -> Call | None:
        recorder = self._recorder
        if not recorder.is_watching():
            return None
        call = recorder.begin(recorder.source("function", function.name, 0, _NAME), None)
        call.steps, function.calls_passed = 1 + function.calls_passed, 0
        return call

    def _end_call(self, call: Call, result: Any, called: Any) -> None:
        jax, source = self._jax, call.source
        if self._recorder.devices.may_wait:
            leaves = jax.tree_util.tree_leaves(result)
            # A loss or a metric comes first or last, and is not passed on to the next call.
            ends = [x for x in leaves[:1] + leaves[-1:] if hasattr(x, "block_until_ready")]
            self._device.pacers[source].results = ends
        if called is None:
            return
        function, args, kwargs = called
        if call.needs_description:
            self._describe(source, function, args, kwargs, result)
        batch = self._batches[source]
        size = batch.size(jax, args, kwargs) if batch else None
        call.given = size and size * call.steps
        self._recorder.end(call)
        if source.trains and self._is_alone:  # ranks must count the same calls
            function.note_call(call, self._recorder.calls)

    def _describe(
        self, source: Source, function: _Function, args: Any, kwargs: Any, result: Any
    ) -> None:
        jax, compiled, axes = self._jax, function.compiled, function.batch_axes
        traced = function.traced
        graph = graphs.read_traced(traced) if traced else graphs.read(jax, compiled, args, kwargs)
        source.trains, source.dtype = graph.trains, graph.dtype
        batch = graphs.find_batch(jax, compiled, args, kwargs, result, graph, axes)
        self._batches[source], self._is_alone = batch, jax.process_count() == 1
        source.batch_mark = "global" if batch and batch.spans_processes(jax, args, kwargs) else None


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
