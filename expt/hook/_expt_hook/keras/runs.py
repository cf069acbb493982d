"""How far one call of `fit`, `evaluate` or `predict` has got, and how to end its passes early."""

from __future__ import annotations

from typing import Any

from ..hurry.nest import Nest
from ..hurry.passes import CountedPass, InputPass, Pass

_STOP_FLAGS = {"fit": "stop_training", "evaluate": "stop_evaluating"}


class Run:
    """Keras ends a pass when its model's flag is set, and `fit` too unless that is cleared."""

    def __init__(self, model: Any, method: str, options: dict[str, Any]) -> None:
        self.model, self._method = model, method
        has_data = options.get("validation_data") is not None
        self._validates = has_data or bool(options.get("validation_split"))
        self._validates_seldom = options.get("validation_freq", 1) != 1
        self._steps: InputPass | None = None
        self._epoch = self._epochs = self._skipped_epochs = 0
        self._is_hurried = False

    def begin_epoch(self, epoch: int) -> None:
        self._epoch, self._steps = epoch, None

    def count_step(self, params: dict[str, Any], batch: int) -> InputPass:
        """Returns the pass, of which the step with this number has just ended."""
        if self._steps is None:
            self._epochs = params.get("epochs") or 1
            self._steps = InputPass(params.get("steps"))
            self._steps.can_skip = hasattr(self.model, _STOP_FLAGS.get(self._method, ""))
        self._steps.count_taken(batch + 1 - self._steps.taken)
        return self._steps

    def end_pass_if_cut_short(self) -> None:
        if self._steps and self._steps.is_cut_short():
            self._is_hurried = True
            setattr(self.model, _STOP_FLAGS[self._method], True)

    def end_epoch(self) -> None:
        if self._is_hurried or self._skipped_epochs:
            self.model.stop_training = self._epochs_left() <= 0

    def add_to(self, nest: Nest) -> None:
        if self._method == "fit":
            nest.add(CountedPass(self._epochs_left(), self._skip_epochs), self._validates)
        nest.add(self._steps or Pass())
        nest.unreachable += ["validation"] * self._validates_seldom

    def _epochs_left(self) -> int:
        return self._epochs - self._epoch - 1 - self._skipped_epochs

    def _skip_epochs(self, count: int) -> None:
        self._skipped_epochs += count
