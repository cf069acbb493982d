"""Reading a program's source: the statements around a line, and what their expressions do."""

from __future__ import annotations

import ast
import copy
import functools
import linecache
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.While)
VARIABLES = (ast.Name, ast.Attribute, ast.Subscript)

_PURE_CALLS = {"len", "int", "min", "max"}
_CHEAP_CALLS = {
    *_PURE_CALLS,
    *("print", "format", "float", "round", "str", "sum", "mean", "item", "append", "time"),
    *("log", "info", "debug", "write", "flush", "add_scalar", "set_description", "set_postfix"),
    *("train", "eval", "step", "zero_grad", "set_epoch", "range", "tqdm", "update", "close"),
}


@functools.cache
def parse(file: str) -> ast.Module | None:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return None
    return tree if tree.body else None


def path_to(file: str, line: int) -> list[Any] | None:
    """Returns the function or module that holds a line, and the statements down to that line."""
    path: list[Any] = [parse(file)]
    while inner := [x for block in blocks(path[-1]) for x in block if holds([x], line)]:
        path = inner[:1] if isinstance(inner[0], FUNCTIONS) else [*path, inner[0]]
    return path if path[0] else None


def blocks(node: Any) -> list[list[Any]]:
    names = ("body", "handlers", "orelse", "finalbody")
    return [block for name in names if isinstance(block := getattr(node, name, None), list)]


def holds(block: Sequence[ast.stmt], line: int) -> bool:
    return bool(block) and block[0].lineno <= line <= (block[-1].end_lineno or 0)


def statements(
    block: list[ast.stmt], line: int, guards: tuple[ast.expr, ...] = ()
) -> Iterator[tuple[ast.stmt, tuple[ast.expr, ...]]]:
    """Yields a block's statements, and those in its `if`, `with` and `try`. Each comes with the
    tests that lead to it and not to `line`."""
    for statement in block:
        if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            continue
        yield statement, guards
        if isinstance(statement, ast.If):
            test = statement.test
            for inner, guard in ((statement.body, test), (statement.orelse, negated(test))):
                yield from statements(
                    inner, line, guards if holds(inner, line) else (*guards, guard)
                )
        elif isinstance(statement, (ast.With, ast.Try)):
            yield from statements(statement.body, line, guards)


def find(kinds: Any, nodes: Iterable[ast.AST]) -> list[Any]:
    """Returns the nodes of these kinds, at any depth."""
    return [x for node in nodes for x in ast.walk(node) if isinstance(x, kinds)]


def variables_in(node: ast.AST) -> list[str]:
    """Returns the text of each variable, such as `step` or `self.step`, but not of its parts."""
    if isinstance(node, VARIABLES):
        return [ast.unparse(node)]
    parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return [name for part in parts for name in variables_in(part)]


def replaced(expression: ast.expr, replacements: Mapping[str, ast.expr]) -> Any:
    """Returns a copy in which the variables with these texts are replaced."""

    class Replacer(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if isinstance(node, VARIABLES):
                return replacements.get(ast.unparse(node), node)
            return self.generic_visit(node)

    return Replacer().visit(copy.deepcopy(expression))


def called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def is_costly(block: Iterable[ast.AST]) -> bool:
    """Returns whether it calls anything but logging and bookkeeping."""
    return any(
        called_name(call) not in _CHEAP_CALLS
        or (called_name(call) in ("train", "eval") and call.args)
        for call in find(ast.Call, block)
    )


def is_pure(expression: ast.expr) -> bool:
    """Returns whether evaluating it once more changes nothing."""
    calls = find(ast.Call, [expression])
    is_plain = not find((ast.NamedExpr, ast.Await, ast.Yield), [expression])
    return is_plain and all(getattr(call.func, "id", None) in _PURE_CALLS for call in calls)


def negated(test: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), test)


def all_of(tests: Sequence[ast.expr]) -> ast.expr:
    return ast.BoolOp(ast.And(), [ast.Constant(True), ast.Constant(True), *tests])


def compiled(expression: ast.expr) -> CodeType:
    return compile(ast.unparse(expression), "<expt>", "eval")
