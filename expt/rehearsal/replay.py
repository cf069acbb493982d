"""Replays a hurried job at its full length: each iteration that did not run costs what those around
it did."""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from expt.hook._expt_hook.protocol import Place, count_same_passes
from expt.rehearsal.cost import Cost, total
from expt.rehearsal.timeline import Recurring, Stretch

_FEW_ITERATIONS, _NEIGHBOURS = 8, 4
_OUTLIER_FACTOR, _OUTLIER_SECONDS, _FEWEST_OUTLIERS = 10, 0.5, 3
_UNEVEN = 1.2
_Cut = Callable[[list[Place], list[Place]], bool]
"""Says whether to cut before a stretch, given where it began and where it ended."""


@dataclass(frozen=True)
class _Lap:
    """One iteration of a loop, or several that no position tells apart."""

    cost: Cost
    iterations: float
    is_warm: bool
    skipped: int
    """The iterations that were left out after it."""


@dataclass(frozen=True)
class _Run:
    """Iterations that ran one after another."""

    each: Cost
    length: float


class Replay:
    """The whole job's cost, without what is paid once."""

    def __init__(
        self, stretches: Sequence[Stretch], recurring: Sequence[Recurring], period: int
    ) -> None:
        """`period` is how many steps it takes the input to come round, as workers take turns."""
        self._recurring, self._period = recurring, period
        self._latest: dict[int, Cost] = {}
        """By site: the latest pass, without its first lap."""
        self._ended: dict[int, tuple[Cost, int | None]] = {}
        """Likewise the latest that ended, with the iterations that it had left after that lap."""
        self._has_inner_end = False
        self.has_end = True
        """Whether the length of every loop is known. If not, `cost` stops short."""
        self.unchanged_steps: float | None = None
        """The steps of an epoch whose end has not been seen, though others follow it."""
        self.iteration = Cost()
        """A typical one of the last outermost loop."""
        self.has_epochs = False
        """Whether `iteration` is a whole run of an inner loop."""
        self.is_uneven = False
        """Whether the outermost loop's iterations differ in their steps, as episodes do."""
        self.has_rare_work = False
        """Whether some step took far longer than the rest, too seldom to tell how often."""
        self.cost = self._loops(stretches, 0, is_open=True)

    def _loops(self, stretches: Sequence[Stretch], depth: int, is_open: bool) -> Cost:
        """Return the cost of the passes at one depth. If `is_open`, the last has yet to end."""
        passes = _split(stretches, lambda *places: count_same_passes(*places) <= depth)
        return total(
            self._pass(one, depth, is_open and one is passes[-1])
            if depth < len(_places(one[0]))
            else total(stretch.cost for stretch in one)
            for one in passes
        )

    def _pass(self, stretches: Sequence[Stretch], depth: int, is_open: bool) -> Cost:
        site, length = _places(stretches[0])[depth]
        first, *laps = self._laps(stretches, depth, is_open)
        inner = _places(stretches[-1])[depth + 1 :]
        recurring = total(x.cost * (1 / x.period) for x in self._recurring if x.site == site)
        laps = self._without_recurring(laps, site)
        ordinary = _warm(laps)
        ran = total(lap.cost for lap in laps) + recurring * (1 + sum(x.iterations for x in laps))
        if not inner and self._period == 1:
            ordinary, extra = self._without_outliers(ordinary)
            recurring += extra
        runs, gaps = self._runs([first, *laps], ordinary, bool(inner))
        rest = ran
        for before, after, gap in zip(runs, runs[1:], gaps, strict=False):
            rest += (_between(before, after, gap) + recurring) * gap
        known = [run.each for run in runs if run]
        # With no lap but the first, that is all there is to go by, less what came before its steps.
        each = (
            known[-1] if known else self._latest.get(inner[0].site) if inner else None
        ) or Cost()
        left = _places_after(stretches[-1])[depth].left if is_open else 0
        unseen = gaps[-1] + (left or 0)
        if site in self._ended and (unseen or left is None):
            like, its_length = self._ended[site]
            rest += (like * (length / its_length if length and its_length else 1)).beyond(rest)
        else:
            rest += (each + recurring) * unseen
            self.has_end &= left is not None and (each.steps > 0 or unseen <= _FEW_ITERATIONS)
            if inner and not known and (unseen or left is None) and self._has_inner_end:
                self.unchanged_steps = first.cost.steps
        self._has_inner_end = left is not None
        self._latest[site] = rest
        if not is_open:
            self._ended[site] = rest, length
        if depth == 0:
            count = sum(lap.iterations for lap in laps) + sum(gaps[:-1]) + unseen
            self.iteration = rest * (1 / count) if len(known) > 1 else each + recurring
            steps = [lap.cost.steps / lap.iterations for lap in ordinary]
            self.is_uneven = bool(inner and steps and unseen) and max(steps) > _UNEVEN * min(steps)
            self.has_epochs = bool(inner and known)
        return first.cost + rest

    def _laps(self, stretches: Sequence[Stretch], depth: int, is_open: bool) -> list[_Lap]:
        def has_advanced(before: list[Place], now: list[Place]) -> bool:
            has_moved = now[depth].left is None or now[depth] != before[depth]
            return has_moved and count_same_passes(before, now) == depth + 1

        groups, laps = _split(stretches, has_advanced), list[_Lap]()
        for previous, group in zip([None, *groups], groups, strict=False):
            cost = self._loops(group, depth + 1, is_open and group is groups[-1])
            before = _places_after(previous[-1])[depth].left if previous else None
            if before is not None and (now := _places(group[0])[depth].left) is not None:
                iterations = float(before - now)
            else:
                iterations = 1.0 if len(_places(group[0])) > depth + 1 else cost.steps
            skipped = sum(stretch.skipped[depth] for stretch in group)
            laps.append(_Lap(cost, iterations, group[0].is_warm, skipped))
        return laps

    def _runs(
        self, laps: list[_Lap], ordinary: list[_Lap], is_nested: bool
    ) -> tuple[list[_Run | None], list[int]]:
        """Return the runs of ordinary laps, each with the iterations that were skipped after it."""
        usable = set(map(id, ordinary))
        groups, gaps = [list[_Lap]()], [0]
        for lap in laps:
            if gaps[-1]:
                groups.append([])
                gaps.append(0)
            groups[-1] += [lap] * (id(lap) in usable)
            gaps[-1] = lap.skipped
        if is_nested and len(groups[0]) > 1 and groups[0][0] is laps[1]:
            del groups[0][0]  # the first change of epoch pays for what is done only once
        return [_run(group, 1 if is_nested else self._period) for group in groups], gaps

    def _without_outliers(self, laps: list[_Lap]) -> tuple[list[_Lap], Cost]:
        """Return the laps that are not far longer than those before them, and what the others add
        to an iteration. That is spread over all laps, as a short run may hold one by chance."""
        kept, outliers = list[_Lap](), list[Cost]()
        paces = [lap.cost.seconds / lap.iterations for lap in laps]
        for at, lap in enumerate(laps):
            usual = statistics.median_low(paces[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS + 1])
            excess = lap.cost.seconds - usual * lap.iterations
            if paces[at] > _OUTLIER_FACTOR * usual and excess > _OUTLIER_SECONDS:
                if any(earlier.skipped for earlier in laps[max(at - 2, 0) : at]):
                    self.has_rare_work = True  # it may have fallen due during the skip
                else:
                    outliers.append(Cost((lap.cost * (excess / lap.cost.seconds)).parts))
            else:
                kept.append(lap)
        if len(outliers) < _FEWEST_OUTLIERS:
            self.has_rare_work |= bool(outliers)
            return kept, Cost()
        return kept, total(outliers) * (1 / sum(lap.iterations for lap in laps))

    def _without_recurring(self, laps: list[_Lap], site: int) -> list[_Lap]:
        """Return the laps less the recurring work that seems to have come round in them."""
        for one in (x for x in self._recurring if x.site == site and _warm(laps)):
            usual = statistics.median_low(lap.cost.seconds / lap.iterations for lap in _warm(laps))
            excess = [lap.cost.seconds - usual * lap.iterations for lap in laps]
            times = math.ceil(sum(lap.iterations for lap in laps) / one.period)
            longest = sorted(range(len(laps)), key=lambda at: -excess[at])[:times]
            laps = list(laps)
            for at in (x for x in longest if excess[x] > one.cost.seconds / 2):
                laps[at] = replace(
                    laps[at], cost=laps[at].cost.less(min(excess[at], 2 * one.cost.seconds))
                )
        return laps


def _warm(laps: list[_Lap]) -> list[_Lap]:
    """Return those after the warm-up, or else the later half."""
    laps = [lap for lap in laps if lap.iterations > 0]
    return [lap for lap in laps if lap.is_warm] or laps[len(laps) // 2 :]


def _places(stretch: Stretch) -> list[Place]:
    """A loop that the hook could not see is one of unknown length."""
    return stretch.position.places or [Place(0, None)]


def _places_after(stretch: Stretch) -> list[Place]:
    """Return where the loops are once the skips that followed a stretch are done."""
    return [
        Place(site, left and max(left - stretch.skipped[depth], 0))
        for depth, (site, left) in enumerate(_places(stretch))
    ]


def _split(stretches: Sequence[Stretch], is_cut: _Cut) -> list[list[Stretch]]:
    groups = [[stretches[0]]]
    for previous, stretch in itertools.pairwise(stretches):
        if is_cut(_places_after(previous), _places(stretch)):
            groups.append([])
        groups[-1].append(stretch)
    return groups


def _run(laps: list[_Lap], period: int) -> _Run | None:
    """Return the mean of the last laps that make whole periods, or of all if they make none."""
    counts = list(itertools.accumulate(lap.cost.steps for lap in reversed(laps)))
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
