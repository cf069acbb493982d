"""The loops that a thread is in, read from its stack."""

from __future__ import annotations

import inspect
import numbers
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple, Protocol

from .. import protocol
from ..core import user_code
from . import passes, syntax, value_stack
from .passes import Pass


class Level(NamedTuple):
    site: int
    """The same for every pass of one loop that is reached through the same calls."""
    current: Pass


class Trigger(Protocol):
    """Makes periodic work come round once."""

    def arm(self, report: Callable[[float, float], None]) -> None:
        """Has it run at the next chance. `report` then gets the times of its start and end."""

    def disarm(self) -> None:
        """Leaves the program as it was, if the work has not begun."""


class Recurrence(NamedTuple):
    """Work that comes round every so many iterations of a loop."""

    name: str
    depth: int
    period: int
    counter: int | None
    """The value of what counts to the period, unless that is the iterations themselves."""
    trigger: Trigger


class Nest:
    """The loops around a call, outermost first. It must not be kept, as it holds their frames."""

    def __init__(self) -> None:
        self.site = 0
        self.levels: list[Level] = []
        self.limits: list[protocol.Limit] = []
        self.unreachable: list[str] = []
        """The parts of the job that cannot be made to come round."""
        self.recurrences: list[Recurrence] = []
        self.statements: list[tuple[FrameType, int, syntax.Periodic]] = []
        """Each periodic statement of the program's own, with its frame and its loop's depth."""
        self.callers: list[tuple[FrameType, int]] = []
        """The program's own frames down to the outermost loop, each with a line in that loop."""

    def add(self, current: Pass) -> None:
        """Adds a loop inside those that it has."""
        self.site = hash((self.site, len(self.levels)))
        self.levels.append(Level(self.site, current))

    def places(self) -> list[protocol.Place]:
        return [protocol.Place(level.site, level.current.left) for level in self.levels]

    def trains_later(self) -> bool | None:
        """Returns whether training goes on after the outermost loop. None if it may."""
        conditions = [
            condition and bool(evaluate(condition, frame))
            for frame, first_line in self.callers
            for condition in syntax.later_training(
                frame.f_code.co_filename, frame.f_lineno, first_line
            )
        ]
        return True if any(conditions) else None if None in conditions else False


Reader = Callable[[FrameType, Nest], bool]
"""Adds what one function of a library knows of its loops. Returns whether those are all of that
library's, so that its frames further in need not be read."""


class _Caller(NamedTuple):
    code: CodeType  # kept alive, since its id is a key
    line: int
    loops: list[syntax.Loop]
    slots: list[int]


class NestReader:
    def __init__(self) -> None:
        self._readers: dict[int, Reader] = {}
        self._callers: dict[tuple[int, int], _Caller] = {}
        self.hints: list[Callable[[], list[protocol.Limit]]] = []
        """Each returns limits that are known from elsewhere than a loop."""

    def register(self, function: Callable[..., Any], reader: Reader) -> None:
        self._readers[id(function.__code__)] = reader

    def read(self) -> Nest:
        frames, frame = [], sys._getframe().f_back
        while frame is not None:
            code = frame.f_code
            if id(code) in self._readers or not user_code.is_frameworks(code.co_filename):
                frames.append(frame)
            frame = frame.f_back
        nest, knows_library = Nest(), False
        for frame in reversed(frames):
            reader = self._readers.get(id(frame.f_code))
            knows_library |= bool(reader and reader(frame, nest))
            file = frame.f_code.co_filename
            if user_code.is_own(file) or not (knows_library or user_code.is_frameworks(file)):
                self._read_frame(frame, nest)
        for hint in self.hints:
            nest.limits += hint()
        return nest

    def _read_frame(self, frame: FrameType, nest: Nest) -> None:
        key = id(frame.f_code), frame.f_lasti
        caller = self._callers.get(key) or self._callers.setdefault(key, _describe(frame))
        is_own = user_code.is_own(caller.code.co_filename)
        if is_own and not nest.levels:
            nest.callers.append((frame, caller.loops[0].line if caller.loops else caller.line))
        slots = iter(caller.slots)
        for loop in caller.loops:
            slot = next(slots, None) if loop.is_for else None
            current = Pass() if slot is None else passes.of_iterator(value_stack.read(frame, slot))
            nest.site = hash((nest.site, loop.line))
            nest.add(_limited(current, loop, frame, nest))
            if is_own:
                nest.statements += [(frame, len(nest.levels) - 1, x) for x in loop.periodic]
        nest.site = hash((nest.site, caller.line))


def _describe(frame: FrameType) -> _Caller:
    code, line = frame.f_code, frame.f_lineno
    if not value_stack.is_in_loop(code, frame.f_lasti):
        return _Caller(code, line, [], [])
    loops = syntax.loops_around(code.co_filename, line)
    if loops is None:
        return _Caller(code, line, [syntax.Loop(0, False, [], [])], [])
    return _Caller(code, line, loops, value_stack.iterator_slots(code, frame.f_lasti))


def _limited(current: Pass, loop: syntax.Loop, frame: FrameType, nest: Nest) -> Pass:
    """Returns the pass as far as a `break` lets it go. Adds the other limits to the nest."""
    for limit in loop.limits:
        gap = evaluate(limit.gap, frame)
        if not isinstance(gap, numbers.Integral):
            continue
        if not limit.is_of_own_counter:
            nest.limits.append(protocol.Limit(f"line {limit.line}", int(gap)))
        elif current.left is None or abs(int(gap)) < current.left:
            current = Pass(abs(int(gap)))  # a skip would not move a count that `enumerate` keeps
    return current


def evaluate(code: CodeType, frame: FrameType) -> Any:
    """Returns the value of an expression in a frame, or None if it has none there."""
    try:
        return eval(code, frame.f_globals, variables(frame))
    except Exception:
        return None


def variables(frame: FrameType) -> dict[str, Any]:
    """Returns a frame's local variables. Its own copy of them would keep old tensors alive."""
    found = frame.f_locals
    if found is frame.f_globals:
        return found
    copy = dict(found)
    is_written_back = frame.f_trace is not None
    if type(found) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED and not is_written_back:
        found.clear()
    return copy
