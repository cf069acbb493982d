"""Lightning's instrumentor: its loops keep counters of their progress, and a skip moves those."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import protocol
from .core.instrumentors import Instrumentor
from .core.recorder import Recorder
from .hurry import nest, periodic, value_stack
from .hurry.passes import CountedPass


def patch(module: Any, recorder: Recorder) -> None:
    recorder.guide.nests.register(module._FitLoop.run, _read)


def _read(frame: FrameType, loops: nest.Nest) -> bool:
    fit = value_stack.variables(frame)["self"]
    trainer, epochs, batches = fit.trainer, fit.epoch_progress, fit.epoch_loop.batch_progress

    def skip_batches(count: int) -> None:
        _advance(batches, count)
        fit._data_fetcher.fetched += count

    has_end, length = (fit.max_epochs or -1) > 0, trainer.num_training_batches
    epochs_left = fit.max_epochs - trainer.current_epoch - 1 if has_end else None
    loops.add(
        CountedPass(epochs_left, functools.partial(_advance, epochs)), trainer.enable_validation
    )
    batches_left = length - batches.current.ready if math.isfinite(length) else None
    loops.add(CountedPass(batches_left, skip_batches))
    if trainer.max_steps > 0:
        loops.limits.append(protocol.Limit("max_steps", trainer.max_steps - trainer.global_step))
    if trainer.enable_validation:
        _add_validation(trainer, loops)
    return True


def _advance(progress: Any, count: int) -> None:
    for tracker in (progress.current, progress.total):
        for stage in vars(tracker):
            vars(tracker)[stage] += count


def _add_validation(trainer: Any, loops: nest.Nest) -> None:
    period, epochs = trainer.val_check_batch, trainer.check_val_every_n_epoch
    if period is None or (epochs or 1) > 1:
        loops.unreachable.append("validation")
    elif math.isfinite(period) and period != trainer.num_training_batches:

        def make_due() -> Callable[[], None]:
            trainer.val_check_batch = 1
            return lambda: setattr(trainer, "val_check_batch", period)

        trigger = periodic.Method(trainer.fit_loop.epoch_loop, "on_advance_end", make_due)
        depth = len(loops.levels) - 1
        loops.recurrences.append(nest.Recurrence(depth, period, trigger))


INSTRUMENTOR = Instrumentor(
    "Lightning",
    oldest="2.0",
    newest="2.6",
    patches={"pytorch_lightning.loops.fit_loop": patch},
    runs_loops=False,
)
