"""The loop of a workload whose steps expt calls itself, in the rank's own process."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

from expt.config.schema import Measure
from expt.errors import LaunchError
from expt.execution.rank import timing
from expt.execution.rank.profiling import RankProfiler
from expt.execution.rank.timing import Clock, TimedSteps
from expt.rehearsal.tracing import TracedSteps
from expt.workloads.base import BuiltinStep, Summary
from expt.workloads.loop import Loop
from expt.workloads.readings import Reading, step_sample

_LEAD_IN_SECONDS = 0.003
_LONGEST_LEAD_IN_STEP = 0.0125
_SHORTEST_STEP = 1e-7
_FEWEST_TRACED_STEPS = 3


def lead_in_steps(step_seconds: float) -> int:
    """Return how many untimed steps begin a turn, as other launches have emptied the caches.

    Beside a long step, filling them is nothing.
    """
    return math.ceil(_LEAD_IN_SECONDS / step_seconds) * (step_seconds <= _LONGEST_LEAD_IN_STEP)


@dataclass
class StepLoop(Loop):
    step: BuiltinStep
    measure: Measure
    has_peers: bool = False
    world: Any = None
    """The MPI communicator of ranks that communicate, and so must take the same number of steps."""
    profiler: RankProfiler | None = None
    now: Clock = time.perf_counter

    def __post_init__(self) -> None:
        self.timed = [TimedSteps() for _ in range(self.step.callers)]
        """Each caller's part of the window so far."""
        self.cores_wanted = 0.0
        """What the warm-up's steps used or queued for, without the first if there were others."""
        self._tally = defaultdict[str, float](float)
        self._seconds_spent, self._is_working = 0.0, False
        self._callers: list[Future[None]] = []
        self._stop_callers = threading.Event()
        self._traced = TracedSteps()

    @property
    def window_size(self) -> tuple[int, float]:
        """The steps and the seconds that the window must both reach."""
        steps, seconds = self.measure.min_steps, self.measure.seconds
        if self.step.steps or self.world:
            return self.step.steps or max(steps, math.ceil(seconds / self.step_seconds)), 0
        return steps, seconds

    def warm_up(self) -> bool:
        """Run untimed steps. The first also traces and compiles."""
        seconds = self.measure.warmup
        pace, self.cores_wanted = timing.with_cores_wanted(self._untimed)
        if self.world:
            # Without a second step, a short window would be sized by the time spent compiling.
            if seconds or self._slowest(pace) < 10 * self.measure.seconds:
                pace = self._untimed()
            if more := int(seconds / self._slowest(pace)):
                pace = self._untimed(more)
        elif seconds:
            pace, self.cores_wanted = timing.with_cores_wanted(
                lambda: timing.settle(self.step.run, seconds, self.now)
            )
        if self.step.begin:
            self.step.begin()
        self.step_seconds, self._is_working = max(pace, _SHORTEST_STEP), bool(self.world)
        return True

    def run(self, share: float) -> bool:
        """Time steps up to this share of the window, less what earlier turns overran."""
        steps, seconds = self.window_size
        done = min(len(caller.durations) for caller in self.timed)
        due_steps = math.ceil(share * steps - 1e-9) - done
        due_seconds = share * seconds - self._seconds_spent
        self._is_working = True
        if due_steps > 0 or due_seconds > 0 or (self.has_peers and not self.world):
            for caller in self.timed:
                caller.result = None  # as in a plain loop, it is freed before the next is made
            is_turn = (done or share < 1) and not self.step.steps
            if is_turn and (lead_in := lead_in_steps(self.step_seconds)):
                self._untimed(lead_in)
            self._time(max(due_steps, 1), due_seconds)
        return True

    def trace(self) -> bool:
        assert self.profiler
        step, timed_pace = replace(self.step, clock=None, steps=None), timing.pace(self.timed)
        self.pause()
        # A step with a clock of its own has not yet been timed by the wall clock.
        pace = (
            timing.pace(self._another_window(step, timed_pace)) if self.step.clock else timed_pace
        )
        ends: list[tuple[float, float]] = []
        end_step = self.profiler.end_step

        def run() -> Any:
            result = step.run()
            end_step()
            ends.append((time.monotonic(), step.tally.get("communication", 0.0)))
            return result

        with self.profiler.recording() as sampler:
            traced = self._another_window(replace(step, run=run), pace)
        count = sum(len(caller.durations) for caller in traced)
        # The first steps hold the profiler's start.
        (start, before), (end, after) = ends[step.callers - 1], ends[count - 1]
        self._traced = TracedSteps(
            stretches=[(start, end)],
            count=count - step.callers,
            unprofiled_step_ms=1e3 * pace,
            timed_step_ms=1e3 * timed_pace,
            samples=sampler.samples if step.callers == 1 else [],
            communication_seconds=after - before,
            growth=sampler.growth,
            error=self.profiler.error,
        )
        self._is_working = True
        return True

    def pause(self) -> bool:
        self._is_working = False
        self._stop_callers.set()
        while self._callers:
            self._callers.pop().result()
        return True

    def idle(self, wait_for_news: Callable[[float | None], bool]) -> None:
        """Spend a moment of a wait for other ranks. `wait_for_news` takes a limit in ms."""
        if not (self._is_working and self.has_peers) or (self._callers and not self.world):
            wait_for_news(None)
        elif not self.world:
            self.step.run()  # the other ranks are to be timed beside this one's load
        elif not wait_for_news(1):
            # A send that has returned may still lie in this rank's buffer, which only a call of
            # MPI empties. Without one, its receiver would never reach the barrier.
            self.world.Iprobe()

    def finish(self) -> Reading:
        """Raises LaunchError if a step's result or figures are wrong."""
        step, tally = self.step, dict(self._tally)
        for caller in self.timed:
            verdict = step.check(caller.result) if step.check else None
            if verdict is not None and not verdict:
                raise LaunchError("the step's result failed its check")
        step_ms = [1e3 * duration for caller in self.timed for duration in caller.durations]
        steps, seconds = len(step_ms), max(caller.seconds for caller in self.timed)
        summary = step.summarize(tally, steps) if step.summarize else Summary()
        if not all(map(math.isfinite, summary.metrics.values())):
            raise LaunchError(f"the workload's figures are not all finite: {summary.metrics}")
        parts = [name for name in ("compute", "communication") if name in tally]
        rate = (
            tally["items"] / seconds if "items" in tally else step.items / timing.pace(self.timed)
        )
        return Reading(
            throughput=float(rate),
            unit=step.unit,
            metrics={f"{name}_ms": 1e3 * tally[name] / steps for name in parts} | summary.metrics,
            notes=summary.notes,
            steps=steps,
            step_ms=step_sample(step_ms),
            seconds=seconds,
            flops_per_item=float(step.flops / step.items) if step.flops and step.items else 0.0,
            bytes_per_item=float(step.traffic / step.items) if step.traffic and step.items else 0.0,
            tables=summary.tables,
        )

    def traced_steps(self) -> TracedSteps:
        return self._traced

    def _slowest(self, pace: float) -> float:
        """Return the slowest pace of the ranks in lockstep, once all have given theirs."""
        return max([*(self.world.allgather(pace) if self.world else [pace]), _SHORTEST_STEP])

    def _untimed(self, steps: int = 1) -> float:
        """Take steps outside the window, and return their mean length."""
        return timing.repeat(self.step.run, steps, 0, self.now).seconds / steps

    def _time(self, steps: int, seconds: float) -> None:
        step, before, start = self.step, dict(self.step.tally), self.now()
        if step.callers > 1:
            parts = self._time_callers(steps, seconds)
        else:
            parts = [timing.repeat(step.run, steps, seconds, self.now, step.clock)]
        self._seconds_spent += self.now() - start if step.clock else min(x.seconds for x in parts)
        for name, total in dict(step.tally).items():
            self._tally[name] += total - before.get(name, 0.0)
        for caller, part in zip(self.timed, parts, strict=True):
            caller.extend(part)

    def _time_callers(self, steps: int, seconds: float) -> list[TimedSteps]:
        """Return each thread's timed steps. The threads work on until `pause`."""
        parts: list[TimedSteps] = []
        count, together = self.step.callers, threading.Barrier(self.step.callers)

        def call() -> None:
            together.wait()
            parts.append(timing.repeat(self.step.run, steps, seconds, self.now))
            while not self._stop_callers.is_set():
                self.step.run()

        self._stop_callers.clear()
        pool = ThreadPoolExecutor(count)
        self._callers = [pool.submit(call) for _ in range(count)]
        pool.shutdown(wait=False)
        while len(parts) < count:
            if wait(self._callers, 0.02, FIRST_EXCEPTION).done:
                self.pause()  # which raises the caller's error
        return parts

    def _another_window(self, step: BuiltinStep, pace: float) -> list[TimedSteps]:
        fewest = max(self.measure.min_steps, _FEWEST_TRACED_STEPS) + 1
        loop = replace(self, step=step, measure=replace(self.measure, min_steps=fewest))
        loop.step_seconds = self._slowest(pace)
        loop.run(1.0)
        loop.pause()
        self._slowest(pace)  # a peer's last step may still wait for a send of this rank's
        return loop.timed
