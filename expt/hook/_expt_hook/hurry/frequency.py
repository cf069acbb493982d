"""How often a branch's test will be true, found by trying it on its counters' coming values."""

from __future__ import annotations

import ast
import math
import numbers
from types import FrameType
from typing import Any, NamedTuple

from . import syntax
from .loops import Branch
from .nest import evaluate

_MOST_TRIED = 300_000
_NEAR = 4


class Frequency(NamedTuple):
    hits: int
    iterations: float
    is_usual: bool
    """Whether it is true in most iterations just now, so that those already hold its time."""


def counter_values(branch: Branch, frame: FrameType) -> dict[str, int]:
    """Returns the whole numbers among the variables of a branch's test."""
    names = syntax.variables_in(branch.test) if branch.test else []
    values = {name: evaluate(compile(name, "<expt>", "eval"), frame) for name in names}
    return {
        name: int(value)
        for name, value in values.items()
        if isinstance(value, numbers.Integral) and not isinstance(value, bool)
    }


def find(
    branch: Branch, frame: FrameType, rates: dict[str, float], ahead: float, left: int | None
) -> Frequency | None:
    """Returns it over the job's `ahead` iterations, or over one pass of an inner loop that has
    `left`. `rates` is how far variables were seen to move in an iteration. None if it fails."""
    if branch.test is None:
        return None
    values = counter_values(branch, frame)
    rates = {name: 1.0 for name in branch.counters if name in values} | rates
    if not rates:
        return Frequency(0, ahead, False)
    slowest, first = min(1.0, *rates.values()), 1
    starts = [branch.counters.get(name) for name in rates]
    if left is not None and len(starts) == 1 and starts[0] is not None:
        [(name, rate)] = rates.items()
        first = -round((values[name] - starts[0]) / rate)
        ahead = left + 1 - first
    ticks = min(math.ceil(ahead * slowest), _MOST_TRIED)
    moving: dict[str, ast.expr] = {  # as names, which are unparsed as they stand
        name: ast.Name(f"({values[name]} + int({rate / slowest} * _tick))")
        for name, rate in rates.items()
    }
    constants: dict[str, Any] = {}
    test = ast.unparse(_folded(syntax.replaced(branch.test, moving), frame, constants))
    try:
        count = eval(f"lambda ticks: sum(1 for _tick in ticks if {test})", constants)
        is_usual = count(range(_NEAR)) > _NEAR / 2
        return Frequency(count(range(first, first + ticks)), ticks / slowest, is_usual)
    except Exception:
        return None


def _folded(node: Any, frame: FrameType, constants: dict[str, Any]) -> Any:
    """Returns the expression with each part that does not move evaluated once, into `constants`."""

    class Folder(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if not isinstance(node, ast.expr) or "_tick" in ast.unparse(node):
                return self.generic_visit(node)
            name = f"_{len(constants)}"
            constants[name] = evaluate(syntax.compiled(node), frame)
            return ast.Name(name, ast.Load())

    return Folder().visit(node)
