"""Whether a program trains again once its outermost loop is over."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from . import syntax
from .nest import Nest, evaluate
from .periodic import TRACE_NO_CALL

_UPDATES = {"backward", "apply_gradients", "minimize", "train_on_batch", "GradientTape"}


class LaterTraining(NamedTuple):
    is_certain: bool
    """False if it depends on a test that cannot be evaluated beforehand."""
    frame: FrameType
    last_line: int


def find(nest: Nest) -> list[LaterTraining]:
    """Returns the statements that will or may train, those of the outermost caller first."""
    found = []
    for frame, first_line in nest.callers:
        file, line = frame.f_code.co_filename, frame.f_lineno
        for statement, guards in _training_statements(file, line, first_line):
            is_known = all(map(syntax.is_pure, guards))
            if not is_known or evaluate(syntax.compiled(syntax.all_of(guards)), frame):
                found.append(LaterTraining(is_known, frame, statement.end_lineno or 0))
    return found


def fence(later: list[LaterTraining], on_passing: Callable[[], None]) -> Callable[[], None]:
    """Has `on_passing` called if the program gets past the last of those statements, which it does
    if they train too briefly to be hurried. Returns a function that takes the fence down."""
    frame = later[0].frame
    last_line = max(one.last_line for one in later if one.frame is frame)

    def take_down() -> None:
        frame.f_trace = None
        sys.settrace(None)

    def trace(_: FrameType, event: str, __: Any) -> Any:
        if event == "return" or frame.f_lineno > last_line:
            take_down()
            on_passing()
        return frame.f_trace

    frame.f_trace = trace
    sys.settrace(TRACE_NO_CALL)
    return take_down


def _training_statements(
    file: str, line: int, after: int
) -> Iterator[tuple[ast.stmt, tuple[ast.expr, ...]]]:
    """Yields those that follow the call at `line` and all that is around the line `after`."""
    path, tree = syntax.path_to(file, line), syntax.parse(file)
    if not (path and tree):
        return
    running = [x for x in syntax.find(ast.Call, path[-1:]) if x.lineno <= line <= x.end_lineno]
    is_in_loop = after < line
    trainers = {ast.unparse(call.func) for call in running[:1] if not is_in_loop}
    functions = syntax.find(syntax.FUNCTIONS, [tree])
    updates = _UPDATES | {x.name for x in functions if _calls_any(x, _UPDATES)}
    while more := {x.name for x in functions if _trains(x, trainers, updates)} - trainers:
        trainers |= more
    for parent, child in zip(path, path[1:]):
        block = next(x for x in syntax.blocks(parent) if child in x)
        if child.lineno <= after:
            following = block[block.index(child) + 1 :]
            for statement, guards in syntax.statements(following, line):
                is_leaf = isinstance(statement, syntax.LOOPS) or not syntax.blocks(statement)
                if is_leaf and _trains(statement, trainers, updates):
                    yield statement, guards


def _trains(node: ast.AST, trainers: set[str], updates: set[str]) -> bool:
    """Returns whether it has a loop of updates, a `fit` of epochs, or a call of either."""
    if any(_calls_any(loop, updates) for loop in syntax.find(syntax.LOOPS, [node])):
        return True
    for call in syntax.find(ast.Call, [node]):
        name = syntax.called_name(call)
        sets_mode = name == "train" and isinstance(call.func, ast.Attribute) and not call.args
        if ast.unparse(call.func) in trainers or (name in trainers and not sets_mode):
            return True
        if name == "fit" and any(x.arg == "epochs" for x in call.keywords):
            return True
    return False


def _calls_any(node: ast.AST, names: set[str]) -> bool:
    return any(syntax.called_name(call) in names for call in syntax.find(ast.Call, [node]))
