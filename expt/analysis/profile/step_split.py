"""Splitting the wall time of a rank's steps, from its trace.

Spans nest and threads overlap, so their lengths add up to several times the step. Instead each
instant is given to one part, the first in `_PRIORITY` that has a span then, and to Python if none
has. So input and communication count only while nothing is being computed. A GPU's spans come
before the host's, which therefore count only while the GPU is idle.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from expt.analysis.profile import layers
from expt.hook._expt_hook.core.sampling import Sample
from expt.rehearsal.tracing import TracedSteps
from expt.store.profiles import GPU_PARTS, OF_OPERATIONS, PARTS, Operation, RankProfile
from expt.trace import Span, StageSpan, Trace

Floats = NDArray[np.float64]
Stretch = tuple[float, float]

_PRIORITY = (
    *((True, part) for part in ("compute", "communication", "transfer", "launch")),
    *((False, part) for part in ("compute", "cpu", "communication", "input")),
    *((False, part) for part in ("wrapper", "launch", "other")),
)
"""Whether a span is a GPU's, and its part."""
_CPU_WORK_SECONDS = 2e-4
_MOST_LINES = 20
_PAGES_A_SECOND = 10_000


def split(trace: Trace, steps: TracedSteps) -> RankProfile:
    """Return where the mean step went."""
    if later := [(a, b) for a, b in steps.stretches if (a + b) / 2 > trace.slowed_until]:
        count = round(steps.count * len(later) / len(steps.stretches))
        steps = replace(steps, stretches=later, count=count)
    first, last, to_ms = steps.stretches[0][0], steps.stretches[-1][1], 1e3 / steps.count
    spans = [span for span in trace.spans if span.end > first and span.start < last]
    if has_gpu := any(span.is_on_gpu for span in spans):
        spans = _with_launching(spans)
    stretches = [(span.start, span.end) for span in spans] + steps.stretches
    edges = np.unique([*np.ravel(stretches), *(sample[0] for sample in steps.samples)])
    in_steps = _cover(edges, steps.stretches) > 0
    free = np.diff(edges) * in_steps
    parts = dict.fromkeys((*PARTS, *GPU_PARTS) if has_gpu else PARTS, 0.0)
    taken: list[tuple[Span, float]] = []
    for level in _PRIORITY:
        own = [x for x in spans if (x.is_on_gpu, "wrapper" if x.is_wrapper else x.part) == level]
        for span, seconds in zip(own, _take(edges, free, own), strict=True):
            parts[span.part] += seconds * to_ms
            taken.append((span, seconds * to_ms))
    lines, loaders = (
        {place: seconds * to_ms for place, seconds in found.most_common(_MOST_LINES)}
        for found in _python_places(edges, free, steps.samples)
    )
    python = float(free.sum()) * to_ms - sum(loaders.values())
    counted = min(steps.communication_seconds * to_ms, python)
    parts["input"] += sum(loaders.values())
    parts["communication"] += counted
    parts["python"] = max(python - counted, 0.0)
    begins_in_step = in_steps[np.searchsorted(edges[:-1], [s.start for s in spans], "right") - 1]
    calls = Counter(s.name for s, ok in zip(spans, begins_in_step, strict=True) if ok and s.is_call)
    stages = {name: s * to_ms for name, s in _stage_seconds(trace.stages, steps.stretches).items()}
    slowed, left_out = "launch" if has_gpu else "compute", 0.0
    if has_gpu or steps.growth >= _PAGES_A_SECOND:
        left_out = _profilers_cost(parts[slowed], sum(parts.values()), steps.unprofiled_step_ms)
    kept = 1 - left_out / parts[slowed] if left_out else 1.0
    parts[slowed] -= left_out

    def total(name_of: Callable[[Span], str], of: Sequence[str]) -> dict[str, float]:
        found = defaultdict[str, float](float)
        for span, ms in taken:
            if span.part in of and (name := name_of(span)):
                found[name] += ms * kept if span.part == slowed else ms
        return dict(found)

    operations = total(lambda span: span.name, ["compute"])
    by_line = total(lambda span: span.origin.line, OF_OPERATIONS)
    if not (by_line or has_gpu):
        computing = [(span.start, span.end) for span in spans if span.part == "compute"]
        shares = _sampled_lines(edges, in_steps & (_cover(edges, computing) > 0), steps.samples)
        by_line = {line: share * parts["compute"] for line, share in shares.items()}
    return RankProfile(
        parts=parts,
        operations=tuple(Operation(x, ms, calls[x] / steps.count) for x, ms in operations.items()),
        stages=stages | loaders,
        lines={} if counted else lines,
        unprofiled_step_ms=steps.unprofiled_step_ms,
        timed_step_ms=steps.timed_step_ms or steps.unprofiled_step_ms,
        left_out_ms=left_out,
        kernels=total(lambda span: span.kernel, ["compute"]),
        phases=total(lambda span: span.origin.phase, OF_OPERATIONS),
        layers=layers.merge_repeats(total(lambda span: span.origin.layer, OF_OPERATIONS)),
        operation_lines=by_line,
    )


def _with_launching(spans: Sequence[Span]) -> list[Span]:
    """Return the spans with those of the host that only give a GPU its work as `launch`.

    A type of operation is `cpu` instead if it takes long and seldom launches a kernel.
    A named collective is only launched by the host if the GPU has collectives.
    """
    on_gpu = [span for span in spans if span.is_on_gpu]
    launched = np.sort([span.start for span in on_gpu if span.part == "launch"])
    gpu_names = {span.name for span in on_gpu}
    has_collectives = any(span.part == "communication" for span in on_gpu)
    by_name = defaultdict[str, list[Stretch]](list)
    for span in spans:
        if span.part == "compute" and span.name not in gpu_names:
            by_name[span.name].append((span.start, span.end))
    on_cpu = {
        name
        for name, stretches in by_name.items()
        if statistics.median(end - start for start, end in stretches) > _CPU_WORK_SECONDS
        and np.median(np.diff(np.searchsorted(launched, stretches))) == 0
    }

    def judged(span: Span) -> Span:
        if span.part == "compute" and span.name in on_cpu:
            return span._replace(part="cpu", is_wrapper=False)
        is_launched_collective = span.part == "communication" and span.name and has_collectives
        if span.part == "compute" or is_launched_collective:
            return span._replace(part="launch", is_wrapper=False)
        return span

    return [span if span.is_on_gpu else judged(span) for span in spans]


def _profilers_cost(part_ms: float, step_ms: float, unprofiled_ms: float) -> float:
    """Return how much of the profiler's cost to take out of the part that bears it.

    On a GPU it slows each launch, and no kernel. On a CPU the trace's many small records lodge
    between freed tensors, so that glibc cannot use those again. Operations then write to fresh
    pages, which can make a step several times as long. Some of the cost may lie in other parts, so
    this one loses half of its time at most, or the cost's share of the whole step if that is more.
    """
    cost = step_ms - unprofiled_ms
    return min(cost, part_ms * max(0.5, cost / step_ms)) if cost > 0 and unprofiled_ms else 0.0


def _cover(edges: Floats, stretches: Iterable[Stretch]) -> NDArray[np.int64]:
    """Return how many of the stretches cover each interval between two edges."""
    starts, ends = np.searchsorted(edges, np.reshape(list(stretches), (-1, 2))).T
    change = np.bincount(starts, minlength=len(edges)) - np.bincount(ends, minlength=len(edges))
    return np.cumsum(change)[:-1]


def _take(edges: Floats, free: Floats, spans: Sequence[Span]) -> list[float]:
    """Return each span's share of the `free` seconds of each interval, and zero those taken."""
    stretches = [(span.start, span.end) for span in spans]
    active = _cover(edges, stretches)
    share_so_far = np.concatenate([[0.0], np.cumsum(free / np.maximum(active, 1))])
    free[active > 0] = 0.0
    starts, ends = np.searchsorted(edges, np.reshape(stretches, (-1, 2))).T
    return [float(seconds) for seconds in share_so_far[ends] - share_so_far[starts]]


def _sampled_lines(
    edges: Floats, is_wanted: NDArray[np.bool_], samples: Sequence[Sample]
) -> dict[str, float]:
    """Return each line's share of the samples that fell in the wanted intervals."""
    at = np.searchsorted(edges, [sample[0] for sample in samples])
    found = Counter(
        place
        for (_, place, is_loader), n in zip(samples, at, strict=True)
        if n < len(is_wanted) and is_wanted[n] and not is_loader
    )
    return {place: count / found.total() for place, count in found.items()}


def _python_places(
    edges: Floats, free: Floats, samples: Sequence[Sample]
) -> tuple[Counter[str], Counter[str]]:
    """Return the seconds of Python by line, and by data loader.

    Each unbroken run of Python is shared equally between the samples that fell in it.
    """
    run_of = np.cumsum(free == 0)
    lengths = np.bincount(run_of, free)
    in_run = defaultdict[int, list[Sample]](list)
    for sample, at in zip(samples, np.searchsorted(edges, [x[0] for x in samples]), strict=True):
        if at < len(free) and free[at]:
            in_run[run_of[at]].append(sample)
    lines, loaders = defaultdict[str, float](float), defaultdict[str, float](float)
    for run, found in in_run.items():
        for _, place, is_loader in found:
            (loaders if is_loader else lines)[place] += float(lengths[run]) / len(found)
    return Counter(lines), Counter(loaders)


def _stage_seconds(stages: Sequence[StageSpan], steps: Sequence[Stretch]) -> dict[str, float]:
    """Return the seconds for which each stage was at work, less those for which its inputs were.

    That also holds for a stage whose input runs ahead on another thread.
    """
    own, inputs = (defaultdict[tuple[str, ...], list[Stretch]](list) for _ in range(2))
    for stage in stages:
        inputs[stage.path[:-1]].append((stage.start, stage.end))
        if not stage.is_buffer:
            own[stage.path].append((stage.start, stage.end))
    buffers = {stage.path for stage in stages if stage.is_buffer}

    def label(path: tuple[str, ...]) -> str:
        later = [path[n - 1] for n in range(len(path) - 1, 0, -1) if path[:n] not in buffers]
        return f"{path[-1]} (before {', '.join(later)})" if later else path[-1]

    seconds = defaultdict[str, float](float)
    for path, stretches in own.items():
        seconds[label(path)] += max(_covered(stretches, steps) - _covered(inputs[path], steps), 0.0)
    return seconds


def _covered(stretches: Sequence[Stretch], steps: Sequence[Stretch]) -> float:
    """Return the seconds of the steps that any of the stretches covers."""
    edges = np.unique([*stretches, *steps])
    return float(np.diff(edges)[(_cover(edges, stretches) > 0) & (_cover(edges, steps) > 0)].sum())
