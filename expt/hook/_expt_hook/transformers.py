"""The instrumentor of Hugging Face's Trainer: its length in steps, and its periodic work."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import protocol
from .core.instrumentors import Instrumentor
from .core.recorder import Recorder
from .hurry import nest, periodic, value_stack


def _patch(module: Any, recorder: Recorder) -> None:
    recorder.guide.nests.register(module.Trainer._inner_training_loop, _read)


def _read(frame: FrameType, loops: nest.Nest) -> bool:
    """Its epochs and steps are ordinary loops, which are read like the program's own."""
    trainer = value_stack.variables(frame)["self"]
    state, args = trainer.state, trainer.args
    loops.limits.append(protocol.Limit("max_steps", state.max_steps - state.global_step - 1))
    evaluates = getattr(args, "eval_strategy", None) or args.evaluation_strategy
    for flag, strategy, key in (
        ("should_evaluate", evaluates, "eval_steps"),
        ("should_save", args.save_strategy, "save_steps"),
    ):
        period = int(getattr(state, key, None) or getattr(args, key) or sys.maxsize)
        if strategy == "steps" and period <= state.max_steps:
            make_due = functools.partial(_raise_flag, trainer, flag)
            trigger = periodic.Method(trainer, "_maybe_log_save_evaluate", make_due)
            loops.recurrences.append(nest.Recurrence(len(loops.levels) + 1, period, trigger))
    return False


def _raise_flag(trainer: Any, flag: str) -> Callable[[], None]:
    setattr(trainer.control, flag, True)
    return lambda: None  # Trainer lowers it


INSTRUMENTOR = Instrumentor(
    "Transformers",
    oldest="4.30",
    newest="5.27",
    patches={"transformers.trainer": _patch},
    runs_loops=False,
)
