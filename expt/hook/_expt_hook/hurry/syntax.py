"""What a program's source says of the loops around one of its lines."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from ..core import user_code

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.While)
_TRAINING_CALLS = {"backward", "apply_gradients", "minimize", "train_on_batch", "GradientTape"}
_PURE_CALLS = {"len", "int", "min", "max"}
_CHEAP_CALLS = {
    *_PURE_CALLS,
    *("print", "format", "float", "round", "sum", "item", "append", "time", "perf_counter"),
    *("log", "info", "debug", "write", "flush", "add_scalar", "set_description", "set_postfix"),
}


class Limit(NamedTuple):
    """A comparison that ends a loop once its two sides meet."""

    line: int
    gap: CodeType
    """Evaluates to the left side less the right, or to None while the comparison cannot end it."""
    is_of_own_counter: bool


class Periodic(NamedTuple):
    """A statement such as `if step % 500 == 0:`."""

    statement: ast.If
    counter: ast.Name | ast.Attribute
    terms: CodeType
    """Evaluates to the counter, the dividend, the period and the remainder."""


class Loop(NamedTuple):
    line: int
    is_for: bool
    limits: list[Limit]
    periodic: list[Periodic]


def loops_around(file: str, line: int) -> list[Loop] | None:
    """Returns the loops of one function, outermost first. None if the source cannot be read."""
    if (path := _path_to(file, line)) is None:
        return None
    loops = [x for x in path if isinstance(x, _LOOPS) and _holds(x.body, line)]
    return [
        Loop(x.lineno, isinstance(x, ast.For), list(_limits(x, line)), list(_periodic(x, line)))
        for x in loops
    ]


def later_training(file: str, line: int, after: int) -> Iterator[CodeType | None]:
    """Yields for each statement that trains again, once the call at `line` and all up to the line
    `after` are over: its condition, or None if that cannot be evaluated beforehand."""
    path, tree = _path_to(file, line), _parse(file)
    if not (path and tree):
        return
    calls = [x for x in ast.walk(path[-1]) if isinstance(x, ast.Call)]
    trainers = _training_functions(tree) | {
        ast.unparse(x.func) for x in calls if _name(x) in ("fit", "train", "learn")
    }
    for parent, child in zip(path, path[1:]):
        block = next(x for x in _blocks(parent) if child in x)
        later = [x for x in block if x.lineno > max(after, child.end_lineno or 0)]
        for statement, guards in _statements(later, line, enters_loops=True):
            if not _blocks(statement) and _trains(statement, trainers):
                is_known = all(map(_is_pure, guards))
                yield _compile(_all_of(guards)) if is_known else None


@functools.cache
def may_start_again(code: CodeType) -> bool:
    """Returns whether a generator of the program's own may outlast the iterator that it reads."""
    if not user_code.is_own(code.co_filename):
        return False
    tree = _parse(code.co_filename)
    same = (x for x in ast.walk(tree or ast.Pass()) if getattr(x, "name", None) == code.co_name)
    loops = [x for function in same for x in ast.walk(function) if isinstance(x, _LOOPS)]
    return len(loops) != 1 or isinstance(loops[0], ast.While)


@functools.cache
def _parse(file: str) -> ast.Module | None:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return None
    return tree if tree.body else None


def _path_to(file: str, line: int) -> list[Any] | None:
    """Returns the function or module that holds a line, and the statements down to that line."""
    path: list[Any] = [_parse(file)]
    while inner := [x for block in _blocks(path[-1]) for x in block if _holds([x], line)]:
        path = inner[:1] if isinstance(inner[0], _FUNCTIONS) else [*path, inner[0]]
    return path if path[0] else None


def _blocks(node: Any) -> list[list[Any]]:
    names = ("body", "handlers", "orelse", "finalbody")
    return [block for name in names if isinstance(block := getattr(node, name, None), list)]


def _holds(block: Sequence[ast.stmt], line: int) -> bool:
    return bool(block) and block[0].lineno <= line <= (block[-1].end_lineno or 0)


def _statements(
    block: list[ast.stmt], line: int, guards: tuple[ast.expr, ...] = (), enters_loops: bool = False
) -> Iterator[tuple[ast.stmt, tuple[ast.expr, ...]]]:
    """Yields a block's statements at any depth, each with the tests that lead to it and not to
    `line`."""
    for statement in block:
        if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
            continue
        yield statement, guards
        if isinstance(statement, ast.If):
            negated = ast.UnaryOp(ast.Not(), statement.test)
            for inner, test in ((statement.body, statement.test), (statement.orelse, negated)):
                more = guards if _holds(inner, line) else (*guards, test)
                yield from _statements(inner, line, more, enters_loops)
        elif isinstance(statement, (ast.With, ast.Try)) or (
            enters_loops and isinstance(statement, _LOOPS)
        ):
            yield from _statements(statement.body, line, guards, enters_loops)


def _operands(test: ast.expr, operator: type) -> list[ast.expr]:
    is_joined = isinstance(test, ast.BoolOp) and isinstance(test.op, operator)
    return list(getattr(test, "values", ())) if is_joined else [test]


def _limits(loop: ast.For | ast.While, line: int) -> Iterator[Limit]:
    ways_out = [[x] for x in _operands(loop.test, ast.And)] if isinstance(loop, ast.While) else []
    for statement, guards in _statements(loop.body, line):
        if guards and isinstance(statement, (ast.Break, ast.Return)):
            ways_out += [
                [*guards[:-1], *_operands(x, ast.And)] for x in _operands(guards[-1], ast.Or)
            ]
    targets = ast.walk(loop.target) if isinstance(loop, ast.For) else iter(())
    own = {x.id for x in targets if isinstance(x, ast.Name)}
    for tests in (x for x in ways_out if all(map(_is_pure, x))):
        for test in tests:
            if isinstance(test, ast.Compare) and len(test.ops) == 1 and not _remainders(test):
                others = _all_of([other for other in tests if other is not test])
                gap = ast.BinOp(test.left, ast.Sub(), test.comparators[0])
                names = {x.id for x in ast.walk(test) if isinstance(x, ast.Name)}
                code = _compile(ast.IfExp(others, gap, ast.Constant(None)))
                yield Limit(test.lineno, code, bool(names & own))


def _periodic(loop: ast.For | ast.While, line: int) -> Iterator[Periodic]:
    for statement, _ in _statements(loop.body, line):
        if not isinstance(statement, ast.If) or _holds([statement], line):
            continue
        calls = (x for part in statement.body for x in ast.walk(part) if isinstance(x, ast.Call))
        if all(_name(call) in _CHEAP_CALLS for call in calls):
            continue
        for division, remainder in _remainders(statement.test)[:1]:
            names = (x for x in ast.walk(division.left) if isinstance(x, (ast.Name, ast.Attribute)))
            if (counter := next(names, None)) and _is_pure(division) and _is_pure(remainder):
                terms = ast.Tuple([counter, division.left, division.right, remainder], ast.Load())
                yield Periodic(statement, counter, _compile(terms))


def _remainders(test: ast.expr) -> list[tuple[ast.BinOp, ast.expr]]:
    """Returns each `a % b` that is tested, with the value for which the test is true."""
    found: list[tuple[ast.expr, ast.expr]] = []
    for node in ast.walk(test):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq):
            found.append((node.left, node.comparators[0]))
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            found.append((node.operand, ast.Constant(0)))
    return [(x, rest) for x, rest in found if isinstance(x, ast.BinOp) and type(x.op) is ast.Mod]


def _training_functions(tree: ast.Module) -> set[str]:
    functions = [x for x in tree.body if isinstance(x, _FUNCTIONS)]
    names: set[str] = set()
    while more := {x.name for x in functions if _trains(x, names)} - names:
        names |= more
    return names


def _trains(node: ast.AST, trainers: set[str]) -> bool:
    for call in (x for x in ast.walk(node) if isinstance(x, ast.Call)):
        is_fit = _name(call) == "fit" and any(x.arg == "epochs" for x in call.keywords)
        if is_fit or _name(call) in _TRAINING_CALLS or ast.unparse(call.func) in trainers:
            return True
    return False


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _is_pure(expression: ast.expr) -> bool:
    """Returns whether evaluating it once more changes nothing."""
    return not any(
        isinstance(node, (ast.NamedExpr, ast.Await, ast.Yield))
        or (isinstance(node, ast.Call) and getattr(node.func, "id", None) not in _PURE_CALLS)
        for node in ast.walk(expression)
    )


def _all_of(tests: Sequence[ast.expr]) -> ast.expr:
    return ast.BoolOp(ast.And(), [ast.Constant(True), ast.Constant(True), *tests])


def _compile(expression: ast.expr) -> CodeType:
    return compile(ast.unparse(expression), "<expt>", "eval")
