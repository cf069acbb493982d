"""Hurries one outermost loop: strides across its passes, and triggers what comes round."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .. import protocol
from . import periodic
from .nest import Nest, Recurrence

_LAPS = 2
"""The changes of epoch to see. The first one pays for what is done only once."""
_SHORTEST_PERIOD_SECONDS = 0.25
"""Work that comes round more often than this is averaged by the steps themselves."""
_SPARE_RUNS = 20
"""What is left of a job's last pass, in runs of steps, so that the job does not end."""
_MOST_STOPS_ARMED = 2

Send = Callable[[protocol.Message], object]


class Phase:
    """It acts at stops, which are a run of calls apart."""

    def __init__(self, plan: protocol.Hurry, source: int, send: Send, nest: Nest) -> None:
        self._plan, self.source, self._send = plan, source, send
        self.site = nest.levels[0].site if nest.levels else 0
        self._places = nest.places()
        self._advances: dict[int, int] = {}
        """By site: how many iterations a run takes."""
        self._skipped: dict[int, int] = {}
        """By depth: since the last stop."""
        self._stops: dict[int, int] = {}
        self._laps: dict[int, int] = {}
        """These two are by depth, and of that loop's current pass."""
        self._first_counters = {x.name: x.counter for x in periodic.recurrences(nest)}
        self._periods: dict[str, float] | None = None
        """The work that has yet to be triggered, by name, with its period in iterations."""
        self._armed: Recurrence | None = None
        self._stops_armed = 0
        self._trains_later = nest.trains_later()
        self.is_over = self.is_being_left = False
        for what in nest.unreachable + ["a later phase"] * (self._trains_later is None):
            send(protocol.Unreached(what))

    def stop(self, nest: Nest) -> None:
        places, earlier = nest.places(), self._places
        depth = protocol.count_same_passes(earlier, places) - 1
        advance = self._note_progress(earlier, places, depth)
        if self._periods is None:
            self._periods = self._find_periods(nest, earlier, places)
        self._places, self._skipped = places, {}
        is_seen = depth < 0 or self._hurry_loop(nest, depth, advance)
        self._trigger(nest)
        if self._laps.get(0) == 1 and not (self._periods or self._trains_later):
            self._send(protocol.Hurried(is_complete=False))
        if is_seen and not self._periods:
            self._finish(nest)

    def _note_progress(
        self, earlier: list[protocol.Place], places: list[protocol.Place], depth: int
    ) -> int:
        """Returns how many iterations the loop at this depth has run since the last stop."""
        for counts in (self._stops, self._laps):
            for renewed in [at for at in counts if at > depth]:
                del counts[renewed]
        if depth < 0:
            return 0
        before, now = earlier[depth].left, places[depth].left
        if before is None or now is None:
            return self._plan.run if depth == len(places) - 1 else 1
        return max(before - now - self._skipped.get(depth, 0), 1)

    def _hurry_loop(self, nest: Nest, depth: int, advance: int) -> bool:
        """Acts on the loop that has advanced. Returns whether the phase has no more to show."""
        levels = nest.levels
        is_last_pass = all(level.current.left == 0 for level in levels[:depth])
        if depth == len(levels) - 1 or advance > 1:
            return self._stride(nest, depth, advance, is_last_pass)
        laps = self._laps[depth] = self._laps.get(depth, 0) + 1
        if laps >= _LAPS and not is_last_pass:
            self._leave(nest, depth)
        return laps >= _LAPS and is_last_pass

    def _stride(self, nest: Nest, depth: int, advance: int, is_last_pass: bool) -> bool:
        """Skips to the next of evenly spaced places in a pass of steps."""
        current = nest.levels[depth].current
        made = self._stops[depth] = self._stops.get(depth, 0) + 1
        self._advances[nest.levels[depth].site] = advance
        stops = self._plan.stops - made + 1
        if current.left is None or not current.can_skip:
            ends_soon = current.left is not None and current.left <= _SPARE_RUNS * advance
            return is_last_pass if ends_soon else stops <= 0
        room = current.left - (_SPARE_RUNS * advance if is_last_pass else 0)
        count = room // max(stops, 1) - advance
        if count >= advance and (stops > 0 or not is_last_pass):
            self._skip(nest, depth, count)
        return is_last_pass and (stops <= 0 or room < 2 * advance * stops)

    def _skip(self, nest: Nest, depth: int, count: int) -> None:
        nest.levels[depth].current.skip(count, functools.partial(self._report_skip, depth))

    def _report_skip(self, depth: int, count: int) -> None:
        self._skipped[depth] = self._skipped.get(depth, 0) + count
        self._send(protocol.Skipped(self.source, depth, count))

    def _leave(self, nest: Nest, depth: int) -> bool:
        """Ends the passes from this depth inwards, if that can be done."""
        passes = {at: x.current for at, x in enumerate(nest.levels) if at >= depth}
        if not (passes and passes[depth].can_skip and passes[depth].left is not None):
            return False
        for at, current in passes.items():
            spare = 1 if at == len(nest.levels) - 1 else 0  # a library may act on its last batch
            if current.can_skip and (current.left or 0) > spare:
                self._skip(nest, at, (current.left or 0) - spare)
        return True

    def _finish(self, nest: Nest) -> None:
        self.is_over = True
        self.is_being_left = bool(self._trains_later) and self._leave(nest, 0)
        if self._trains_later and not self.is_being_left:
            self._send(protocol.Unreached("a later phase"))
        if not self.is_being_left:
            self._send(protocol.Hurried(is_complete=True))

    def _find_periods(
        self, nest: Nest, earlier: list[protocol.Place], places: list[protocol.Place]
    ) -> dict[str, float]:
        """A counter need not go up by one for each iteration, so its pace in this run is used."""
        periods, same = {}, protocol.count_same_passes(earlier, places)
        for one in periodic.recurrences(nest):
            period, first = float(one.period), self._first_counters.get(one.name)
            if one.depth == same - 1 and one.counter and first is not None and one.counter > first:
                period *= self._note_progress(earlier, places, one.depth) / (one.counter - first)
            is_of_steps = one.depth == len(places) - 1
            if not is_of_steps or period * self._plan.call_seconds >= _SHORTEST_PERIOD_SECONDS:
                periods[one.name] = period
        return periods

    def _trigger(self, nest: Nest) -> None:
        """Arms one recurrence at a time. Tracing slows Python, so none waits out a long pass."""
        assert self._periods is not None
        if self._armed:
            self._stops_armed += self._is_near(nest, self._armed.depth)
            if self._stops_armed > _MOST_STOPS_ARMED:
                self._armed.trigger.disarm()  # the program does not come to it
                self._periods.pop(self._armed.name, None)
                self._armed = None
            return
        found = {one.name: one for one in periodic.recurrences(nest)}
        self._periods = {name: period for name, period in self._periods.items() if name in found}
        due = (found[name] for name in self._periods if self._is_near(nest, found[name].depth))
        if one := next(due, None):
            self._armed, self._stops_armed = one, 0
            one.trigger.arm(functools.partial(self._report_periodic, one.name, one.depth))

    def _is_near(self, nest: Nest, depth: int) -> bool:
        """Returns whether the loop at this depth is about to begin its next iteration."""
        for at, level in list(enumerate(nest.levels))[depth + 1 :]:
            left = (level.current.left or 0) - self._skipped.get(at, 0)
            is_on_last_stride = self._stops.get(at, 0) >= self._plan.stops
            if left > 2 * self._advances.get(level.site, self._plan.run) and not is_on_last_stride:
                return False
        return True

    def _report_periodic(self, name: str, depth: int, start: float, end: float) -> None:
        assert self._periods is not None
        self._armed, period = None, self._periods.pop(name, math.inf)
        self._send(protocol.Periodic(self.source, depth, period, start, end))
