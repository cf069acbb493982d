"""Replays a hurried job at its full length: each iteration that did not run costs what those around
it did."""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from expt.hook._expt_hook.protocol import Place, count_same_passes
from expt.rehearsal.cost import Cost, total
from expt.rehearsal.timeline import Recurring, Stretch

_FEW_ITERATIONS = 8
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
        runs, gaps = self._runs(first, laps, site, bool(inner))
        rest = total(lap.cost for lap in laps)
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
        self, first: _Lap, laps: list[_Lap], site: int, is_nested: bool
    ) -> tuple[list[_Run | None], list[int]]:
        """Return the runs between skips, each with the iterations that were skipped after it."""
        usable = set(map(id, self._ordinary(laps, site)))
        groups, gaps = [list[_Lap]()], [0]
        for lap in [first, *laps]:
            if gaps[-1]:
                groups.append([])
                gaps.append(0)
            groups[-1] += [lap] * (id(lap) in usable)
            gaps[-1] = lap.skipped
        if is_nested and len(groups[0]) > 1 and groups[0][0] is laps[0]:
            del groups[0][0]  # the first change of epoch pays for what is done only once
        return [_run(group, 1 if is_nested else self._period) for group in groups], gaps

    def _ordinary(self, laps: list[_Lap], site: int) -> list[_Lap]:
        """Return the warm laps, less those in which recurring work seems to have come round."""
        laps = [lap for lap in laps if lap.iterations > 0]
        laps = [lap for lap in laps if lap.is_warm] or laps[len(laps) // 2 :]
        for one in (x for x in self._recurring if x.site == site and laps):
            usual = statistics.median_low(lap.cost.seconds / lap.iterations for lap in laps)
            excess = {id(lap): lap.cost.seconds - usual * lap.iterations for lap in laps}
            times = math.ceil(sum(lap.iterations for lap in laps) / one.period)
            longest = sorted(excess, key=excess.__getitem__)[-times:]
            held = {at for at in longest if excess[at] > one.cost.seconds / 2}
            laps = [lap for lap in laps if id(lap) not in held]
        return laps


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
