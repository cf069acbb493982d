"""The work of one phase that comes round now and then: finds it, and has each kind run once."""

from __future__ import annotations

import ast
import functools
import os
import re
from collections.abc import Callable
from types import FrameType

from .. import protocol
from ..core import user_code
from . import callbacks, frequency
from .loops import Branch
from .nest import Nest
from .periodic import Branches

_SHORTEST_PERIOD_SECONDS = 0.25
"""Work that comes round more often than this is averaged by the steps themselves."""
_UNKNOWN_ITERATIONS = 100_000
_MOST_STOPS_ARMED = 2
_CHANGES_THE_STEPS = re.compile(r"freez|trainable|requires_grad|loader|size", re.IGNORECASE)

Send = Callable[[protocol.Message], object]


class Recurrences:
    """What is armed, and when, depends on the source alone. A branch that only one rank takes then
    does not move the moment at which all of them take another."""

    def __init__(self, plan: protocol.Hurry, source: int, send: Send, nest: Nest) -> None:
        self._plan, self._source, self._send = plan, source, send
        self._branches = Branches()
        self._first_values = {
            _name(frame, x): frequency.counter_values(x, frame) for frame, _, x in nest.branches
        }
        self._periods: dict[str, float] = {}
        """Of those that have yet to run, by name."""
        self._depths = {x.depth for x in nest.recurrences} | {x for _, x, _ in nest.branches}
        """Those whose work has yet to be armed."""
        self._armed: dict[int, int] = {}
        """By depth: for how many stops."""
        self._is_surveyed = False

    @property
    def is_done(self) -> bool:
        return not (self._depths or self._armed)

    def stop(self, nest: Nest, depth: int, advance: int, is_near: Callable[[int], bool]) -> None:
        """The loop at `depth` has run `advance` iterations since the last stop. `is_near` says if a
        loop is about to begin an iteration: tracing slows Python, so nothing is armed before."""
        if not self._is_surveyed:
            self._is_surveyed = True
            self._survey(nest, depth, advance)
        for at in list(self._armed):
            self._armed[at] += is_near(at)
            if at >= depth or self._armed[at] > _MOST_STOPS_ARMED:
                del self._armed[at]
                for frame, _, branch in (x for x in nest.branches if x[1] == at):
                    if self._branches.disarm(branch):
                        self._note_untried(_name(frame, branch))
        for at in sorted(filter(is_near, self._depths)):
            self._depths.remove(at)
            self._armed[at] = 0
            self._arm(nest, at)

    def _survey(self, nest: Nest, depth: int, advance: int) -> None:
        callers = [frame.f_code.co_filename for frame, _ in nest.callers]
        for file in dict.fromkeys([*callers, *user_code.own_files()]):
            for line in callbacks.periodic_lines(file, file in callers):
                self._note_untried(f"{os.path.basename(file)}:{line}")
        for frame, at, branch in nest.branches:
            name = _name(frame, branch)
            before, now = self._first_values.get(name, {}), frequency.counter_values(branch, frame)
            moved = {x: now[x] - before[x] for x in now.keys() & before.keys()}
            rates = {x: step / advance for x, step in moved.items() if step > 0 and at == depth}
            left = nest.levels[at].current.left if at else None
            found = frequency.find(branch, frame, rates, _iterations_ahead(nest, at), left)
            if found and (not found.hits or found.is_usual):
                continue
            body = "".join(map(ast.unparse, branch.body))
            if not found or (found.hits == 1 and _CHANGES_THE_STEPS.search(body)):
                self._note_untried(name)
                continue
            period, is_of_steps = found.iterations / found.hits, at == len(nest.levels) - 1
            if not is_of_steps or period * self._plan.call_seconds >= _SHORTEST_PERIOD_SECONDS:
                self._periods[name] = period

    def _arm(self, nest: Nest, depth: int) -> None:
        for one in (x for x in nest.recurrences if x.depth == depth):
            one.trigger.arm(functools.partial(self._report, depth, one.period))
        for frame, at, branch in nest.branches:
            if at == depth and (period := self._periods.pop(_name(frame, branch), None)):
                self._branches.arm(frame, branch, functools.partial(self._report, depth, period))

    def _note_untried(self, name: str) -> None:
        self._send(protocol.Unreached(f"the work at {name}", is_certain=False))

    def _report(self, depth: int, period: float, start: float, end: float) -> None:
        self._send(protocol.Periodic(self._source, depth, period, start, end))


def _name(frame: FrameType, branch: Branch) -> str:
    line = branch.body[0].lineno if branch.body else branch.line
    return f"{os.path.basename(frame.f_code.co_filename)}:{line}"


def _iterations_ahead(nest: Nest, depth: int) -> float:
    """Returns roughly how many more times the loop at this depth will come round in the job."""
    ahead = 1.0
    for level in nest.levels[: depth + 1]:
        ahead *= _UNKNOWN_ITERATIONS if level.current.left is None else level.current.left + 1
    is_innermost = depth == len(nest.levels) - 1
    gaps = [abs(x.gap) for x in nest.limits if x.gap and is_innermost and not x.is_hint]
    return min(ahead, max(gaps, default=ahead))
