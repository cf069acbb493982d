"""Hurries one outermost loop: strides across its passes, and ends its epochs early."""

from __future__ import annotations

import functools
from collections.abc import Callable

from .. import protocol
from . import later
from .nest import Nest
from .recurrences import Recurrences, Send

_LAPS = 2
"""The changes of epoch to see. The first one pays for what is done only once."""
_SPARE_RUNS = 20
"""What is left of a job's last pass, in runs of steps, so that the job does not end."""
_GOLDEN_RATIO = 0.618034


class Phase:
    """It acts at stops, which are a run of calls apart."""

    def __init__(
        self, plan: protocol.Hurry, source: int, send: Send, nest: Nest, end: Callable[[], None]
    ) -> None:
        """`end` is called once the job has no more to show, and does not return."""
        self._plan, self.source, self._send, self._end = plan, source, send, end
        self._places = nest.places()
        self._advances: dict[int, int] = {}
        """By depth: how many iterations a run takes."""
        self._skipped: dict[int, int] = {}
        """By depth: since the last stop."""
        self._stops: dict[int, int] = {}
        self._laps: dict[int, int] = {}
        """These two are by depth, and of that loop's current pass."""
        self._recurrences = Recurrences(plan, source, send, nest)
        self._later = later.find(nest)
        self._has_ended_a_pass = False
        self.take_down_fence: Callable[[], None] | None = None
        """Set once this phase is over, and the program is on its way to a later one."""
        self.is_on_last_step = False
        """Whether the job has no more to show, and ends after one more step."""
        for part in nest.unreachable:
            send(protocol.Unreached(part, is_certain=True))

    def stop(self, nest: Nest) -> None:
        places, earlier = nest.places(), self._places
        depth = protocol.count_same_passes(earlier, places) - 1
        advance = self._note_progress(earlier, places, depth)
        self._places, self._skipped = places, {}
        is_seen = depth < 0 or self._hurry_loop(nest, depth, advance)
        self._recurrences.stop(nest, depth, advance, functools.partial(self._is_near, nest))
        if not self._recurrences.is_done:
            return
        if is_seen:
            self._finish(nest)
        elif self._laps.get(0) == 1 and not (self._later or nest.levels[0].current.is_varied):
            self._send(protocol.Hurried(is_complete=False))

    def _note_progress(
        self, earlier: list[protocol.Place], places: list[protocol.Place], depth: int
    ) -> int:
        """Returns how many iterations the loop at this depth has run since the last stop."""
        self._has_ended_a_pass |= depth < len(places) - 1
        for counts in (self._stops, self._laps):
            for renewed in [at for at in counts if at > depth]:
                del counts[renewed]
        if depth < 0:
            return 1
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
        is_in_stage = any(level.current.is_varied for level in levels[:depth])
        if laps < (1 if is_in_stage else _LAPS) or levels[depth].current.is_varied:
            return False
        if not is_last_pass:
            self._leave(nest, depth)
        return is_last_pass

    def _stride(self, nest: Nest, depth: int, advance: int, is_last_pass: bool) -> bool:
        """Skips to the next of several places that are spread over a pass of steps."""
        current = nest.levels[depth].current
        made = self._stops[depth] = self._stops.get(depth, 0) + 1
        self._advances[depth] = advance
        stops = self._plan.stops - made + 1
        if current.left is None or not current.can_skip:
            ends_soon = current.left is not None and current.left <= _SPARE_RUNS * advance
            return is_last_pass if ends_soon else stops <= 0
        room = current.left - (_SPARE_RUNS * advance if is_last_pass else 0)
        count = room // max(stops, 1) - advance
        if stops > 1 or is_last_pass:  # not to round numbers, where scripts do what is rare
            count -= int(count * (made * _GOLDEN_RATIO % 1) / 10)
        if count >= advance and (stops > 0 or not is_last_pass):
            self._skip(nest, depth, count)
        return is_last_pass and (stops <= 0 or room < 2 * advance * stops)

    def _is_near(self, nest: Nest, depth: int) -> bool:
        """Returns whether the loop at this depth is about to begin its next iteration."""
        for at, level in list(enumerate(nest.levels))[depth + 1 :]:
            left = (level.current.left or 0) - self._skipped.get(at, 0)
            is_on_last_stride = self._stops.get(at, 0) >= self._plan.stops
            if left > 2 * self._advances.get(at, self._plan.run) and not is_on_last_stride:
                return False
        return True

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
        if not self._has_ended_a_pass and any(level.does_more for level in nest.levels[:-1]):
            self._send(protocol.Unreached("the end of an epoch", is_certain=False))
        if any(one.is_certain for one in self._later) and self._leave(nest, 0):
            self.take_down_fence = later.fence(self._later, self._end)
            return
        if self._later:
            self._send(protocol.Unreached("a later phase", is_certain=True))
        has_peers = self._plan.first_call > 0
        if not (has_peers and nest.levels) or nest.levels[-1].current.left == 0:
            self._end()
        # MPI may deliver what this rank last sent only during its next call, and until then the
        # other ranks cannot get as far.
        self._send(protocol.Hurried(is_complete=True))
        self.is_on_last_step = True
