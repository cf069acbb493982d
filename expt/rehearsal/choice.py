"""Which of a program's loops is the one to time."""

import ast
import enum
from collections.abc import Iterable
from pathlib import Path, PurePath

from expt.hook._expt_hook.protocol import Source

_GRADIENTS = {"grad", "value_and_grad", "filter_grad", "filter_value_and_grad"}
"""JAX's, which programs often import by name."""
_TRAINING_CALLS = {
    *("fit", "train_on_batch", "apply_gradients", "minimize", "GradientTape", "backward"),
    *_GRADIENTS,
}
_INFERENCE_CALLS = {"predict", "evaluate", "predict_on_batch", "test_on_batch"}


class Priority(enum.IntEnum):
    """A loop is timed in preference to any of a lower priority."""

    NONE = 0
    FUNCTION = 1
    INFERENCE = 2
    TRAINING = 3


def priority(source: Source) -> Priority:
    if source.trains:
        return Priority.TRAINING
    if source.kind == "forward":
        return Priority.NONE  # a part of its optimizer's step
    if source.kind == "function" and source.dtype is None:
        return Priority.FUNCTION
    return Priority.INFERENCE


def matches(source: Source, key: str | None) -> bool:
    """Whether the user's `workload.loop` names this source. Without a key, all sources match."""
    if key is None or key in (source.kind, source.name):
        return True
    file, _, line = key.rpartition(":")
    parts = PurePath(file).parts
    return (
        bool(parts)
        and line == str(source.line)
        and PurePath(source.file).parts[-len(parts) :] == parts
    )


def expected_priority(files: Iterable[str]) -> Priority:
    """The best loop that these source files seem to hold, from the names that they call."""
    names: set[str] = set()
    for file in files:
        try:
            tree = ast.parse(Path(file).read_bytes())
        except (OSError, SyntaxError, ValueError, RecursionError):
            continue  # it may be gone, or written for a newer Python
        called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
        names |= _GRADIENTS & {function.id for function in called if isinstance(function, ast.Name)}
        names.update(function.attr for function in called if isinstance(function, ast.Attribute))
    if names & _TRAINING_CALLS:
        return Priority.TRAINING
    return Priority.INFERENCE if names & _INFERENCE_CALLS else Priority.NONE
