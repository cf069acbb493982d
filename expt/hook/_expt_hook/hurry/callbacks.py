"""Periodic work in a program's callbacks, which no loop's source shows and nothing can trigger."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from . import syntax

_LIBRARY_HOOK = re.compile(r"on_\w+|training_step")
_COUNTER = re.compile(r"step|iter|epoch|batch(?!_size)")
_AVERAGED_PERIOD = 20
"""Work that comes every so many steps or more often is in the steps' own time."""


def periodic_lines(file: str) -> Iterator[int]:
    """Yields the first line of each costly block under a test like `step % 500 == 0`."""
    tree = [syntax.parse(file) or ast.Pass()]
    called = {id(call.func) for call in syntax.find(ast.Call, tree)}
    values = (x for x in syntax.find((ast.Name, ast.Attribute), tree) if id(x) not in called)
    handed_on = {getattr(x, "attr", None) or x.id for x in values}
    for function in syntax.find(syntax.FUNCTIONS, tree):
        if function.name in handed_on or _LIBRARY_HOOK.fullmatch(function.name):
            for one, _ in syntax.statements(function.body, 0):
                if isinstance(one, ast.If) and _is_rare(one.test) and syntax.is_costly(one.body):
                    yield one.body[0].lineno


def _is_rare(test: ast.expr) -> bool:
    for operation in syntax.find(ast.BinOp, [test]):
        counter, period = ast.unparse(operation.left), getattr(operation.right, "value", None)
        is_averaged = type(period) is int and period <= _AVERAGED_PERIOD and "epoch" not in counter
        if isinstance(operation.op, ast.Mod) and _COUNTER.search(counter) and not is_averaged:
            return True
    return False
