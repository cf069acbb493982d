"""Makes work that comes round every so many steps or epochs come round now, and times it."""

from __future__ import annotations

import contextlib
import sys
import time
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from . import syntax
from .loops import Branch

TRACE_NO_CALL: Any = (0).__init__  # type: ignore[misc]
"""A trace function that returns None. It is in C, so it is quick and torch.compile ignores it."""

Report = Callable[[float, float], None]
"""Gets the times at which the work began and ended."""


class Method:
    """Triggers what a library's method does when it finds that its time has come."""

    def __init__(self, owner: Any, name: str, make_due: Callable[[], Callable[[], None]]) -> None:
        """`make_due` runs just before the method, and returns a function that undoes it."""
        self._owner, self._name, self._make_due = owner, name, make_due

    def arm(self, report: Report) -> None:
        earlier = vars(self._owner).get(self._name)  # another trigger's, which comes a call later

        def once(*args: Any, **kwargs: Any) -> Any:
            del vars(self._owner)[self._name]
            undo, start = self._make_due(), time.monotonic()
            result = getattr(self._owner, self._name)(*args, **kwargs)
            undo()
            report(start, time.monotonic())
            if earlier:
                setattr(self._owner, self._name, earlier)
            return result

        setattr(self._owner, self._name, once)


class _Armed(NamedTuple):
    frame: FrameType
    branch: Branch
    report: Report


class Branches:
    """Enters branches whatever their tests say, as a debugger's `jump` does, each of them once."""

    def __init__(self) -> None:
        self._waiting: list[_Armed] = []
        self._running: _Armed | None = None
        self._start = 0.0

    def arm(self, frame: FrameType, branch: Branch, report: Report) -> None:
        self._waiting.append(_Armed(frame, branch, report))
        frame.f_trace = self._trace
        sys.settrace(TRACE_NO_CALL)

    def disarm(self, branch: Branch) -> bool:
        """Gives up a branch. Returns whether the program had yet to come to it."""
        missed = [one for one in self._waiting if one.branch is branch]
        for one in missed:
            self._waiting.remove(one)
            self._release(one.frame)
        return bool(missed)

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        running, line = self._running, frame.f_lineno
        if (
            running
            and running.frame is frame
            and (event == "return" or not syntax.holds(running.branch.body, line))
        ):
            self._running = None
            running.report(self._start, time.monotonic())
        due = [one for one in self._waiting if one.frame is frame and one.branch.line == line]
        if due and event == "line" and not self._running:
            with warnings.catch_warnings(), contextlib.suppress(ValueError):
                warnings.simplefilter("ignore")  # about variables that have no value yet
                frame.f_lineno = due[0].branch.body[0].lineno  # type: ignore[misc]
                self._waiting.remove(due[0])
                self._running, self._start = due[0], time.monotonic()
        self._release(frame)
        return frame.f_trace

    def _release(self, frame: FrameType) -> None:
        watched = [one.frame for one in [*self._waiting, self._running] if one]
        if frame not in watched:
            frame.f_trace = None
        if not watched:
            sys.settrace(None)
