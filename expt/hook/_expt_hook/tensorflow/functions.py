"""TensorFlow: `tf.function`, `strategy.run`, checkpoints, and what a graph computes."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator
from typing import Any

from ..core import batches
from ..core.devices import Device
from ..core.recorder import Recorder, commonest_dtype
from ..core.sources import Call, Source
from . import data, lines
from .data import internal

_NAME = "tensorflow"
_PRODUCTS = ("MatMul", "BatchMatMul", "Conv2D", "Conv3D", "Conv", "DepthwiseConv", "Einsum")
_NOT_PRODUCTS = ("Convert",)


def patch(tf: Any, recorder: Recorder) -> None:
    device = TensorFlowDevice(tf)
    data.patch(tf, recorder, device.counter)
    recorder.devices.add(device)
    recorder.devices.use(_NAME)

    def begin_function(args: Any, kwargs: Any) -> Call:
        return begin(getattr(args[0], "_name", None) or "signature", args[1:], kwargs)

    def begin_run(args: Any, kwargs: Any) -> Call:
        function = args[1] if len(args) > 1 else kwargs["fn"]
        return begin(getattr(function, "__name__", "run"), args[2:], kwargs)

    def begin(name: str, args: Any, kwargs: Any) -> Call:
        arguments = (args, kwargs) if kwargs else args
        source = recorder.source("function", name, 0, _NAME)
        return recorder.begin(source, batches.common_size(arguments))

    polymorphic = type(tf.function(lambda: None))
    concrete = internal("eager.function").ConcreteFunction
    for function_class in (polymorphic, concrete):
        _watch_graphs(tf, recorder, function_class)
        recorder.watch_calls(function_class, "__call__", begin_function)
    recorder.watch_calls(internal("distribute.distribute_lib").StrategyBase, "run", begin_run)
    watch_optimizer(recorder, internal("training.optimizer").Optimizer, "apply_gradients")
    recorder.watch_saves(tf.train.Checkpoint, "save")
    recorder.watch_saves(tf.train.Checkpoint, "write")
    recorder.watch_saves(tf.train.CheckpointManager, "save")
    recorder.watch_saves(internal("saved_model.save"), "save_and_return_nodes")
    recorder.report_runtime()
    recorder.link.flush()


def watch_optimizer(
    recorder: Recorder, optimizer_class: Any, name: str, backend: str = _NAME
) -> None:
    """An eager update is a step. A traced one shows that the function around it trains."""
    original = getattr(optimizer_class, name)

    @functools.wraps(original)
    def counted(*args: Any, **kwargs: Any) -> Any:
        recorder.updates += 1
        return original(*args, **kwargs)

    def begin(args: Any, kwargs: Any) -> Call:
        source = recorder.source("optimizer", type(args[0]).__name__, id(args[0]), backend)
        return recorder.begin(source, None)

    setattr(optimizer_class, name, counted)
    recorder.watch_calls(optimizer_class, name, begin)


def _watch_graphs(tf: Any, recorder: Recorder, function_class: Any) -> None:
    """Tells the call in progress which compiled functions it runs, and whether they retrace."""
    original = function_class.__call__
    count_traces = getattr(function_class, "experimental_get_tracing_count", lambda _: 1)
    note_iterators = recorder.guarded(data.note_iterators)

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        thread = recorder.thread
        function, call = args[0], thread.call
        if call is None or thread.depth or getattr(function, "_run_functions_eagerly", False):
            return original(*args, **kwargs)
        if call.source.may_fetch_in_graph:
            note_iterators(recorder, (*args[1:], *kwargs.values()))
        traces = count_traces(function)
        thread.depth += 1
        try:
            return original(*args, **kwargs)
        finally:
            thread.depth -= 1
            call.traced |= count_traces(function) != traces
            if call.needs_description:
                call.inspectors.append(functools.partial(_inspect, tf, function))

    function_class.__call__ = watched


def _inspect(tf: Any, function: Any, source: Source) -> None:
    """Reads from a function's graph its products' dtype, and whether it trains or uses XLA."""
    dtypes: collections.Counter[Any] = collections.Counter()
    source.xla |= bool(getattr(function, "_jit_compile", False))
    for node in _nodes(function):
        is_backward = "gradient_tape/" in node.name
        is_product = node.op.startswith(_PRODUCTS) and not node.op.startswith(_NOT_PRODUCTS)
        if is_product and not is_backward:  # forward only, so that each layer counts once
            dtypes.update(node.attr[key].type for key in ("T", "Ta") if key in node.attr)
        if "_XlaMustCompile" in node.attr:
            source.xla |= node.attr["_XlaMustCompile"].b
        if source.kind == "function":
            source.trains |= is_backward or node.op.startswith("ResourceApply")
    if dtypes:
        names = {tf.as_dtype(dtype).name: count for dtype, count in dtypes.items()}
        source.dtype = commonest_dtype(names)


def _nodes(function: Any) -> Iterator[Any]:
    """The nodes of a function's latest graph, and of all the functions that it calls."""
    for concrete in _concrete_functions(function)[-1:]:
        for operation in concrete.graph.get_operations():
            if operation.type != "Const":  # which may hold a whole data set
                yield operation.node_def
        for called in concrete.graph._functions.values():
            is_cached = hasattr(called, "cached_definition")  # from 2.13 on
            yield from (called.cached_definition if is_cached else called.definition).node_def


def _concrete_functions(function: Any) -> list[Any]:
    """The graphs that a function has been traced to, oldest first."""
    if hasattr(function, "graph"):
        return [function]
    if hasattr(function, "_function_cache"):
        return list(function._function_cache.values())
    # Before 2.14, the trace that creates variables and the later ones have a cache each.
    tracers = filter(None, [function._variable_creation_fn, function._no_variable_creation_fn])
    return [concrete for tracer in tracers for concrete in tracer._function_cache.values()]


class TensorFlowDevice(Device):
    name = _NAME

    def __init__(self, tf: Any) -> None:
        self._tf, self.counter = tf, data.FetchCounter(tf)
        self._context = internal("eager.context")
        self._no_tape = internal("pywrap_tfe").TFE_Py_TapeSetIsEmpty
        self._gpus: list[str] | None = None

    def is_eager(self) -> bool:
        return bool(self._context.executing_eagerly())

    def is_taping(self) -> bool:
        return not self._no_tape()

    def is_asynchronous(self) -> bool:
        return bool(self._local_gpus())

    def synchronize(self) -> None:
        for name in self._local_gpus():
            with self._tf.device(name):
                self._tf.raw_ops.SyncDevice()

    def take_compiled_fetches(self) -> tuple[int, int]:
        return self.counter.take()

    def runtime(self) -> dict[str, Any]:
        # The getters know only what the program has set, which beats the environment.
        threading = self._tf.config.threading
        return {
            "onednn": bool(internal("util._pywrap_util_port").IsMklEnabled()),
            "intra_op": threading.get_intra_op_parallelism_threads() or None,
            "inter_op": threading.get_inter_op_parallelism_threads() or None,
        }

    def start_trace(self, folder: str) -> None:
        self._tf.profiler.experimental.start(folder)
        self._trace_folder = folder

    def stop_trace(self) -> None:
        self._tf.profiler.experimental.stop()
        lines.write(self._tf, self._trace_folder)

    def mark(self, name: str) -> Any:
        return self._tf.profiler.experimental.Trace(name)

    def _local_gpus(self) -> list[str]:
        if self._gpus is None:
            context = self._context.context()
            if not context._initialized:
                return []  # listing the devices would fix them before the program has set them up
            local = ("/device:", context.host_address_space() + "/")
            names = [device.name for device in context.list_logical_devices("GPU")]
            self._gpus = [name for name in names if name.startswith(local)]
        return self._gpus
