"""The loops that a thread is in, read from its stack."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .. import protocol
from ..core import user_code
from . import loops, passes, value_stack
from .passes import Pass
from .periodic import Method


class Level(NamedTuple):
    site: int
    """The same for every pass of one loop that is reached through the same calls."""
    current: Pass
    does_more: bool
    """Whether costly work follows the inner loop in each of its iterations."""


class Recurrence(NamedTuple):
    """Work that a library does every so many iterations of a loop."""

    depth: int
    period: int
    trigger: Method


class Nest:
    """The loops around a call, outermost first. It must not be kept, as it holds their frames."""

    def __init__(self) -> None:
        self.site = 0
        self.levels: list[Level] = []
        self.limits: list[protocol.Limit] = []
        self.unreachable: list[str] = []
        """The parts of the job that cannot be made to come round."""
        self.recurrences: list[Recurrence] = []
        self.branches: list[tuple[FrameType, int, loops.Branch]] = []
        """Those of the program's own loops, each with its frame and its loop's depth."""
        self.callers: list[tuple[FrameType, int]] = []
        """The program's own frames down to the outermost loop, each with a line in that loop."""

    def add(self, current: Pass, does_more: bool = False) -> None:
        """Adds a loop inside those that it has."""
        self.site = hash((self.site, len(self.levels)))
        self.levels.append(Level(self.site, current, does_more))
        if current.is_varied:
            self.site = hash((self.site, current.left))

    def places(self) -> list[protocol.Place]:
        return [protocol.Place(level.site, level.current.left) for level in self.levels]


Reader = Callable[[FrameType, Nest], bool]
"""Adds what one function of a library knows of its loops. Returns whether those are all of that
library's, so that its frames further in need not be read."""


class _Caller(NamedTuple):
    code: CodeType  # kept alive, since its id is a key
    line: int
    around: list[loops.Loop]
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
            frame = None if _is_outermost(frame) else frame.f_back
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
            nest.callers.append((frame, caller.around[0].line if caller.around else caller.line))
        slots, in_loop = iter(caller.slots), bool(nest.levels)
        for loop in caller.around:
            slot = next(slots, None) if loop.is_for else None
            current = Pass() if slot is None else passes.of_iterator(value_stack.read(frame, slot))
            nest.site = hash((nest.site, loop.line))
            nest.add(_limited(current, loop, frame, nest, in_loop), is_own and loop.does_more)
            if is_own:
                nest.branches += [(frame, len(nest.levels) - 1, x) for x in loop.branches]
        nest.site = hash((nest.site, caller.line))


def _is_outermost(frame: FrameType) -> bool:
    """Returns whether the program begins here. A forked one has its parent's loops further out."""
    name = frame.f_code.co_name
    if name == "<module>":
        return frame.f_globals.get("__name__") == "__main__"
    return name == "_bootstrap" and frame.f_globals.get("__name__") == "multiprocessing.process"


def _describe(frame: FrameType) -> _Caller:
    code, line = frame.f_code, frame.f_lineno
    if not value_stack.is_in_loop(code, frame.f_lasti):
        return _Caller(code, line, [], [])
    around = loops.around(code.co_filename, line)
    if around is None:
        return _Caller(code, line, [loops.Loop(0, False, [], [], False)], [])
    return _Caller(code, line, around, value_stack.iterator_slots(code, frame.f_lasti))


def _limited(current: Pass, loop: loops.Loop, frame: FrameType, nest: Nest, in_loop: bool) -> Pass:
    """Returns the pass as far as a `break` lets it go. Adds the whole job's limits to the nest.

    `in_loop` is whether the frame's function is itself called in a loop.
    """
    for limit in loop.limits:
        gap = evaluate(limit.gap, frame)
        if not isinstance(gap, numbers.Real) or isinstance(gap, bool) or float(gap) % 1:
            continue
        is_of_job = limit.counts == "job" or (limit.counts == "call" and not in_loop)
        if is_of_job or limit.counts == "derived":
            nest.limits.append(protocol.Limit(f"line {limit.line}", int(float(gap))))
        left = abs(int(float(gap))) // (current.stride if limit.counts == "own" else 1)
        if not is_of_job and (current.left is None or left < current.left):
            current = Pass(left)  # a skip would not move a count that `enumerate` keeps
    return current


def evaluate(code: CodeType, frame: FrameType) -> Any:
    """Returns the value of an expression in a frame, or None if it has none there."""
    try:
        return eval(code, frame.f_globals, value_stack.variables(frame))
    except Exception:
        return None
