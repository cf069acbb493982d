"""The speed of training, from Keras's progress bars.

Keras redraws a bar every 50 ms with the mean step so far. It draws it a last time after validation
and the epoch's callbacks, whose time is then spread over the training steps. So where that last
figure holds such time, the redraw before it counts.
"""

import re
from dataclasses import dataclass, field

from expt.errors import LaunchError
from expt.notes import Note
from expt.workloads.command.averages import SECONDS, Average, Rate, RunningRate

_EPOCH = re.compile(r"Epoch \d+/\d+\s*$")
_DRAW = re.compile(
    r"(?<![\d/])(?P<done>\d{1,12})/(?P<steps>\d{1,12}|Unknown)"
    r"(?P<bar> +(?:\u2501+|\[[=>.]+\]))?(?: -)? "
    r"(?:ETA: )?(?P<clock>\d{1,9}s|[\d:]{4,12})"
    r"(?:(?: - \d+\w+/epoch)?(?: -)? (?P<time>\d{1,9})(?P<unit>s|ms|us)/step)?"
)
# tf_keras, at verbose=2, puts the step time after the metrics.
_LATE_TIME = re.compile(r" (?P<time>\d{1,9})(?P<unit>s|ms|us)/step")
_REDRAW_SECONDS = 0.05
_SHORTEST_USEFUL_ETA = 5

_HOLDS_VALIDATION = Note.warning(
    "validation_counted",
    "Keras's output does not tell validation from training here, so the figure holds "
    "both and reads too slow. Use verbose=1 and longer epochs, or workload=script.",
)
_GUESSED = Note.doubt(
    "guessed_training",
    "Keras names no epochs when there is one, so its output does not tell fit from evaluate. "
    "The longest bars were taken for training; workload=script can tell.",
)
_NO_TRAINING = Note.doubt(
    "no_training", "Keras printed no training bar, so this is the speed of predict."
)


@dataclass(frozen=True)
class _StepTime:
    seconds: float
    error: float
    steps: int
    """How many steps it is the mean of."""


@dataclass
class _Bar:
    steps: int | None
    in_epoch: bool
    done: int = 0
    has_metrics: bool = False
    has_validation: bool = False
    redraw: _StepTime | None = None
    """The latest draw before the last, from the second step on."""
    final: _StepTime | None = None
    full_draws: int = 0
    is_closed: bool = False
    """Whether the next full draw must be another bar's."""

    def step_time(self) -> tuple[_StepTime | None, bool]:
        """The time of a training step, and whether it holds validation."""
        redraw, final = self.redraw, self.final
        if redraw and final and not self.has_validation:
            excess = final.seconds - redraw.seconds
            is_inflated = excess > 1.001 * (final.error + redraw.error)
            is_inflated &= (
                excess * final.steps > _REDRAW_SECONDS and 2 * redraw.steps >= final.steps
            )
            return (redraw if is_inflated else final), False
        return redraw or final, self.has_validation and not redraw


@dataclass
class _Series:
    """Bars of one kind, less the first `skip`."""

    skip: int
    running: RunningRate
    seen: int = 0
    notes: dict[Note, None] = field(default_factory=dict)

    def add(self, bar: _Bar) -> None:
        step, holds_validation = bar.step_time()
        if step is None:
            return
        self.seen += 1
        if self.seen > self.skip:
            self.running.add_time(step.seconds, step.error, step.steps)
            if holds_validation:
                self.notes[_HOLDS_VALIDATION] = None


class KerasReader:
    def __init__(self, skip: int, average: Average) -> None:
        self._skip, self._average = skip, average
        self._epochs, self._predictions = self._series(), self._series()
        self._unnamed: list[_Bar] = []
        """Bars with metrics outside any named epoch: a one-epoch fit's, or evaluate's."""
        self._bar: _Bar | None = None
        self._bare_epoch: _Bar | None = None
        """An epoch's first bar, with no metrics. It may be that of a callback's predict."""
        self._awaits_epoch_bar = self._names_epochs = False

    @property
    def has_begun(self) -> bool:
        bar = self._bar
        if bar is None or not bar.step_time()[0]:
            return False
        if self._names_epochs:
            return self._epochs.seen + bar.in_epoch > self._skip
        return (len(self._unnamed) if bar.has_metrics else self._predictions.seen) >= self._skip

    def feed(self, line: str) -> None:
        if _EPOCH.search(line):
            self._close_epoch()
            self._awaits_epoch_bar = self._names_epochs = True
        elif "/" in line and (draw := _DRAW.search(line)) and _is_keras_bar(draw):
            self._read_draw(draw, line)
        elif self._bar and self._bar.full_draws == 1 and line.strip():
            # A callback's message ends the line of a bar that is still to be drawn a last time.
            self._bar.is_closed = False

    def rate(self) -> Rate | None:
        self._close_epoch()
        series = self._epochs if self._epochs.seen else self._unnamed_training()
        if not series.seen and self._predictions.seen:
            series = self._predictions
            series.notes[_NO_TRAINING] = None
        if not series.seen:
            return None
        if not series.running:
            raise LaunchError(f"workload.skip={self._skip} drops all {series.seen} bars; lower it")
        return series.running.rate(tuple(series.notes))

    def _series(self) -> _Series:
        return _Series(self._skip, RunningRate(self._average))

    def _read_draw(self, draw: re.Match[str], line: str) -> None:
        done, steps = int(draw["done"]), None if draw["steps"] == "Unknown" else int(draw["steps"])
        bar, is_full = self._bar, done == steps
        is_compact = not draw["bar"] and steps is not None  # verbose=2 draws each bar once
        if (
            bar is None
            or bar.is_closed
            or is_compact
            or done < bar.done
            or bar.steps not in (None, steps)
        ):
            self._close_bar()
            bar = self._bar = _Bar(steps, self._awaits_epoch_bar)
        bar.steps, bar.done = steps, done
        bar.has_metrics |= bool(re.search(r" - [\w/.-]+: ", line[draw.end() :]))
        bar.has_validation |= " - val_" in line
        # Tracing is part of the first bar's total, and of no step time.
        is_first = not (self._epochs.seen or self._unnamed or self._predictions.seen)
        step = _printed_time(draw, line, is_full and not is_first)
        if not is_full:
            bar.redraw = (step if done > 1 else None) or _from_eta(draw, steps) or bar.redraw
        elif step:
            if bar.final and done > 1:
                bar.redraw = bar.final
            bar.final, bar.full_draws = step, bar.full_draws + 1
            bar.is_closed = bar.full_draws > 1 or not line.endswith("\r")

    def _close_bar(self) -> None:
        bar, self._bar = self._bar, None
        if bar is None:
            return
        if bar.in_epoch and bar.has_metrics:
            self._epochs.add(bar)
            self._awaits_epoch_bar, self._bare_epoch = False, None
        elif bar.in_epoch:
            self._bare_epoch = self._bare_epoch or bar
        elif not bar.has_metrics:
            self._predictions.add(bar)
        elif not self._names_epochs and bar.step_time()[0]:
            self._unnamed.append(bar)

    def _close_epoch(self) -> None:
        self._close_bar()
        if self._bare_epoch:
            self._epochs.add(self._bare_epoch)
        self._bare_epoch = None

    def _unnamed_training(self) -> _Series:
        series = self._series()
        bars = [bar for bar in self._unnamed if bar.has_validation]
        if not bars and self._unnamed:
            longest = max(self._unnamed, key=_length)
            bars = [
                bar
                for bar in self._unnamed
                if bar.steps == longest.steps and _length(bar) > 0.6 * _length(longest)
            ]
            if len(self._unnamed) > 1:
                series.notes[_GUESSED] = None
        for bar in bars:
            series.add(bar)
        return series


def _is_keras_bar(draw: re.Match[str]) -> bool:
    has_time = draw["time"] or _LATE_TIME.search(draw.string)
    return bool(int(draw["done"]) and (draw["bar"] or has_time))


def _length(bar: _Bar) -> float:
    step = bar.step_time()[0]
    return step.seconds * bar.done if step else 0.0


def _printed_time(draw: re.Match[str], line: str, total_is_clean: bool) -> _StepTime | None:
    printed = draw if draw["time"] else _LATE_TIME.search(line)
    if not printed or not int(printed["time"]):
        return None
    steps, unit = int(draw["done"]), SECONDS[printed["unit"]]
    seconds, error = int(printed["time"]) * unit, unit / 2
    if draw["done"] == draw["steps"] and draw["clock"].endswith("s") and 1 / steps < unit:
        # The total, in whole seconds, keeps more digits. It refines a time that it agrees with.
        from_total = int(draw["clock"][:-1]) / steps
        if from_total and abs(from_total - seconds) <= error:
            error = 0.5 / steps if total_is_clean else from_total - (seconds - error) + 0.5 / steps
            seconds = from_total
    return _StepTime(seconds, error, steps)


def _from_eta(draw: re.Match[str], steps: int | None) -> _StepTime | None:
    """tf_keras's redraws give only the time left, cut to whole seconds."""
    done, left = int(draw["done"]), 0
    for part in draw["clock"].removesuffix("s").split(":"):
        left = 60 * left + int(part or 0)
    if steps is None or not 1 < done <= steps / 2 or left < _SHORTEST_USEFUL_ETA:
        return None
    return _StepTime((left + 0.5) / (steps - done), 0.5 / (steps - done), done)
