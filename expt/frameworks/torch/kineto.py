"""Reading the trace that PyTorch's profiler writes, in Chrome's format."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from expt.errors import LaunchError
from expt.hook._expt_hook.protocol import CLOCK_MARK, COMMUNICATION_MARK, INPUT_MARK
from expt.trace import Span, StageSpan, Trace, kernel_spans

_ON_HOST = ("cpu_op", "user_annotation")
_GPU_CALLS = ("cuda_runtime", "cuda_driver")
_ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset")
_LOADER = "enumerate(DataLoader)"
_HOST_COLLECTIVE = re.compile(rf"gloo:|mpi:|{COMMUNICATION_MARK}")
_COLLECTIVE_CALL = re.compile(r"nccl|_?c10d|record_param_comms")
_OPERATION = re.compile(r"(?!autograd::|torch::)\w+::\w+$")
_COMPILED = re.compile(r"Torch-Compiled Region|CompiledFunction|## Call CompiledFxGraph")


class Arguments(msgspec.Struct, frozen=True):
    correlation: int | None = None
    """The same in a kernel and in the call that launched it."""


class Event(msgspec.Struct):
    name: str = ""
    cat: str = ""
    tid: int | str = 0
    ts: float = 0.0
    dur: float = 0.0
    """Like `ts`, in microseconds."""
    args: Arguments = Arguments()


class _File(msgspec.Struct, rename="camel"):
    trace_events: list[Event]


def read(file: Path) -> Trace:
    """Raises LaunchError if there is no trace."""
    try:
        text = file.read_text(errors="replace")
        return convert(msgspec.json.decode(text, type=_File).trace_events)
    except (OSError, msgspec.DecodeError) as error:
        raise LaunchError(f"PyTorch's profiler wrote no trace that can be read: {error}") from None


def convert(events: list[Event]) -> Trace:
    mark = next((x for x in events if x.name.startswith(CLOCK_MARK) and x.cat in _ON_HOST), None)
    if mark is None:
        raise LaunchError(
            "the trace lacks its start, as when the program runs a profiler of its own"
        )
    origin = float(mark.name.split()[-1])

    def stretch(event: Event) -> tuple[float, float]:
        start = origin + (event.ts - mark.ts) / 1e6
        return start, start + event.dur / 1e6

    trace, threads = Trace([], []), defaultdict[int | str, list[Event]](list)
    for event in events:
        if event.cat in _ON_HOST or event.cat in _GPU_CALLS:
            threads[event.tid].append(event)
    launches: dict[int | None, tuple[float, str]] = {}
    for thread in threads.values():
        for event, part, name in _outermost(thread):
            if event.cat in _GPU_CALLS:
                launches[event.args.correlation] = stretch(event)[0], name
                continue
            trace.spans.append(Span(*stretch(event), part, name, name == "torch.compile"))
            if part == "input":
                trace.stages.append(StageSpan(*stretch(event), (name,)))
    launches.pop(None, None)
    for event in events:
        if event.cat in _ON_GPU:
            launched, name = launches.get(event.args.correlation, (None, ""))
            span = Span(*stretch(event), "compute", name, is_call=not name)
            trace.spans.extend(kernel_spans(span, event.name, launched))
    return trace


def _outermost(thread: list[Event]) -> Iterator[tuple[Event, str, str]]:
    """Yield events with their part and name. All inside an operation or a fetch is its own.

    A call to the GPU has the name of the operation that it is in.
    """
    taken_until, operation = -1.0, ""
    for event in sorted(thread, key=lambda event: (event.ts, -event.dur)):
        name = event.name
        if event.cat in _GPU_CALLS:
            yield event, "launch", operation if event.ts < taken_until else ""
        elif _HOST_COLLECTIVE.match(name):  # it may go on after the operation that began it
            yield event, "communication", ""
        elif _COLLECTIVE_CALL.match(name):
            yield event, "communication", name
        elif event.ts < taken_until:
            continue
        elif name.startswith((_LOADER, INPUT_MARK)):
            taken_until, operation = event.ts + event.dur, ""
            yield event, "input", "DataLoader" if _LOADER in name else name[len(INPUT_MARK) + 1 :]
        elif _COMPILED.match(name):
            yield event, "compute", "torch.compile"
        elif event.cat == "cpu_op" and _OPERATION.match(name):
            taken_until, operation = event.ts + event.dur, name.removeprefix("aten::")
            yield event, "compute", operation
        elif event.cat == "cpu_op" and name.startswith("autograd::"):
            yield event, "other", ""
