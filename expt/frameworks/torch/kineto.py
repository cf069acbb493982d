"""Reading the trace that PyTorch's profiler writes, in Chrome's format."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from expt.errors import LaunchError
from expt.frameworks.torch import origins
from expt.frameworks.torch.events import Event
from expt.hook._expt_hook.protocol import CLOCK_MARK, COMMUNICATION_MARK, INPUT_MARK
from expt.trace import Origin, Span, StageSpan, Trace, kernel_spans

_ON_HOST = ("cpu_op", "user_annotation")
_GPU_CALLS = ("cuda_runtime", "cuda_driver")
_ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset")
_LOADER = "enumerate(DataLoader)"
_HOST_COLLECTIVE = re.compile(rf"gloo:|mpi:|{COMMUNICATION_MARK}")
_COLLECTIVE_CALL = re.compile(r"nccl|_?c10d|record_param_comms")
_OPERATION = re.compile(r"(?!autograd::|torch::)\w+::\w+$")
_COMPILED = re.compile(r"Torch-Compiled Region|CompiledFunction|## Call CompiledFxGraph")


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
    zero = float(mark.name.split()[-1])

    def stretch(event: Event) -> tuple[float, float]:
        start = zero + (event.ts - mark.ts) / 1e6
        return start, start + event.dur / 1e6

    on_host = [event for event in events if event.cat in _ON_HOST or event.cat in _GPU_CALLS]
    on_host.sort(key=lambda event: (event.ts, -event.dur))
    stop = origins.marked_until(on_host)
    trace = Trace([], [], stretch(stop)[0]) if stop else Trace([], [])
    threads = defaultdict[int | str, list[tuple[Event, Origin]]](list)
    for event, origin in zip(on_host, origins.find(on_host), strict=True):
        threads[event.tid].append((event, origin))
    launches: dict[int | None, Span] = {}
    for thread in threads.values():
        for event, origin, part, name in _outermost(thread):
            span = Span(*stretch(event), part, name, name == "torch.compile", origin=origin)
            if event.cat in _GPU_CALLS:
                launches[event.args.correlation] = span
                continue
            trace.spans.append(span)
            if part == "input":
                trace.stages.append(StageSpan(*stretch(event), (name,)))
    launches.pop(None, None)
    for event in events:
        if event.cat in _ON_GPU:
            span = Span(*stretch(event), "compute")
            if call := launches.get(event.args.correlation):
                span = span._replace(name=call.name, is_call=not call.name, origin=call.origin)
            trace.spans.extend(kernel_spans(span, event.name, call.start if call else None))
    return trace


def _outermost(thread: list[tuple[Event, Origin]]) -> Iterator[tuple[Event, Origin, str, str]]:
    """Yield events with their part and name. All inside an operation or a fetch is its own.

    A call to the GPU has the name of the operation that it is in.
    """
    taken_until, operation = -1.0, ""
    for event, origin in thread:
        name = event.name
        if event.cat in _GPU_CALLS:
            yield event, origin, "launch", operation if event.ts < taken_until else ""
        elif _HOST_COLLECTIVE.match(name):  # it may go on after the operation that began it
            yield event, origin, "communication", ""
        elif _COLLECTIVE_CALL.match(name):
            yield event, origin, "communication", name
        elif event.ts < taken_until:
            continue
        elif name.startswith((_LOADER, INPUT_MARK)):
            taken_until, operation = event.end, ""
            loader = "DataLoader" if _LOADER in name else name[len(INPUT_MARK) + 1 :]
            yield event, origin, "input", loader
        elif _COMPILED.match(name):
            yield event, origin, "compute", "torch.compile"
        elif event.cat == "cpu_op" and _OPERATION.match(name):
            taken_until, operation = event.end, name.removeprefix("aten::")
            yield event, origin, "compute", operation
        elif event.cat == "cpu_op" and name.startswith("autograd::"):
            yield event, origin, "other", ""
