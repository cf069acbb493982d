"""The iterations that one pass of a loop was seen to run, and what they say of those left out."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from expt.rehearsal.cost import Cost, total
from expt.rehearsal.timeline import Recurring

_NEIGHBOURS = 4
_OUTLIER_FACTOR, _OUTLIER_SECONDS, _FEWEST_OUTLIERS = 10, 0.5, 3
_UNEVEN = 1.2


@dataclass(frozen=True, eq=False)
class Lap:
    """One iteration of a loop, or several that no position tells apart."""

    cost: Cost
    iterations: float
    is_warm: bool
    skipped: int
    """The iterations that were left out after it."""

    @property
    def pace(self) -> float:
        return self.cost.seconds / self.iterations


@dataclass(frozen=True)
class _Run:
    """Iterations that ran one after another."""

    each: Cost
    length: float


class Laps:
    """A pass's laps. Its first holds whatever came before the pass, so it is like no other."""

    def __init__(
        self, laps: Sequence[Lap], recurring: Sequence[Recurring], is_nested: bool, period: int
    ) -> None:
        """`period` is how many steps it takes the input to come round, as workers take turns."""
        first, *rest = laps
        for one in recurring:
            rest = _without(one, rest)
        self.extra = total(one.cost * (1 / one.period) for one in recurring)
        """What an iteration costs on average beyond an ordinary one."""
        ran = sum(lap.iterations for lap in rest)
        self.cost = total(lap.cost for lap in rest) + self.extra * (1 + ran)
        """That of all but the first lap, up to the last that ran."""
        self.has_rare_work = False
        """Whether some step took far longer than the rest, too seldom to tell how often."""
        ordinary = _warm(rest)
        if is_nested and len(ordinary) > 1 and ordinary[0] is rest[0] and not rest[0].skipped:
            ordinary = ordinary[1:]  # the first change of epoch pays for what is done only once
        elif not is_nested and period == 1:
            ordinary = self._without_outliers(ordinary)
        steps = [lap.cost.steps / lap.iterations for lap in _warm(rest)]
        self.is_uneven = bool(steps) and max(steps) > _UNEVEN * min(steps)
        """Whether its iterations differ in their steps, as episodes do."""

        runs, gaps = _runs([first, *rest], set(ordinary), 1 if is_nested else period)
        if not is_nested and any(runs[:-1]) and runs[-1] and runs[-1].length == 1:
            runs[-1] = None  # it was cut short, and one step must not stand for the rest of the job
        for before, after, gap in zip(runs, runs[1:], gaps, strict=False):
            self.cost += (_between(before, after, gap) + self.extra) * gap
        self.iterations = ran + sum(gaps[:-1])
        self.skipped_at_end = gaps[-1]
        self.ordinary = [run.each for run in runs if run]
        """An ordinary iteration's cost, in each run that has one."""

    def _without_outliers(self, laps: list[Lap]) -> list[Lap]:
        """Return the laps that are not far longer than their neighbours. What the others take is
        spread over all iterations, as a short run may hold one of them by chance."""
        kept, outliers = list[Lap](), list[Cost]()
        for at, lap in enumerate(laps):
            near = laps[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS + 1]
            usual = statistics.median_low(one.pace for one in near) * lap.iterations
            if lap.cost.seconds <= max(_OUTLIER_FACTOR * usual, usual + _OUTLIER_SECONDS):
                kept.append(lap)
            elif any(earlier.skipped for earlier in laps[max(at - 2, 0) : at]):
                self.has_rare_work = True  # it may have fallen due during the skip
            else:
                outliers.append(Cost((lap.cost * (1 - usual / lap.cost.seconds)).parts))
        if len(outliers) >= _FEWEST_OUTLIERS:
            self.extra += total(outliers) * (1 / sum(lap.iterations for lap in laps))
        elif outliers:
            self.has_rare_work = True
        return kept


def _without(recurring: Recurring, laps: list[Lap]) -> list[Lap]:
    """Return the laps, less the recurring work where it seems to have come round in them."""
    if not (warm := _warm(laps)):
        return laps
    usual, seconds = statistics.median_low(lap.pace for lap in warm), recurring.cost.seconds
    excess = {lap: lap.cost.seconds - usual * lap.iterations for lap in laps}
    times = math.ceil(sum(lap.iterations for lap in laps) / recurring.period)
    longest = sorted(laps, key=lambda lap: -excess[lap])[:times]
    held = {lap: min(excess[lap], 2 * seconds) for lap in longest if excess[lap] > seconds / 2}
    return [replace(lap, cost=lap.cost.less(held[lap])) if lap in held else lap for lap in laps]


def _warm(laps: list[Lap]) -> list[Lap]:
    """Return those after the warm-up, or else the later half."""
    laps = [lap for lap in laps if lap.iterations > 0]
    return [lap for lap in laps if lap.is_warm] or laps[len(laps) // 2 :]


def _runs(laps: list[Lap], ordinary: set[Lap], period: int) -> tuple[list[_Run | None], list[int]]:
    """Return the runs of ordinary laps, and the iterations that were skipped after each."""
    groups, gaps = [list[Lap]()], [0]
    for lap in laps:
        if gaps[-1]:
            groups.append([])
            gaps.append(0)
        groups[-1] += [lap] * (lap in ordinary)
        gaps[-1] = lap.skipped
    return [_run(group, period) for group in groups], gaps


def _run(laps: list[Lap], period: int) -> _Run | None:
    """Return the mean of the last laps that make whole periods, or of all if they make none."""
    counts = itertools.accumulate(lap.cost.steps for lap in reversed(laps))
    whole = max((at for at, steps in enumerate(counts, 1) if steps % period == 0), default=0)
    laps = laps[-whole:]
    length = sum(lap.iterations for lap in laps)
    return _Run(total(lap.cost for lap in laps) * (1 / length), length) if laps else None


def _between(before: _Run | None, after: _Run | None, gap: int) -> Cost:
    """Return the cost of an iteration in the middle of a gap, on the line between two runs'."""
    if not (before and after):
        return next((run.each for run in (before, after) if run), Cost())
    weight = (before.length + gap) / (before.length + 2 * gap + after.length)
    return before.each * (1 - weight) + after.each * weight
