"""PyTorch: optimizers' steps, the outermost calls of modules, and saves."""

from __future__ import annotations

import collections
import functools
import io
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ..core import batches
from ..core.devices import Device
from ..core.recorder import Call, Recorder, Source, commonest_dtype
from . import data

TRACE_FILE = "torch.trace.json"

_NAME = "torch"
_SERVERS = re.compile(
    r"_inductor/compile_worker|torch\.(distributed\.run|backends\.xeon)|/torchrun "
)
"""PyTorch's own programs that start or serve the one with the loop."""
_OUTSIDE_OF_GRAPHS: list[Callable[..., Any]] = []


def patch(torch: Any, recorder: Recorder) -> None:
    if _SERVERS.search(" ".join(getattr(sys, "orig_argv", sys.argv)[:3])):
        recorder.become_helper()
    recorder.devices.add(TorchDevice(torch))
    _Modules(torch, recorder).watch()
    _watch_optimizers(torch, recorder)
    data.patch(torch, recorder)
    recorder.watch_saves(torch, "save", _writes_file)


def patch_compiler(*_: Any) -> None:
    """Keeps torch.compile from tracing our wrappers. All modules share them, so it would hit its
    limit of recompilations."""
    skip_code = sys.modules["torch._dynamo.eval_frame"].skip_code
    for function in _OUTSIDE_OF_GRAPHS:
        skip_code(function.__code__)


def _writes_file(args: Any, kwargs: Any) -> bool:
    """Pickling a tensor saves it to memory, as a step may do to send it to another rank."""
    return not isinstance(args[1] if len(args) > 1 else kwargs.get("f"), io.BytesIO)


def _compiler_tests(torch: Any) -> tuple[Callable[[], bool], Callable[[], Any]]:
    """Functions that tell whether torch.compile is tracing, and whether it watches this frame."""
    is_tracing = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None)
    frames = torch._C._dynamo.eval_frame

    def read_callback() -> Any:
        """Older versions give the callback only to a caller that replaces it."""
        callback = frames.set_eval_frame(None)
        frames.set_eval_frame(callback)
        return callback

    _OUTSIDE_OF_GRAPHS.append(read_callback)
    is_compiled = getattr(frames, "get_eval_frame_callback", read_callback)
    return is_tracing or torch._utils.is_compiling, is_compiled


def _count_graphs() -> int:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def _watch_optimizers(torch: Any, recorder: Recorder) -> None:
    """A step is reported as it ends, so that the calls of a closure inside it are seen too."""
    is_tracing, is_compiled = _compiler_tests(torch)
    stepping: set[int] = set()

    def report(optimizer: Any) -> None:
        source = recorder.source("optimizer", type(optimizer).__name__, id(optimizer), _NAME)
        recorder.end(recorder.begin(source, None))

    report = recorder.guarded(report)

    def before(optimizer: Any, *_: Any) -> None:
        if not (is_tracing() or is_compiled()):
            stepping.add(id(optimizer))

    def after(optimizer: Any, *_: Any) -> None:
        if is_tracing() or is_compiled() or id(optimizer) not in stepping:
            return  # the last, where a subclass has called the step of its base
        stepping.discard(id(optimizer))
        if recorder.is_watching():
            report(optimizer)

    _OUTSIDE_OF_GRAPHS.extend([before, after])
    optimizers = sys.modules["torch.optim.optimizer"]
    optimizers.register_optimizer_step_pre_hook(before)
    optimizers.register_optimizer_step_post_hook(after)

    def hooked(step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        def watched(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            before(optimizer)
            result = step(optimizer, *args, **kwargs)
            after(optimizer)
            return result

        _OUTSIDE_OF_GRAPHS.append(watched)
        return watched

    # In these versions, torch.compile may strip the hooks from every optimizer's `step`.
    if torch.__version__.startswith(("2.0.", "2.1.", "2.2.")):
        for kind in vars(torch.optim).values():
            if optimizers.Optimizer in getattr(kind, "__mro__", ())[1:]:
                kind.step = hooked(kind.step)


class _Inside(threading.local):
    is_ignoring = False
    """True within a module's call, once there is nothing to learn from those inside it."""
    dtypes: collections.Counter[str] | None = None
    """Within a source's first call: the types in which its layers have multiplied."""


class _Modules:
    def __init__(self, torch: Any, recorder: Recorder) -> None:
        self._torch, self._recorder = torch, recorder
        self._inside = _Inside()
        self._is_model: weakref.WeakValueDictionary[tuple[int, bool], Any] = (
            weakref.WeakValueDictionary()
        )

    def watch(self) -> None:
        recorder, inside = self._recorder, self._inside
        original = self._torch.nn.Module.__call__
        is_tracing, is_compiled = _compiler_tests(self._torch)
        begin, end = recorder.guarded(self._begin), recorder.guarded(recorder.end)
        note_layer = recorder.guarded(self._note_layer)

        @functools.wraps(original)
        def watched(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_tracing() or inside.is_ignoring or is_compiled():
                return original(module, *args, **kwargs)
            if inside.dtypes is not None:
                note_layer(module)
                return original(module, *args, **kwargs)
            call = begin(module, args, kwargs) if recorder.is_watching() else None
            graphs = _count_graphs()
            inside.is_ignoring = inside.dtypes is None and bool(recorder.thread.call)
            try:
                result = original(module, *args, **kwargs)
            except BaseException:
                if call is not None:
                    recorder.abandon_call()
                raise
            finally:
                inside.is_ignoring, inside.dtypes = False, None
            if running := recorder.thread.call:
                running.traced |= _count_graphs() != graphs
            if call is not None:
                end(call)
            return result

        _OUTSIDE_OF_GRAPHS.append(watched)
        self._torch.nn.Module.__call__ = watched

    def _begin(self, module: Any, args: Any, kwargs: Any) -> Call | None:
        if not self._has_weights(module):
            return None  # a loss or a transform
        learns = self._torch.is_grad_enabled() and getattr(module, "training", False)
        kind, name = "forward" if learns else "predict", type(module).__name__
        source = self._recorder.source(kind, name, 0, _NAME)
        call = self._recorder.begin(source, batches.first_size((*args, *kwargs.values())))
        if not source.descriptions:
            dtypes = self._inside.dtypes = collections.Counter()
            self._note_layer(module)
            # The layers of a compiled module are not seen, so the state around it must do.
            around = collections.Counter(filter(None, map(self._dtype_of, module.modules())))
            call.inspectors.append(functools.partial(_inspect, dtypes, around))
        return call

    def _has_weights(self, module: Any) -> bool:
        for answer in (True, False):
            if self._is_model.get((id(module), answer)) is module:
                return answer
        is_packed = (
            isinstance(part, self._torch.jit.ScriptModule) or "quantized" in type(part).__module__
            for part in module.modules()
        )
        answer = next(module.parameters(), None) is not None or any(is_packed)
        self._is_model[id(module), answer] = module
        return answer

    def _note_layer(self, module: Any) -> None:
        if self._inside.dtypes is not None and (dtype := self._dtype_of(module)):
            self._inside.dtypes[dtype] += 1

    def _dtype_of(self, layer: Any) -> str | None:
        """The type in which a layer would multiply now. None if it has no matrix of its own."""
        matrices = (x for x in layer.parameters(recurse=False) if not _is_lazy(x) and x.ndim > 1)
        weight = next(matrices, None)
        if weight is None or "Embedding" in type(layer).__name__:
            return None
        dtype = weight.dtype
        if dtype != self._torch.float64:  # which autocast leaves alone
            dtype = _autocast_dtype(self._torch, weight.device.type) or dtype
        return str(dtype).removeprefix("torch.")


def _autocast_dtype(torch: Any, device: str) -> Any:
    """The type to which autocast converts on a kind of device. None if it is off."""
    if device not in ("cpu", "cuda"):
        return None
    if hasattr(torch, "get_autocast_dtype"):  # from 2.4 on
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if device == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


def _is_lazy(parameter: Any) -> bool:
    return type(parameter).__name__ == "UninitializedParameter"


def _inspect(seen: dict[str, int], around: dict[str, int], source: Source) -> None:
    if seen or around:
        source.dtype = commonest_dtype(seen or around)


class TorchDevice(Device):
    name, binds_trace_to_thread = _NAME, True

    def __init__(self, torch: Any) -> None:
        self._torch, self._is_compiled = torch, _compiler_tests(torch)[1]

    def is_eager(self) -> bool:
        """False under torch.jit.trace and torch.compile."""
        return not self._is_compiled() and self._torch._C._get_tracing_state() is None

    def is_asynchronous(self) -> bool:
        return bool(self._torch.cuda.is_initialized())

    def synchronize(self) -> None:
        cuda = self._torch.cuda
        if not cuda.is_current_stream_capturing():
            # Waiting for a GPU that is another rank's would take memory on it.
            for gpu in filter(cuda.memory_reserved, range(cuda.device_count())):
                cuda.synchronize(gpu)

    def runtime(self) -> dict[str, Any]:
        return {"intra_op": self._torch.get_num_threads()}

    def start_trace(self, folder: str) -> None:
        torch, kinds = self._torch, self._torch.profiler.ProfilerActivity
        activities = [kinds.CPU, *([kinds.CUDA] if torch.cuda.is_initialized() else [])]
        self._folder, self._profile = folder, torch.profiler.profile(activities=activities)
        self._profile.start()

    def stop_trace(self) -> None:
        self._profile.stop()
        os.makedirs(self._folder, exist_ok=True)
        self._profile.export_chrome_trace(os.path.join(self._folder, TRACE_FILE))

    def mark(self, name: str) -> Any:
        return self._torch.profiler.record_function(name)
