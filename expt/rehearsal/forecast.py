"""From a rehearsal's timeline to the time and the pace of the whole job."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from expt.hook._expt_hook.protocol import count_same_passes
from expt.notes import Note
from expt.rehearsal.cost import Cost, total
from expt.rehearsal.replay import Replay
from expt.rehearsal.settings import JobSettings
from expt.rehearsal.timeline import Stretch, Timeline

ERROR = 0.1
"""The share by which a forecast may be off although its launches agree: see docs/benchmarks.md."""
STEPS_ALONE = Note("steps_alone", "The throughput is of the steps alone, not of the whole job.")
_UNSETTLED_ERROR, _UNTRIED_EXTRA = 0.25, 1.0
_AFTER_AN_EPOCH = ("validation", "checkpoint")


@dataclass(frozen=True)
class Forecast:
    """How long a whole job takes."""

    seconds: float | None = None
    """None if its length is unknown, or a part of it could not be reached."""
    interval: tuple[float, float] | None = None
    epoch_seconds: float | None = None
    parts: dict[str, float] = field(default_factory=dict)
    """Seconds by name: of the job, or else of an epoch."""


@dataclass(frozen=True)
class Observed:
    """What the window and the start of a launch add to its timeline."""

    start_up_seconds: float
    lead_in_seconds: float
    """From the end of the start-up to the start of the timeline."""
    first_steps: Cost
    """Those of the lead-in, at the window's pace."""
    first_wait_seconds: float
    """For the first batch."""
    epoch_steps: float | None
    period: int
    is_settled: bool
    has_ended: bool
    """Whether the program came to its own end, unhurried."""


class WholeJob:
    """The forecast of one rank's job."""

    def __init__(self, timeline: Timeline, observed: Observed, settings: JobSettings) -> None:
        self._timeline, self._observed = timeline, observed
        stretches = timeline.stretches
        replay = self._replay = Replay(stretches, timeline.recurring, observed.period)
        each = replay.iteration if replay.iteration.steps else replay.cost
        self._step = each * (1 / each.steps)
        is_epoch = replay.has_epochs and each.steps > 1
        self._epoch_steps = observed.epoch_steps or (each.steps if is_epoch else None)
        self._steps = self._declared_steps(settings) or self._steps_by_limits()
        self._unreached = dict.fromkeys(self._find_unreached())
        self._untried = [x for x, is_certain in timeline.unreached.items() if not is_certain]
        self._untried += ["work that comes only now and then"] * replay.has_rare_work
        job = self._job()
        self.has_length = job is not None
        self.cost = job or self._step
        """The whole job's, without its start-up. If that is unknown, a typical step's."""

    def forecast(self) -> Forecast:
        steps = self._epoch_steps
        has_epoch = steps and not (self.has_length and steps > (1 + ERROR) * self.cost.steps)
        epoch = self._step * steps if steps and has_epoch else None
        if self._unreached:
            return Forecast()
        if not self.has_length:
            return Forecast(None, None, epoch.seconds, dict(epoch.parts)) if epoch else Forecast()
        parts = {"start-up": self._observed.start_up_seconds, **self.cost.parts}
        seconds, error = sum(parts.values()), ERROR
        is_unsettled = self._replay.is_uneven or not self._observed.is_settled
        if is_unsettled and not self._observed.has_ended:
            error = _UNSETTLED_ERROR
        extra = _UNTRIED_EXTRA if self._untried and not self._observed.has_ended else error
        interval = seconds * (1 - error), seconds * (1 + extra)
        return Forecast(seconds, interval, epoch.seconds if epoch else None, parts)

    def notes(self) -> Iterator[Note]:
        if self._unreached:
            yield Note.doubt(
                "unreached_part",
                f"The rehearsal could not reach {' or '.join(self._unreached)}, so the job's time "
                "is not forecast, and its pace may be lower than the figure.",
            )
            return
        if self._untried and not self._observed.has_ended:
            yield Note.doubt(
                "untried_part",
                f"The figures leave out {' and '.join(self._untried)}, which the rehearsal could "
                "not bring about. The job may take longer.",
            )
        if not self.has_length:
            yield Note(
                "unknown_length",
                "The job's length cannot be seen. For its time, set workload.epochs or "
                "workload.steps.",
            )

    def _declared_steps(self, settings: JobSettings) -> float | None:
        by_epochs = settings.epochs and self._epoch_steps and settings.epochs * self._epoch_steps
        return settings.steps or by_epochs or None

    def _steps_by_limits(self) -> float | None:
        """Return the steps after which a counter ends the job, if its loops do not end it first."""
        unhurried = [stretch for stretch in self._timeline.stretches if not stretch.is_hurried]
        ends = list(_ends_of_limits(unhurried, _restarted_limits(self._timeline.stretches)))
        replay, earlier = self._replay, self._observed.first_steps.steps
        if firm := [steps for steps, is_hint in ends if not is_hint]:
            is_first = not replay.has_end or min(firm) < replay.cost.steps
            return earlier + min(firm) if is_first else None
        return earlier + max(ends)[0] if ends and not replay.has_end else None

    def _find_unreached(self) -> Iterator[str]:
        timeline = self._timeline
        if self._observed.has_ended:
            return
        yield from (part for part, is_certain in timeline.unreached.items() if is_certain)
        unchanged = self._replay.unchanged_steps
        if (
            unchanged
            and (self._steps or math.inf) > (1 + ERROR) * unchanged
            and timeline.is_complete
        ):
            yield "the end of an epoch"
        elif not timeline.has_each_part:
            yield "every part of the job"

    def _job(self) -> Cost | None:
        stretches, first = self._timeline.stretches, self._observed.first_steps
        if self._observed.has_ended:
            body = total(stretch.cost for stretch in stretches)
        elif self._steps:
            head = total(stretch.cost for stretch in stretches if not stretch.is_warm)
            body = head + self._step * max(self._steps - first.steps - head.steps, 0)
        elif self._replay.has_end:
            body = self._replay.cost + _last_epochs_end(stretches)
        else:
            return None
        if self._epoch_steps and not self._timeline.has_changed_epoch:
            restarts = max(body.steps / self._epoch_steps - 1, 0)  # of a loader, inside one loop
            body += Cost({"epoch change": restarts * self._observed.first_wait_seconds})
        once = defaultdict(float, total(Cost(stretch.once) for stretch in stretches).parts)
        if not self._observed.has_ended:
            once["compiling"] += _further_compiling(stretches, body.steps)
        once["warm-up"] += max(self._observed.lead_in_seconds - first.seconds, 0)
        return first + body + Cost(once)


def _restarted_limits(stretches: Sequence[Stretch]) -> set[str]:
    """Return the names of those whose counters were seen to start again."""
    gaps = [{x.name: abs(x.gap) for x in stretch.position.limits} for stretch in stretches]
    pairs = itertools.pairwise(gaps)
    return {name for before, now in pairs for name in before if now.get(name, 0) > before[name]}


def _ends_of_limits(
    stretches: Sequence[Stretch], ignored: set[str]
) -> Iterator[tuple[float, bool]]:
    """Yield for each limit that draws steadily nearer the step at which it is met, and whether it
    is only a hint."""
    if len(stretches) < 3:
        return
    thirds = [stretches[: count + 1] for count in (0, len(stretches) // 2, len(stretches) - 1)]
    steps = [sum(stretch.cost.steps for stretch in head) for head in thirds]
    gaps = [{x.name: x.gap for x in head[-1].position.limits} for head in thirds]
    for limit in (x for x in stretches[-1].position.limits if x.name not in ignored):
        first, middle, last = (gap.get(limit.name) for gap in gaps)
        if first is None or middle is None or last is None or steps[2] == steps[0]:
            continue
        if abs(first) > abs(middle) > abs(last) and first * last > 0:
            yield steps[2] + last * (steps[2] - steps[0]) / (first - last), limit.is_hint


def _last_epochs_end(stretches: Sequence[Stretch]) -> Cost:
    """Return the validation and the checkpoint after the job's last step, as after other epochs."""
    for earlier, later in reversed(list(itertools.pairwise(stretches))):
        places = earlier.position.places, later.position.places
        if count_same_passes(*places) == 1 < len(places[1]):
            return Cost({x: later.cost.parts.get(x, 0.0) for x in _AFTER_AN_EPOCH})
    return Cost()


def _further_compiling(stretches: Sequence[Stretch], steps: float) -> float:
    """Return the seconds that shapes yet to come will take to compile.

    If each step draws one of M shapes, n steps meet M (1 - exp(-n / M)) of them. That gives M.
    """
    met, seen = sum(x.compilations for x in stretches), sum(x.cost.steps for x in stretches)
    timed = [x.once["compiling"] / x.compilations for x in stretches if "compiling" in x.once]
    if not timed or steps <= seen:
        return 0.0

    def expected(shapes: float, draws: float) -> float:
        return -shapes * math.expm1(-draws / shapes)

    low, high = float(met), max(steps, met) * 100.0
    while high > 1.001 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if expected(middle, seen) < met else (low, middle)
    return fmean(timed) * max(expected(low, steps) - met, 0.0)
