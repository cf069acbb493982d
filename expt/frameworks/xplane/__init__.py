"""Reading the trace that the profiler of TensorFlow and JAX writes, in its XPlane format.

A plane is the host or a GPU, a line is a thread or a stream, and a line's events nest.
"""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from expt.errors import LaunchError
from expt.frameworks.xplane import schema
from expt.frameworks.xplane.origins import Origins
from expt.hook._expt_hook.protocol import CLOCK_MARK, COMMUNICATION_MARK, INPUT_MARK
from expt.hook._expt_hook.tensorflow.lines import LINES_FILE
from expt.trace import Span, StageSpan, Trace, kernel_spans

FILES = "plugins/profile/*/*.xplane.pb"

_SCHEMA = {
    "Space": {"planes": (1, "*Plane")},
    "Plane": {
        "name": (2, "string"),
        "lines": (3, "*Line"),
        "event_metadata": (4, "#EventKind"),
        "stat_metadata": (5, "#StatKind"),
    },
    "Line": {
        "name": (2, "string"),
        "timestamp_ns": (3, "int64"),
        "events": (4, "*Event"),
    },
    "Event": {
        "metadata_id": (1, "int64"),
        "offset_ps": (2, "int64"),
        "duration_ps": (3, "int64"),
        "stats": (4, "*Stat"),
    },
    "Stat": {
        "metadata_id": (1, "int64"),
        "double_value": (2, "|double"),
        "uint64_value": (3, "|uint64"),
        "int64_value": (4, "|int64"),
        "str_value": (5, "|string"),
        "bytes_value": (6, "|bytes"),
        "ref_value": (7, "|uint64"),
    },
    "EventKind": {
        "name": (2, "string"),
        "stats": (5, "*Stat"),
    },
    "StatKind": {"name": (2, "string")},
}
_OPERATION = re.compile(r"[^:\s]+:([^:\s]+)")
_INPUT = re.compile(r"(MultiDevice)?IteratorGetNext|DatasetToSingleElement|QueueDequeue")
_COMMUNICATION = re.compile(r"Collective|Nccl|nccl|Horovod|all-(reduce|gather|to-all)|reduce-scat")
_WRAPPERS = re.compile(r"(Eager)?PyFunc|_?Xla(Launch|Run)|while|conditional|call$")
_PLUMBING = re.compile(
    r"(Stateful)?PartitionedCall|(Stateless)?(While|If|Case)$|RemoteCall|SyncDevice"
    r"|_(Host)?(Send|Recv)$|_(Device)?(Arg|Retval)$|NoOp$|Optional(HasValue|GetValue)$"
)
_RUNTIME = (
    *("TFE_", "Eager", "ExecutorState::Process", "FunctionRun", "KernelAndDevice"),
    *("PjitFunction", "ThunkExecutor::Execute"),
)
_EAGER_CALL, _FUNCTION = "EagerLocalExecute: ", "__inference_"
_PIPELINE_THREADS = re.compile(r"tf_data_(?!.*get_next)")
_BUFFERS = ("Root", "Prefetch", "Model", "MaxIntraOpParallelism", "PrivateThreadPool")


def read(folder: Path) -> Trace:
    """Return the trace that the profiler wrote to `folder`. Raises LaunchError if there is none."""
    files = sorted(folder.glob(FILES))
    if not files:
        raise LaunchError("the profiler wrote no trace")
    lines = json.loads(file.read_text()) if (file := folder / LINES_FILE).exists() else {}
    return convert(space_class().FromString(files[-1].read_bytes()), lines)


@functools.cache
def space_class() -> Any:
    return schema.message_class(_SCHEMA, "Space")


def convert(space: Any, lines: dict[str, str] | None = None) -> Trace:
    """Return the spans of an XSpace that holds the mark which ties it to the clock.

    `lines` are those of TensorFlow's operations, by name.
    """
    trace, clock = Trace([], []), _find_clock(space)
    gpus, launches, origins = [], dict[object, float](), Origins(space, lines or {})
    for raw in space.planes:
        plane = _Plane(raw, origins, *clock)
        if raw.name.startswith("/device:"):
            gpus.append(plane)
        else:
            plane.add_threads(trace)
            launches |= plane.launches
    trace.spans.extend(span for gpu in gpus for span in gpu.kernels(launches))
    return trace


def _find_clock(space: Any) -> tuple[int, float]:
    """Return one moment, in the trace's nanoseconds and by `time.monotonic()`."""
    for plane in space.planes:
        marks = {n: x.name for n, x in plane.event_metadata.items() if CLOCK_MARK in x.name}
        for line in plane.lines if marks else ():
            for event in line.events:
                if name := marks.get(event.metadata_id):
                    return line.timestamp_ns + event.offset_ps // 1000, float(name.split()[-1])
    raise LaunchError("the trace lacks its start, as when the program runs a profiler of its own")


@functools.cache
def _classify(operation: str) -> tuple[str, str, bool]:
    """Return an operation's part, its plain name, and whether it wraps other code.

    oneDNN's kernels get the names of those that they replace, so that trials compare.
    """
    name = re.sub(
        r"^_Mkl(Native)?|^_(?=Fused)|(?<=Filter)WithBias$|(_\d+)?\.\d+(\.clone)?$", "", operation
    )
    if name.startswith(_FUNCTION):  # only a function that XLA has compiled is one kernel
        return "compute", "XLA", True
    for part, pattern in ("input", _INPUT), ("communication", _COMMUNICATION), ("other", _PLUMBING):
        if pattern.match(name):
            return part, name, False
    return "compute", name, bool(_WRAPPERS.match(name))


class _Plane:
    def __init__(self, raw: Any, origins: Origins, mark_ns: int, mark_seconds: float) -> None:
        self._origins = origins
        self._lines, self._mark_ns, self._mark_seconds = raw.lines, mark_ns, mark_seconds
        self._names: dict[int, str] = {n: x.name for n, x in raw.event_metadata.items()}
        self._stat_names: dict[int, str] = {n: x.name for n, x in raw.stat_metadata.items()}
        self._pipeline_calls: set[object] = set()
        """The ids of the calls of a pipeline's functions, which any thread may run."""
        self._thunk_ends: dict[object, float] = {}
        """When each of XLA's operations ended, as the thread that starts one may not wait."""
        self.launches: dict[object, float] = {}
        """When each call to the GPU began, by the id that its kernels have too."""

    def kernels(self, launches: Mapping[object, float]) -> Iterator[Span]:
        for line in self._lines:
            for start, end, name, event in self._events(line) if "Stream" in line.name else ():
                stats = self._stats(event)
                if str(stats.get("hlo_op")).startswith("command_buffer"):
                    # In a CUDA graph, only a kernel's name tells which instruction it is.
                    stats["hlo_op"] = (
                        re.sub(r"_(\d+)$", r".\1", name) if name.isidentifier() else ""
                    )
                launcher = _OPERATION.fullmatch(str(stats.get("tf_op", "")))
                part, plain, _ = _classify(stats.get("hlo_op") or (launcher[1] if launcher else ""))
                span = Span(start, end, part, plain, is_call="hlo_op" in stats or not launcher)
                if "hlo_op" in stats:
                    span = span._replace(origin=self._origins.of_instruction(stats))
                elif launcher:
                    span = span._replace(origin=self._origins.of_operation(launcher[0]))
                yield from kernel_spans(span, name, launches.get(stats.get("correlation_id")))

    def add_threads(self, trace: Trace) -> None:
        threads = [(line.name, self._events(line)) for line in self._lines]
        has_launches = "correlation_id" in self._stat_names.values()
        for _, events in threads:
            for start, end, name, event in events:
                if name.startswith("Iterator::"):
                    path = tuple(re.sub(r"\[\d+\]", "", name).split("::")[1:])
                    trace.stages.append(StageSpan(start, end, path, path[-1] in _BUFFERS))
                elif name.startswith(INPUT_MARK):
                    trace.stages.append(StageSpan(start, end, (name[len(INPUT_MARK) + 1 :],)))
                elif name.startswith("InstantiatedCapturedFunction"):
                    self._pipeline_calls.add(self._stats(event).get("id"))
                elif name.startswith("end: "):
                    self._thunk_ends[self._stats(event).get("_c")] = end
                elif has_launches:
                    self.launches[self._stats(event).get("correlation_id")] = start
        self.launches.pop(None, None)
        self._pipeline_calls.discard(None)
        self._thunk_ends.pop(None, None)
        for thread, events in threads:
            if not _PIPELINE_THREADS.match(thread):
                trace.spans.extend(self._spans(events))

    def _spans(self, events: list[tuple[float, float, str, Any]]) -> Iterator[Span]:
        """Return one thread's spans. What runs inside a pipeline's stage or a kernel is its own."""
        taken_until, eager_operation = 0.0, ""
        for start, end, name, event in events:
            if start < taken_until:
                continue
            if name.startswith("Iterator::") or self._is_pipelines(name, event):
                taken_until = end
                continue
            if name.startswith(_EAGER_CALL):
                eager_operation = name.removeprefix(_EAGER_CALL)
            is_kernel = name == "EagerKernelExecute" and not eager_operation.startswith(_FUNCTION)
            named = _OPERATION.fullmatch(name)
            if operation := eager_operation if is_kernel else named and named[1]:
                span = Span(start, end, *_classify(operation))
                if named and not span.is_wrapper:
                    span = span._replace(origin=self._origins.of_operation(name))
                taken_until = taken_until if span.is_wrapper or span.part == "other" else end
                yield span
            elif found := self._other_span(start, end, name, event):
                yield found

    def _other_span(self, start: float, end: float, name: str, event: Any) -> Span | None:
        if name == COMMUNICATION_MARK:
            return Span(start, end, "communication")
        if _INPUT.match(name) or name.startswith(INPUT_MARK):
            return Span(start, end, "input")
        if name.startswith(_RUNTIME):
            return Span(start, end, "other")
        if "hlo_op" in (stats := self._stats(event)):
            end = self._thunk_ends.get(stats.get("_p"), end)
            return Span(start, end, *_classify(name), origin=self._origins.of_instruction(stats))
        return None

    def _is_pipelines(self, name: str, event: Any) -> bool:
        is_executor = name == "ExecutorState::Process"
        return is_executor and self._stats(event).get("id") in self._pipeline_calls

    def _events(self, line: Any) -> list[tuple[float, float, str, Any]]:
        """Return the start, end and name of the line's events, each before those inside it."""
        origin = self._mark_seconds + (line.timestamp_ns - self._mark_ns) / 1e9
        lasting = sorted(
            (event for event in line.events if event.duration_ps),
            key=lambda event: (event.offset_ps, -event.duration_ps),
        )
        return [
            (
                origin + event.offset_ps / 1e12,
                origin + (event.offset_ps + event.duration_ps) / 1e12,
                self._names[event.metadata_id],
                event,
            )
            for event in lasting
        ]

    def _stats(self, event: Any) -> dict[str, Any]:
        names, values = self._stat_names, {}
        for stat in event.stats:
            if kind := stat.WhichOneof("value"):
                value = getattr(stat, kind)
                values[names[stat.metadata_id]] = names[value] if kind == "ref_value" else value
        return values
