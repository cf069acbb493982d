"""What a program's source says of the loops around one of its lines."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from ..core import user_code
from . import syntax

_CLOCKS = {"time", "monotonic", "perf_counter", "now"}


class Limit(NamedTuple):
    """A comparison that ends a loop once its two sides meet."""

    line: int
    gap: CodeType
    """Evaluates to the left side less the right, or to None while the comparison cannot end it."""
    counts: str
    """What its counter is: the loop's `own`, `derived` from that, set anew for each `pass` or for
    each `call` of the function, or that of the whole `job`."""


class Branch(NamedTuple):
    """Costly statements that run only in some iterations."""

    line: int
    """That of its test, or of the outermost one if branches are nested."""
    body: list[ast.stmt]
    test: ast.expr | None
    """With the tests that lead to it. None if it cannot be known ahead when that is true."""
    counters: dict[str, int | None]
    """Its variables that the loop counts up. One that starts with each pass has its first value."""


class Loop(NamedTuple):
    line: int
    is_for: bool
    limits: list[Limit]
    branches: list[Branch]
    does_more: bool
    """Whether costly statements follow the one that holds the line."""


def around(file: str, line: int) -> list[Loop] | None:
    """Returns the loops of one function, outermost first. None if the source cannot be read."""
    if (path := syntax.path_to(file, line)) is None:
        return None
    nodes = [x for x in path if isinstance(x, syntax.LOOPS) and syntax.holds(x.body, line)]
    return [_Body(node, line, [path[0], *nodes[:at]]).read(file) for at, node in enumerate(nodes)]


@functools.cache
def may_start_again(code: CodeType) -> bool:
    """Returns whether a generator of the program's own may outlast the iterator that it reads."""
    if not user_code.is_own(code.co_filename):
        return False
    loops = syntax.find(syntax.LOOPS, _functions_named(code.co_filename, code.co_name))
    return len(loops) != 1 or isinstance(loops[0], ast.While)


class _Body:
    def __init__(self, loop: Any, line: int, outer: list[Any]) -> None:
        """`outer` is its function, and the loops of that function which it is in."""
        self._loop, self._line, self._outer = loop, line, outer
        self._statements = list(syntax.statements(loop.body, line))
        self._own = set(syntax.variables_in(loop.target) if isinstance(loop, ast.For) else ())
        self._raised = {ast.unparse(x.target) for x in syntax.find(ast.AugAssign, loop.body)}
        self._assigned = _assignments(loop.body)
        self._flags = {
            name: values[0]
            for name, values in self._assigned.items()
            if len(values) == 1 and isinstance(values[0], (ast.Compare, ast.BoolOp))
        }

    def read(self, file: str) -> Loop:
        later = [x for x, guards in self._statements if x.lineno > self._line and not guards]
        does_more = syntax.is_costly(x for x in later if not isinstance(x, ast.If))
        branches = [*self._branches(), *self._branches_in_helpers(file)]
        is_for = isinstance(self._loop, ast.For)
        return Loop(self._loop.lineno, is_for, list(self._limits()), branches, does_more)

    def _ways_out(self) -> Iterator[list[ast.expr]]:
        """Yields the tests that must all hold for the loop to end."""
        if isinstance(self._loop, ast.While):
            yield from ([x] for x in _operands(self._loop.test, ast.And))
        for statement, guards in self._statements:
            if guards and isinstance(statement, (ast.Break, ast.Return)):
                *outer, last = (syntax.replaced(guard, self._flags) for guard in guards)
                yield from ([*outer, *_operands(x, ast.And)] for x in _operands(last, ast.Or))

    def _limits(self) -> Iterator[Limit]:
        for tests in (x for x in self._ways_out() if all(map(syntax.is_pure, x))):
            for test in tests:
                if not isinstance(test, ast.Compare) or len(test.ops) > 1 or _has_remainder(test):
                    continue
                if counts := self._counts(test):
                    others = syntax.all_of([other for other in tests if other is not test])
                    gap = ast.BinOp(test.left, ast.Sub(), test.comparators[0])
                    code = syntax.compiled(ast.IfExp(others, gap, ast.Constant(None)))
                    yield Limit(test.lineno, code, counts)

    def _counts(self, test: ast.expr) -> str | None:
        """None if the loop itself resets the counter, as it does one for early stopping."""
        names = set(syntax.variables_in(test))
        values = [value for name in names for value in self._assigned.get(name, ())]
        if any(isinstance(value, (ast.Constant, ast.IfExp)) for value in values):
            return None
        sources = {name for value in values for name in syntax.variables_in(value)}
        raised = names & self._raised
        if names & self._own or sources & self._own:
            return "own" if names & self._own else "derived"
        function, *loops = self._outer
        if raised & _assignments(loops[:1]).keys():
            return "pass"
        is_local = (
            isinstance(function, syntax.FUNCTIONS) and raised & _assignments([function]).keys()
        )
        return "call" if is_local else "job"

    def _branches(self) -> Iterator[Branch]:
        outer = range(0)  # the lines of the latest branch that is in no other
        for statement, guards in self._statements:
            is_nested = statement.lineno in outer
            if not isinstance(statement, ast.If) or (
                is_nested and not _has_remainder(statement.test)
            ):
                continue
            body, test = statement.body, statement.test
            if isinstance(body[0], ast.Continue) and statement in self._loop.body:
                body = self._loop.body[self._loop.body.index(statement) + 1 :]
                test = syntax.negated(test)
            if syntax.holds(body, self._line) or not syntax.is_costly(body):
                continue
            if isinstance(body[-1], (ast.Break, ast.Return, ast.Raise)):
                continue
            own_test = syntax.replaced(test, self._flags)
            if self._may_vary(own_test):
                outer = (
                    outer if is_nested else range(statement.lineno, (body[-1].end_lineno or 0) + 1)
                )
                tests = [*(syntax.replaced(x, self._flags) for x in guards), own_test]
                yield self._branch(outer.start, body, syntax.all_of(tests))

    def _may_vary(self, test: ast.expr) -> bool:
        is_counted = (self._own | self._raised).intersection(syntax.variables_in(test))
        return bool(is_counted) or _has_remainder(test) or _reads_clock(test)

    def _branch(self, line: int, body: list[ast.stmt], test: ast.expr) -> Branch:
        names = set(syntax.variables_in(test))
        counters = {
            x: self._first_value() if x in self._own else None
            for x in names & (self._own | self._raised)
        }
        is_opaque = (
            body[0].lineno == line  # a jump goes to the start of a line
            or _reads_clock(test)
            or bool(counters and names & _assignments(body).keys())
            or any(
                counters.keys() & syntax.variables_in(call) and not syntax.is_pure(call)
                for call in syntax.find(ast.Call, [test])
            )
        )
        return Branch(line, body, None if is_opaque else test, counters)

    def _first_value(self) -> int:
        for call in syntax.find(ast.Call, [self._loop.iter]):
            if syntax.called_name(call) in ("enumerate", "range"):
                has_start = len(call.args) > 1
                starts = (
                    call.args[:has_start] if syntax.called_name(call) == "range" else call.args[1:]
                )
                starts += [x.value for x in call.keywords]
                return next((x.value for x in starts if type(getattr(x, "value", 0.0)) is int), 0)
        return 0

    def _branches_in_helpers(self, file: str) -> Iterator[Branch]:
        """Yields the periodic statements of this file's functions that every iteration calls."""
        plain = (x for x, guards in self._statements if not (guards or syntax.blocks(x)))
        calls = syntax.find(ast.Call, [x for x in plain if not syntax.holds([x], self._line)])
        for name in dict.fromkeys(map(syntax.called_name, calls)):
            for function in _functions_named(file, name):
                for one, _ in syntax.statements(function.body, 0):
                    if (
                        isinstance(one, ast.If)
                        and _has_remainder(one.test)
                        and syntax.is_costly(one.body)
                    ):
                        yield Branch(one.lineno, [], None, {})


def _functions_named(file: str, name: str) -> list[Any]:
    functions = syntax.find(syntax.FUNCTIONS, [syntax.parse(file) or ast.Pass()])
    return [function for function in functions if function.name == name]


def _assignments(nodes: list[Any]) -> dict[str, list[ast.expr]]:
    values: dict[str, list[ast.expr]] = {}
    for statement in syntax.find(ast.Assign, nodes):
        for name in (x for target in statement.targets for x in syntax.variables_in(target)):
            values.setdefault(name, []).append(statement.value)
    return values


def _operands(test: ast.expr, operator: type) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and type(test.op) is operator else [test]


def _has_remainder(test: ast.expr) -> bool:
    return bool(syntax.find(ast.Mod, [test]))


def _reads_clock(test: ast.expr) -> bool:
    return any(syntax.called_name(call) in _CLOCKS for call in syntax.find(ast.Call, [test]))
