"""One loop, from its first step through its warm-up to the end of its window."""

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from expt.hook._expt_hook.protocol import Stages
from expt.rehearsal.settings import WindowSettings
from expt.rehearsal.steps import ScriptStep
from expt.rehearsal.warmup import Warmup, paces_differ

_DRIFT = 0.15
"""A window whose halves differ by more than this starts again. Machines drift by less."""
_MOST_ONE_OFFS = 2
_LOSING_STEPS, _LOSING_SECONDS = 3, 2.0
_SHORT_EPOCH_WINDOWS = 3
_MOST_STEPS_KEPT = 50_000


@dataclass(frozen=True)
class Window:
    steps: list[ScriptStep]
    """Those that count."""
    left_out: list[tuple[str, ScriptStep]]
    """One-off steps, each with its kind of aside."""
    start: float
    obstacle: str | None
    """Why its pace may not be the steady one."""
    misses_shuffle: bool = False
    """Whether it is only a part of an epoch that begins by filling a large shuffle buffer."""

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def count(self) -> int:
        return sum(step.count for step in self.steps)


def _is_inner(step: ScriptStep) -> bool:
    """Whether it is an ordinary step, with no retrace and no work between epochs."""
    return not (step.opens_epoch or step.traced)


class LoopHistory:
    def __init__(self, settings: WindowSettings, start: float, calls_before: int) -> None:
        self._settings = settings
        self.warmup = Warmup(settings, start, calls_before)
        self.last_end = start
        self.window: Window | None = None
        """Set when it is complete."""
        self.was_given_up = False
        self.window_start: float | None = None
        self._obstacle: str | None = None
        self._timed: list[ScriptStep] = []
        self._timed_seconds = 0.0
        self._inner_seconds, self._inner_steps = 0.0, 0
        self._due_seconds = settings.seconds
        self._has_whole_epochs = False
        self._recent: deque[ScriptStep] = deque(maxlen=_MOST_STEPS_KEPT)
        self.stages = Stages()
        self._steps_in_epoch = calls_before
        self._epoch_length: int | None = None

    @property
    def is_warm(self) -> bool:
        return self.warmup.end is not None

    @property
    def last_step_seconds(self) -> float:
        return self._recent[-1].seconds if self._recent else 0.0

    @property
    def period(self) -> int:
        """The steps after which the input comes round: workers that are behind deliver together."""
        return max(self.stages.workers, 1)

    def add(self, step: ScriptStep, opened: float | None) -> None:
        """`opened` is when the window was asked for. It starts at a step's end after that."""
        self.last_end = step.end
        self._recent.append(step)
        if self.window:
            return
        self.stages = step.new_input or self.stages
        if step.opens_epoch:
            self._epoch_length, self._steps_in_epoch = self._steps_in_epoch, 0
        self._steps_in_epoch += 1
        self.warmup.add(step)
        if self.window_start is not None:
            self._time(step, self.window_start)
        elif self.is_warm and step.synced and opened is not None and step.end >= opened:
            self._start_window(step.end)
        elif steps := self._losing_steps():
            self.warmup.end, start = step.end, steps[0].end - steps[0].seconds
            self.window = self._make_window(steps, start, "it was below workload.give_up_below")
            self.was_given_up = True

    def _losing_steps(self) -> list[ScriptStep]:
        """The warm-up's last steps, if each is too slow and they are long enough to matter."""
        floor = self._settings.give_up_below
        if not floor or self.is_warm:
            return []
        steps = [*itertools.islice(reversed(self.warmup.undisturbed), _LOSING_STEPS)][::-1]
        is_slow = all(
            x.synced and (x.fetched or x.given or x.count) < floor * x.seconds for x in steps
        )
        is_long = len(steps) == _LOSING_STEPS and sum(x.seconds for x in steps) >= _LOSING_SECONDS
        return steps if is_slow and is_long else []

    def unfinished_window(self) -> Window:
        """The best steps of a loop that ended too soon: since it settled, or else its last half."""
        settled_at, obstacle = self.warmup.end, self.warmup.obstacle
        steps = [step for step in self._recent if settled_at and step.end > settled_at]
        later_half = list(self.warmup.undisturbed or self._recent)
        later_half = later_half[len(later_half) // 2 :]
        if obstacle is None:
            steps = [step for step in self._recent if step.end >= later_half[0].end]
        elif len(steps) < len(later_half):
            steps = later_half
        elif self.window_start is not None:
            obstacle = self._obstacle
        synced = [at for at, step in enumerate(steps) if step.synced]
        if len(synced) < len(steps):
            steps = steps[synced[0] + 1 : synced[-1] + 1] if synced else []
        start = steps[0].end - steps[0].seconds if steps else self.last_end
        return self._make_window(steps, start, obstacle)

    def steps_after(self, moment: float) -> list[ScriptStep]:
        """The recent steps that ended after this moment."""
        return [*itertools.takewhile(lambda step: step.end > moment, reversed(self._recent))][::-1]

    def without_one_offs(self, steps: list[ScriptStep]) -> list[ScriptStep]:
        """Those of the steps that would count in a window."""
        return self._make_window(steps, 0.0, None).steps

    def _start_window(self, start: float) -> None:
        self.window_start, self._obstacle = start, self.warmup.obstacle
        self._timed, self._timed_seconds = [], 0.0
        self._inner_seconds, self._inner_steps = 0.0, 0
        self._due_seconds, self._has_whole_epochs = self._settings.seconds, False

    def _time(self, step: ScriptStep, start: float) -> None:
        self._timed.append(step)
        self._timed_seconds += step.seconds
        if _is_inner(step):
            self._inner_seconds += step.seconds
            self._inner_steps += 1
        if self._timed_seconds < self._due_seconds:
            return
        self._has_whole_epochs = self._has_whole_epochs or not self._needs_rest_of_epoch()
        has_whole_periods = len(self._timed) % self.period == 0 or self._epoch_length
        if not (self._has_whole_epochs and step.synced and has_whole_periods):
            return
        window = self._make_window(self._timed, start, self._obstacle)
        shortfall = self._settings.seconds - window.seconds
        if shortfall > 0 or window.count < self._settings.min_steps:
            self._due_seconds, self._has_whole_epochs = self._timed_seconds + shortfall, False
        elif not self._has_drifted(window.steps):
            self.window = window
        elif step.end - self.warmup.start < self._settings.max_warmup:
            self._start_window(step.end)
        else:
            self.window = self._make_window(self._timed, start, "its pace changed in the window")

    def _has_drifted(self, steps: list[ScriptStep]) -> bool:
        half = len(steps) // 2
        epochs = sum(step.opens_epoch for step in steps)
        half -= half % self.period
        if self._epoch_length and epochs and self._has_short_epochs(steps):
            half = epochs // 2 * self._epoch_length  # the pace may well vary within an epoch
        return 0 < half < len(steps) and paces_differ(steps[:half], steps[-half:], _DRIFT)

    def _needs_rest_of_epoch(self) -> bool:
        """A window holds whole epochs if they are short, so that it has their share of overhead."""
        if self._inner_seconds > self._settings.seconds + 2 * self._longest_short_epoch():
            return False  # their length keeps changing
        mean = self._inner_seconds / max(self._inner_steps, 1)
        if not self._is_short_epoch(mean, self._timed[-1].count):
            return False
        return self._epoch_length is None or len(self._timed) % self._epoch_length != 0

    def _has_short_epochs(self, steps: Sequence[ScriptStep]) -> bool:
        inner = [step.seconds for step in steps if _is_inner(step)]
        return not inner or self._is_short_epoch(sum(inner) / len(inner), steps[-1].count)

    def _is_short_epoch(self, step_seconds: float, batches_a_step: int) -> bool:
        """By its steps alone, since a long pause between epochs is a reason to include it."""
        length = self._epoch_length or (self.stages.epoch_length or 0) / batches_a_step
        return length > 0 and length * step_seconds <= self._longest_short_epoch()

    def _longest_short_epoch(self) -> float:
        seconds = _SHORT_EPOCH_WINDOWS * self._settings.seconds
        return max(seconds, self._settings.max_warmup) if self._has_large_shuffle() else seconds

    def _has_large_shuffle(self) -> bool:
        """If so, much of an epoch's input is read in its first step, and none in its last ones."""
        length = self.stages.length or self._epoch_length
        return length is not None and self.stages.shuffled > 0.05 * length

    def _make_window(self, steps: list[ScriptStep], start: float, obstacle: str | None) -> Window:
        """Leaves out what is rare in the real job, but would weigh much in a short window."""
        kinds: dict[float, str] = {}
        plain = [step for step in steps if not step.traced]
        if len(steps) - len(plain) <= min(_MOST_ONE_OFFS, len(plain)):
            kinds = {step.end: "retracing" for step in steps if step.traced}
        has_long_epochs = not self._has_short_epochs(steps)
        if has_long_epochs and sum(step.opens_epoch for step in plain) == 1:
            kinds |= {step.end: "epoch change" for step in plain if step.opens_epoch}
        return Window(
            steps=[step for step in steps if step.end not in kinds],
            left_out=[(kinds[step.end], step) for step in steps if step.end in kinds],
            start=start,
            obstacle=obstacle,
            misses_shuffle=has_long_epochs and self._has_large_shuffle(),
        )
