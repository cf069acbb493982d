"""Timing calls of a step."""

import resource
import statistics
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from expt.hardware.sysfs import text_of
from expt.notes import Note

Clock = Callable[[], float]

_CALM_STEPS = 2
_MOST_SETTLING_SECONDS = 1.0
_IDLE_WAITS = 21
_NOTABLE_WAIT_SHARE = 0.05


@dataclass
class TimedSteps:
    """One caller's timed steps, and the last one's result."""

    durations: "array[float]" = field(default_factory=lambda: array("d"))
    seconds: float = 0.0
    result: Any = None

    def extend(self, later: "TimedSteps") -> None:
        """Take over the steps and the result of a later turn."""
        self.durations.extend(later.durations)
        self.seconds += later.seconds
        self.result, later.result = later.result, None


def repeat(
    call: Callable[[], Any], steps: int, seconds: float, now: Clock, clock: Clock | None = None
) -> TimedSteps:
    """Call until both `steps` and `seconds` are reached. `clock` replaces the reported time."""
    durations, result = array("d"), None
    read = clock or now
    deadline = now() + seconds
    first = last = read()
    while len(durations) < steps or (now() if clock else last) < deadline:
        result = None  # as in a plain loop, the last result is freed before the next is made
        result = call()
        previous, last = last, read()
        durations.append(last - previous)
    return TimedSteps(durations, last - first, result)


def settle(call: Callable[[], Any], seconds: float, now: Clock) -> float:
    """Call for `seconds`, and on while memory grows: a step that touches fresh pages can take
    several times as long as those that follow. Returns a typical call's length."""
    start, peak, calm, paces = now(), _peak_mib(), 0, []
    while True:
        paces.append(repeat(call, 1, 0, now).seconds)
        before = peak
        peak, extra = _peak_mib(), now() - start - seconds
        calm = calm + 1 if peak - before < 1 else 0
        if extra >= (0 if calm >= _CALM_STEPS else _MOST_SETTLING_SECONDS):
            return statistics.median_low(paces)


def pace(timed: list[TimedSteps]) -> float:
    """Return the seconds from the end of one step to that of the next, over all callers."""
    return 1 / sum(len(caller.durations) / caller.seconds for caller in timed)


def wait_notes(
    synchronize: Callable[[], None], timed: list[TimedSteps], now: Clock
) -> tuple[Note, ...]:
    """A note if the wait for the GPU, timed while it is idle, is a notable share of a step."""
    wait_seconds = statistics.median(repeat(synchronize, _IDLE_WAITS, 0, now).durations)
    step_seconds = statistics.median(timed[0].durations)
    if wait_seconds <= _NOTABLE_WAIT_SHARE * step_seconds:
        return ()
    return (
        Note(
            "gpu_wait",
            f"Each step ends with a wait for the GPU, which alone takes over "
            f"{_NOTABLE_WAIT_SHARE:.0%} of it. A loop that does not wait is faster. "
            "To measure that, do more work in a step.",
        ),
    )


def with_cores_wanted(work: Callable[[], float]) -> tuple[float, float]:
    """Return the result of `work`, and the cores that it used or queued for."""
    start, used = time.perf_counter(), _cpu_seconds_wanted()
    result = work()
    return result, (_cpu_seconds_wanted() - used) / (time.perf_counter() - start)


def _cpu_seconds_wanted() -> float:
    """The process's CPU time, and the time for which this thread has queued for a CPU."""
    queued = text_of(Path("/proc/thread-self/schedstat")).split()[1:2]
    return time.process_time() + sum(map(int, queued)) / 1e9


def _peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
