"""Splitting the wall time of a rank's steps, from its trace.

Spans nest and threads overlap, so their lengths add up to several times the step. Instead each
instant is given to one part, the first in `_PRIORITY` that has a span then, and to Python if none
has. So input and communication count only while nothing is being computed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from expt.hook._expt_hook.core.sampling import Sample
from expt.rehearsal.tracing import TracedSteps
from expt.store.profiles import PARTS, Operation, RankProfile
from expt.trace import Span, StageSpan, Trace

Floats = NDArray[np.float64]
Stretch = tuple[float, float]

_PRIORITY = ("compute", "communication", "input", "wrapper", "other")
_MOST_LINES = 20
_PAGES_A_SECOND = 10_000


def split(trace: Trace, steps: TracedSteps) -> RankProfile:
    """Return where the mean step went."""
    first, last, to_ms = steps.stretches[0][0], steps.stretches[-1][1], 1e3 / steps.count
    spans = [span for span in trace.spans if span.end > first and span.start < last]
    stretches = [(span.start, span.end) for span in spans] + steps.stretches
    edges = np.unique([*np.ravel(stretches), *(sample[0] for sample in steps.samples)])
    in_steps = _cover(edges, steps.stretches) > 0
    free = np.diff(edges) * in_steps
    parts, operations = dict.fromkeys(PARTS, 0.0), defaultdict[str, float](float)
    for level in _PRIORITY:
        own = [span for span in spans if ("wrapper" if span.is_wrapper else span.part) == level]
        for span, seconds in zip(own, _take(edges, free, own), strict=True):
            parts[span.part] += seconds * to_ms
            if span.part == "compute":
                operations[span.name] += seconds * to_ms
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
    profile = RankProfile(
        parts=parts,
        operations=tuple(Operation(x, ms, calls[x] / steps.count) for x, ms in operations.items()),
        stages=stages | loaders,
        lines={} if counted else lines,
        unprofiled_step_ms=steps.unprofiled_step_ms,
        timed_step_ms=steps.timed_step_ms or steps.unprofiled_step_ms,
    )
    return _without_fresh_pages(profile) if steps.growth >= _PAGES_A_SECOND else profile


def _without_fresh_pages(profile: RankProfile) -> RankProfile:
    """Return the profile with the profiler's cost taken out of its operations.

    The trace's many small records lodge between freed tensors, so that glibc cannot use those
    again. Operations then write to fresh pages, which can make a step several times as long. Some
    of the cost may lie in other parts, so the operations lose half of their time at most, or the
    cost's share of the whole step if that is more.
    """
    compute, cost = profile.parts["compute"], profile.step_ms - profile.unprofiled_step_ms
    if cost <= 0 or compute <= 0:
        return profile
    ms = min(cost, compute * max(0.5, cost / profile.step_ms))
    return replace(
        profile,
        parts=profile.parts | {"compute": compute - ms},
        operations=tuple(replace(x, ms=x.ms * (1 - ms / compute)) for x in profile.operations),
        left_out_ms=ms,
    )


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
