"""Replays a hurried job at its full length: each iteration that did not run costs what those around
it did."""

import itertools
from collections.abc import Callable, Sequence

from expt.hook._expt_hook.protocol import Place, count_same_passes
from expt.rehearsal.cost import Cost, total
from expt.rehearsal.laps import Lap, Laps
from expt.rehearsal.timeline import Recurring, Stretch

_FEW_ITERATIONS = 8
_Cut = Callable[[list[Place], list[Place]], bool]
"""Says whether to cut before a stretch, given where it began and where it ended."""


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
        inner = _places(stretches[-1])[depth + 1 :]
        seen = self._laps(stretches, depth, is_open)
        recurring = [one for one in self._recurring if one.site == site]
        laps = Laps(seen, recurring, bool(inner), self._period)
        left = _places_after(stretches[-1])[depth].left if is_open else 0
        unseen = laps.skipped_at_end + (left or 0)
        goes_on = bool(unseen) or left is None

        if laps.ordinary:
            each = laps.ordinary[-1] + laps.extra
        else:  # the first lap is all there is to go by, less what came before its steps
            each = (self._latest[inner[0].site] if inner else Cost()) + laps.extra
        if goes_on and site in self._ended:
            like, its_length = self._ended[site]
            like *= length / its_length if length and its_length else 1
            rest = laps.cost + like.beyond(laps.cost)
        else:
            rest = laps.cost + each * unseen
            self.has_end &= left is not None and (each.steps > 0 or unseen <= _FEW_ITERATIONS)
            if goes_on and inner and not laps.ordinary and self._has_inner_end:
                self.unchanged_steps = seen[0].cost.steps

        self._has_inner_end, self._latest[site] = left is not None, rest
        self.has_rare_work |= laps.has_rare_work
        if not is_open:
            self._ended[site] = rest, length
        if depth == 0:
            is_strided = len(laps.ordinary) > 1
            self.iteration = rest * (1 / (laps.iterations + unseen)) if is_strided else each
            self.has_epochs = bool(inner and laps.ordinary)
            self.is_uneven = bool(inner and unseen) and laps.is_uneven
        return seen[0].cost + rest

    def _laps(self, stretches: Sequence[Stretch], depth: int, is_open: bool) -> list[Lap]:
        def has_advanced(before: list[Place], now: list[Place]) -> bool:
            has_moved = now[depth].left is None or now[depth] != before[depth]
            return has_moved and count_same_passes(before, now) == depth + 1

        groups, laps = _split(stretches, has_advanced), list[Lap]()
        for previous, group in zip([None, *groups], groups, strict=False):
            cost = self._loops(group, depth + 1, is_open and group is groups[-1])
            before = _places_after(previous[-1])[depth].left if previous else None
            if before is not None and (now := _places(group[0])[depth].left) is not None:
                iterations = float(before - now)
            else:
                iterations = 1.0 if len(_places(group[0])) > depth + 1 else cost.steps
            skipped = sum(stretch.skipped[depth] for stretch in group)
            laps.append(Lap(cost, iterations, group[0].is_warm, skipped))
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
