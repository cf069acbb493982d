"""Makes work that comes round every so many steps or epochs come round now, and times it."""

from __future__ import annotations

import ast
import numbers
import os
import sys
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from . import syntax
from .nest import Nest, Recurrence, evaluate

# Written in C, so that it is quick and torch.compile does not trace it. It returns None.
_TRACE_NO_CALL: Any = (0).__init__  # type: ignore[misc]


def recurrences(nest: Nest) -> Iterator[Recurrence]:
    """Yields those that libraries have declared, and those of the program's own statements."""
    yield from nest.recurrences
    for frame, depth, periodic in nest.statements:
        terms = evaluate(periodic.terms, frame)
        if terms and all(isinstance(x, numbers.Integral) for x in terms) and terms[2] > 1:
            name = f"{os.path.basename(frame.f_code.co_filename)}:{periodic.statement.lineno}"
            yield Recurrence(name, depth, int(terms[2]), int(terms[1]), _Statement(frame, periodic))


class Method:
    """Triggers what a library's method does when it finds that its time has come."""

    def __init__(self, owner: Any, name: str, make_due: Callable[[], Callable[[], None]]) -> None:
        """`make_due` runs just before the method, and returns a function that undoes it."""
        self._owner, self._name, self._make_due = owner, name, make_due

    def arm(self, report: Callable[[float, float], None]) -> None:
        def once(*args: Any, **kwargs: Any) -> Any:
            self.disarm()
            undo, start = self._make_due(), time.monotonic()
            result = getattr(self._owner, self._name)(*args, **kwargs)
            undo()
            report(start, time.monotonic())
            return result

        setattr(self._owner, self._name, once)

    def disarm(self) -> None:
        vars(self._owner).pop(self._name, None)


class _Statement:
    """Triggers `if step % 500 == 0:` like a debugger: it changes `step` for that test alone."""

    def __init__(self, frame: FrameType, periodic: syntax.Periodic) -> None:
        self._frame, self._periodic = frame, periodic
        self._start: float | None = None
        self._value: int | None = None

    def arm(self, report: Callable[[float, float], None]) -> None:
        self._report = report
        self._frame.f_trace = self._trace
        sys.settrace(_TRACE_NO_CALL)

    def disarm(self) -> None:
        if self._frame.f_trace == self._trace:
            self._frame.f_trace = None
            sys.settrace(None)

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        statement, line = self._periodic.statement, frame.f_lineno
        is_inside = event != "return" and statement.lineno <= line <= (statement.end_lineno or 0)
        is_in_test = is_inside and line <= (statement.test.end_lineno or 0)
        if self._start is None:
            if is_in_test and (terms := evaluate(self._periodic.terms, frame)):
                self._value, dividend, period, remainder = terms
                self._set(terms[0] + ((remainder - dividend) % period or period))
                self._start = time.monotonic()
            return frame.f_trace
        if not is_in_test and self._value is not None:
            self._set(self._value)
            self._value = None
        if not is_inside:
            self._report(self._start, time.monotonic())
            self.disarm()
        return frame.f_trace

    def _set(self, value: int) -> None:
        counter, frame = self._periodic.counter, self._frame
        local = frame.f_locals  # Python writes this back to the frame when the trace returns
        if isinstance(counter, ast.Attribute):
            setattr(eval(ast.unparse(counter.value), frame.f_globals, local), counter.attr, value)
        else:
            (local if counter.id in local else frame.f_globals)[counter.id] = value
