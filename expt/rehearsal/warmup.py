"""Decides when a loop has reached its steady pace."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Sequence

from expt.hook._expt_hook.protocol import Stages
from expt.rehearsal.settings import WindowSettings
from expt.rehearsal.steps import ScriptStep

_TOLERANCE = 0.05
_BLOCK_SECONDS, _BLOCK_STEPS = 0.4, 2
_CHECK_SECONDS = 0.1
_MOST_STEPS_KEPT = 50_000
_RECENT_STEPS = 12
_FETCH_SECONDS = 1e-3
_BUFFERS_TO_DRAIN = 10
"""A loop that has run this many buffers' worth without a wait has input within 10% of its pace."""
_AUTOTUNE_SECONDS = 3.0


def paces_differ(
    earlier: Sequence[ScriptStep], later: Sequence[ScriptStep], tolerance: float
) -> bool:
    """Whether the mean step differs by more than `tolerance` and by two standard errors.

    The noise is estimated from successive differences (von Neumann), which a trend hardly raises.
    """
    first, second = _step_times(earlier), _step_times(later)
    means = statistics.fmean(first), statistics.fmean(second)
    jumps = [(b - a) ** 2 for times in (first, second) for a, b in itertools.pairwise(times)]
    variance = statistics.fmean(jumps) / 2 if jumps else 0.0
    error = math.sqrt(variance * (1 / len(first) + 1 / len(second)))
    return abs(means[0] - means[1]) > max(tolerance * max(means), 2 * error)


def _step_times(steps: Sequence[ScriptStep]) -> list[float]:
    ordinary = [step for step in steps if not step.opens_epoch] or steps
    return [step.seconds / step.count for step in ordinary]


def waiting_seconds(steps: Sequence[ScriptStep]) -> float:
    """The time that went on input, beyond what a fetch from a full buffer takes."""
    return sum(max(step.waited - _FETCH_SECONDS, 0.0) for step in steps)


def _waiting_share(steps: Sequence[ScriptStep]) -> float:
    return waiting_seconds(steps) / (sum(step.seconds for step in steps) or 1.0)


class _FirstPass:
    """Follows an input pipeline until its caches are full and its prefetch buffers have drained.

    Both give a pace that is steady and wrong, so that no comparison of steps would show them.
    """

    def __init__(self, batches_before: int) -> None:
        self.stages = Stages()
        self.is_filling_cache = self.is_draining = False
        self._has_input = False
        self._batches = batches_before
        self._early: list[float] = []
        self._recent: deque[ScriptStep] = deque(maxlen=_RECENT_STEPS)

    def add(self, step: ScriptStep) -> bool:
        """Returns whether this step may be unlike those that follow."""
        was_filling = self.is_filling_cache
        if step.new_input:
            self._start_input(step.new_input)
        self._batches += step.count
        self._recent.append(step)
        if len(self._early) < _RECENT_STEPS and not step.traced:
            self._early.append(step.seconds / step.count)
        self.is_filling_cache = self.is_filling_cache and not self._is_cache_full(step)
        if self.is_draining and self._has_drained():
            self.is_draining = False
            return True
        self.is_draining &= self._batches < _BUFFERS_TO_DRAIN * self.stages.prefetched
        return was_filling

    def _start_input(self, stages: Stages) -> None:
        needed = stages.cache_length or 0
        is_second_try = self._batches < needed <= (stages.length or needed)
        if not self._has_input:
            self._has_input, self.stages = True, stages
            self.is_filling_cache, self.is_draining = stages.fills_cache, stages.prefetched > 0
        elif self.is_filling_cache and is_second_try:
            self.stages, self._batches = stages, 0  # a partly filled cache is thrown away
        else:
            # A new iterator's buffers start empty, and its caches are as full as they will get.
            self.is_filling_cache = self.is_draining = False

    def _is_cache_full(self, step: ScriptStep) -> bool:
        if self.stages.cache_length is not None:
            return self._batches > self.stages.cache_length
        return step.opens_epoch or self._slowdown() < 0.7

    def _has_drained(self) -> bool:
        """Whether the loop has slowed down to wait for input, or has waited all along."""
        if self._batches <= self.stages.prefetched + _RECENT_STEPS // 2:
            return False
        if not any(step.waited for step in self._recent):
            return self._slowdown() > 1.25  # it fetches inside its graph
        share = _waiting_share(self._recent)
        return share > 0.5 or (share > 0.2 and self._slowdown() > 1.25)

    def _slowdown(self) -> float:
        """The latest steps' median time, as a multiple of the first steps'."""
        early = statistics.median(self._early) if self._early else 0.0
        late = statistics.median(step.seconds / step.count for step in self._recent)
        return late / early if early else 1.0


class Warmup:
    def __init__(self, settings: WindowSettings, start: float, calls_before: int) -> None:
        self._settings, self.start = settings, start
        self._first_pass = _FirstPass(calls_before)
        self.undisturbed: deque[ScriptStep] = deque(maxlen=_MOST_STEPS_KEPT)
        """The steps since the last retrace, or since the input pipeline's first pass."""
        self.end: float | None = None
        self.obstacle: str | None = "it had run too few steps"
        """Why the pace cannot be called steady yet. None once it has settled."""
        self._next_check = start

    def add(self, step: ScriptStep) -> None:
        is_disturbed = self._first_pass.add(step)
        if self.obstacle is None:
            return
        if is_disturbed or step.traced:
            self.undisturbed.clear()
        else:
            self.undisturbed.append(step)
        age = step.end - self.start
        if step.end >= self._next_check:
            # A check reads every step so far, so a loop that never settles gets ever fewer.
            self._next_check = step.end + max(_CHECK_SECONDS, age / 20)
            self.obstacle = self._find_obstacle(step, age)
        bound = max(self._settings.max_warmup, self._settings.warmup)
        if self.end is None and (self.obstacle is None or age >= bound):
            self.end = step.end

    def _find_obstacle(self, step: ScriptStep, age: float) -> str | None:
        first_pass = self._first_pass
        if first_pass.is_filling_cache:
            return "its first pass over the data was still filling a cache"
        if first_pass.is_draining:
            return "it may still have been living on a full prefetch buffer"
        if step.traced:
            return "it was still retracing"
        steps = list(self.undisturbed)
        block = max(_BLOCK_SECONDS, sum(step.seconds for step in steps) / 3)
        later = _last_block(steps, block)
        earlier = _last_block(steps[: -len(later)], block) if later else []
        if not earlier:
            return "it had run too few steps since it last retraced or changed its input"
        if paces_differ(earlier, later, _TOLERANCE):
            return "its steps were still getting faster or slower"
        is_tuning = first_pass.stages.autotuned and age < _AUTOTUNE_SECONDS
        if is_tuning and _waiting_share(later) > 0.1:
            return "tf.data was still tuning its pipeline"
        return "its warm-up was not over" if age < self._settings.warmup else None


def _last_block(steps: list[ScriptStep], seconds: float) -> list[ScriptStep]:
    """The fewest last steps that take this long. Empty if there are not enough."""
    totals = itertools.accumulate(step.seconds for step in reversed(steps))
    for count, total in enumerate(totals, 1):
        if total >= seconds and count >= _BLOCK_STEPS:
            return steps[-count:]
    return []
