"""Periodic work in a program's callbacks, which no loop's source shows and nothing can trigger."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterator

from . import syntax

_LIBRARY_HOOK = re.compile(r"on_\w+|training_step")
_HOOK_DEFINITION = re.compile(rf"def ({_LIBRARY_HOOK.pattern})")
_COUNTER = re.compile(r"step|iter|epoch|batch(?!_size)")
_AVERAGED_PERIOD = 20
"""Work that comes every so many steps or more often is in the steps' own time."""


def periodic_lines(file: str, leads_to_loop: bool) -> Iterator[int]:
    """Yields the first line of each costly block under a test like `step % 500 == 0`.

    In a file that does not lead to the loop, only a library's hooks are taken for callbacks.
    """
    if not (leads_to_loop or _HOOK_DEFINITION.search("".join(linecache.getlines(file)))):
        return
    tree = [syntax.parse(file) or ast.Pass()]
    called = {id(call.func) for call in syntax.find(ast.Call, tree)}
    values = (x for x in syntax.find((ast.Name, ast.Attribute), tree) if id(x) not in called)
    handed_on = {getattr(x, "attr", None) or x.id for x in values if leads_to_loop}
    for function in syntax.find(syntax.FUNCTIONS, tree):
        if function.name in handed_on or _LIBRARY_HOOK.fullmatch(function.name):
            for one, _ in syntax.statements(function.body, 0):
                if not isinstance(one, ast.If) or isinstance(one.body[-1], ast.Raise):
                    continue
                if _is_rare(one.test) and syntax.is_costly(one.body):
                    yield one.body[0].lineno


def _is_rare(test: ast.expr) -> bool:
    for operation in syntax.find(ast.BinOp, [test]):
        counter, period = ast.unparse(operation.left), getattr(operation.right, "value", None)
        is_averaged = type(period) is int and period <= _AVERAGED_PERIOD and "epoch" not in counter
        is_counter = isinstance(operation.left, (*syntax.VARIABLES, ast.BinOp))
        is_counter = is_counter and bool(_COUNTER.search(counter))
        if isinstance(operation.op, ast.Mod) and is_counter and not is_averaged:
            return True
    return False
