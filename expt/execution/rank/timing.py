"""Warming up, waiting for the other ranks, and timing the window."""

import contextlib
import math
import resource
import statistics
import threading
import time
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from expt.config.schema import Measure
from expt.execution.messages import Channel, Go, Message, Ready, Timed
from expt.hardware.sysfs import text_of
from expt.workloads.base import BuiltinStep

_CALM_STEPS = 2
_MOST_SETTLING_SECONDS = 1.0
_IDLE_WAITS = 21
_NOTABLE_WAIT_SHARE = 0.05


@dataclass
class Window:
    """One caller's timed steps."""

    durations: "array[float]"
    seconds: float
    result: Any

    def extend(self, later: "Window") -> None:
        """Take over the steps and the result of a later turn."""
        self.durations.extend(later.durations)
        self.seconds += later.seconds
        self.result, later.result = later.result, None


def repeat(
    call: Callable[[], Any], steps: int, seconds: float, clock: Callable[[], float] | None = None
) -> Window:
    """Call until both `steps` and `seconds` are reached. `clock` replaces the reported time."""
    durations, now, result = array("d"), time.perf_counter, None
    read = clock or now
    deadline = now() + seconds
    first = last = read()
    while len(durations) < steps or (now() if clock else last) < deadline:
        result = None  # as in a plain loop, the last result is freed before the next is made
        result = call()
        previous, last = last, read()
        durations.append(last - previous)
    return Window(durations, last - first, result)


def settle(call: Callable[[], Any], seconds: float) -> float:
    """Call for `seconds`, and on while memory grows: a step that touches fresh pages can take
    several times as long as those that follow. Returns a typical call's length."""
    start, peak, calm, paces = time.perf_counter(), _peak_mib(), 0, []
    while True:
        paces.append(repeat(call, 1, 0).seconds)
        before = peak
        peak, extra = _peak_mib(), time.perf_counter() - start - seconds
        calm = calm + 1 if peak - before < 1 else 0
        if extra >= (0 if calm >= _CALM_STEPS else _MOST_SETTLING_SECONDS):
            return statistics.median_low(paces)


def wait_notes(synchronize: Callable[[], None], windows: list[Window]) -> tuple[str, ...]:
    """A note if the wait for the GPU, timed while it is idle, is a notable share of a step."""
    wait_seconds = statistics.median(repeat(synchronize, _IDLE_WAITS, 0).durations)
    step_seconds = statistics.median(windows[0].durations)
    if wait_seconds <= _NOTABLE_WAIT_SHARE * step_seconds:
        return ()
    return (
        f"Each step ends with a wait for the GPU, which alone takes over {_NOTABLE_WAIT_SHARE:.0%} "
        "of it. A loop that does not wait is faster. To measure that, do more work in a step.",
    )


def _cpu_seconds_wanted() -> float:
    """The process's CPU time, and the time for which this thread has queued for a CPU."""
    queued = text_of(Path("/proc/thread-self/schedstat")).split()[1:2]
    return time.process_time() + sum(map(int, queued)) / 1e9


def _peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


class Timer:
    """Takes one rank's step through the warm-up, the barriers and the timed window."""

    def __init__(self, step: BuiltinStep, measure: Measure, channel: Channel, mpi: Any) -> None:
        """Ranks with an `mpi` communicate, so they must all take the same number of steps."""
        self.step, self.measure, self.channel = step, measure, channel
        self.mpi, self.lockstep = mpi, mpi is not None
        self.cores_wanted = 0.0
        """What the warm-up's steps used or queued for, without the first if there were others."""

    def warm_up(self) -> float:
        """Run untimed steps, and return the length of one. The first also traces and compiles."""
        with self._reading_cores():
            pace = repeat(self.step.run, 1, 0).seconds
        if not self.lockstep:
            if not self.measure.warmup:
                return pace
            with self._reading_cores():
                return settle(self.step.run, self.measure.warmup)
        # Without a second step, a short window would be sized by the time spent compiling.
        if self.measure.warmup or self.barrier(pace) < 10 * self.measure.seconds:
            pace = repeat(self.step.run, 1, 0).seconds
        if more := int(self.measure.warmup / self.barrier(pace)):
            pace = repeat(self.step.run, more, 0).seconds / more
        return pace

    @contextlib.contextmanager
    def _reading_cores(self) -> Iterator[None]:
        start, used = time.perf_counter(), _cpu_seconds_wanted()
        yield
        self.cores_wanted = (_cpu_seconds_wanted() - used) / (time.perf_counter() - start)

    def barrier(self, pace: float) -> float:
        """Wait for all ranks. Returns the slowest rank's pace."""
        self.channel.send(Ready(pace))
        answer = self._wait()
        assert isinstance(answer, Go)
        return max(answer.slowest_step_seconds, 1e-7)

    def tally_since(self, before: dict[str, float]) -> dict[str, float]:
        return {name: now - before.get(name, 0.0) for name, now in dict(self.step.tally).items()}

    def window_size(self, pace: float) -> tuple[int, float]:
        """Return the steps and the seconds that the window must both reach."""
        steps, seconds = self.measure.min_steps, self.measure.seconds
        if self.step.steps or self.lockstep:
            return self.step.steps or max(steps, math.ceil(seconds / pace)), 0
        return steps, seconds

    def time(self, pace: float, on_end: Callable[[], None], has_peers: bool) -> list[Window]:
        """Time the window in one piece."""
        return self.stretch(*self.window_size(pace), on_end, has_peers)

    def stretch(
        self, steps: int, seconds: float, on_end: Callable[[], None], has_peers: bool
    ) -> list[Window]:
        """Time some steps, then work on, untimed, until every rank has timed its own."""
        if self.step.callers > 1:
            return self._time_callers(steps, seconds, on_end)
        window = repeat(self.step.run, steps, seconds, self.step.clock)
        on_end()
        self.channel.send(Timed())
        while has_peers and not self.lockstep and not self.channel.is_readable():
            self.step.run()
        self._wait()
        return [window]

    def _wait(self) -> Message:
        # A send that has returned may still lie in this rank's buffer, which only a call of MPI
        # empties. Without one, its receiver would never reach the barrier.
        while self.lockstep and not self.channel.is_readable(milliseconds=1):
            self.mpi.COMM_WORLD.Iprobe()
        return self.channel.receive()

    def _time_callers(self, steps: int, seconds: float, on_end: Callable[[], None]) -> list[Window]:
        windows: list[Window] = []
        together, over = threading.Barrier(self.step.callers), threading.Event()

        def caller() -> None:
            together.wait()
            windows.append(repeat(self.step.run, steps, seconds))
            while not over.is_set():
                self.step.run()

        with ThreadPoolExecutor(self.step.callers) as pool:
            callers = [pool.submit(caller) for _ in range(self.step.callers)]
            try:
                while len(windows) < len(callers) and not wait(callers, 0.02, FIRST_EXCEPTION).done:
                    pass
                on_end()
                self.channel.send(Timed())
                self.channel.receive()
            finally:
                over.set()
            for finished in callers:
                finished.result()
        return windows
