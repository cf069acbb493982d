"""Profiling a rank after its timed window, and storing where its steps went."""

import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from expt.errors import LaunchError
from expt.execution.rank.timing import Timer, Window
from expt.frameworks.base import Framework
from expt.rehearsal.tracing import Sampler, TracedSteps
from expt.store import profiles
from expt.store.profiles import RankProfile

_FEWEST_STEPS = 3


def trace_steps(
    timer: Timer, windows: list[Window], framework: Framework, folder: Path, has_peers: bool
) -> TracedSteps:
    """Run one more window under the profiler. `windows` are those that were just timed."""
    step = replace(timer.step, clock=None, steps=None)
    measure = replace(timer.measure, min_steps=max(timer.measure.min_steps, _FEWEST_STEPS) + 1)
    ends: list[tuple[float, float]] = []

    def run() -> Any:
        result = step.run()
        ends.append((time.monotonic(), step.tally.get("communication", 0.0)))
        return result

    traced = Timer(replace(step, run=run), measure, timer.channel, timer.mpi)
    timed_step_ms, over = 1e3 * _pace(windows), list[int]()
    if timer.step.clock:  # those windows do not hold wall time
        plain = Timer(step, measure, timer.channel, timer.mpi)
        windows = plain.time(plain.barrier(_pace(windows)), lambda: None, has_peers)
    is_over = threading.Event()
    sampler = Sampler(is_over.is_set, lambda: None)
    try:
        framework.start_trace(folder)
        error = None
    except LaunchError as refusal:
        error = str(refusal)  # the steps are still taken, as the other ranks may wait for them
    sampler.thread.start()
    traced.time(traced.barrier(_pace(windows)), lambda: over.append(len(ends)), has_peers)
    is_over.set()
    sampler.thread.join()
    if error:
        return TracedSteps(error=error)
    framework.stop_trace()
    # The first steps hold the profiler's start.
    (start, before), (end, after) = ends[step.callers - 1], ends[over[0] - 1]
    return TracedSteps(
        stretches=[(start, end)],
        count=over[0] - step.callers,
        unprofiled_step_ms=1e3 * _pace(windows),
        timed_step_ms=timed_step_ms,
        samples=sampler.samples if step.callers == 1 else [],
        communication_seconds=after - before,
        growth=sampler.growth,
    )


def _pace(windows: list[Window]) -> float:
    """The seconds from the end of one step to that of the next, over all callers."""
    return 1 / sum(len(window.durations) / window.seconds for window in windows)


def store_profile(steps: TracedSteps, framework: Framework, folder: Path) -> None:
    """Read the trace in `folder`, and store its summary. Each rank does, so that it scales."""
    from expt.analysis.profile import step_split

    try:
        profile = RankProfile(error=steps.error)
        if not steps.error:
            profile = step_split.split(framework.read_trace(folder), steps)
    except LaunchError as error:
        profile = RankProfile(error=str(error))
    profiles.write(folder, profile)
