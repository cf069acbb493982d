"""Compiling the model: `torch.compile`, or Keras's `jit_compile`."""

from expt.keys import key
from expt.knobs.base import ByHand, Edit, Profile

_SHORT_STEP_MS = 10
_LONG_JOB_SECONDS = 300
"""A shorter job would hardly win back the time that PyTorch takes to compile."""


class Compile(Edit):
    value: bool | None = key(None, "Compile the model, with torch.compile or XLA.")

    KEY = "script.compile"
    NEEDS = "a PyTorch module that the script calls, or Keras's `fit` with layers that XLA supports"
    MAY_REDRAW = True

    def edits(self) -> dict[str, str]:
        return self.in_torch("models") | self.in_keras()

    def by_hand(self) -> list[ByHand]:
        in_keras = ByHand("fit", statement=f"{{model}}.jit_compile = {self.value}")
        if self.value:
            return [in_keras, ByHand("model", statement="{model}.compile()")]
        return [in_keras, ByHand("model", words="leave torch.compile out")]

    def proposals(self, profile: Profile) -> dict[bool, float]:
        if profile.has("fit"):  # on a CPU, XLA gains only where operations are small
            is_worth = profile.has("compiled") or profile.step_ms < _SHORT_STEP_MS
            return {not profile.has("compiled"): 0.0} if is_worth else {}
        is_long = (profile.job_seconds or _LONG_JOB_SECONDS) >= _LONG_JOB_SECONDS
        applies = profile.has("model", but_not="compiled") and not profile.has("double_backward")
        return {True: 0.0} if is_long and applies else {}


KNOB = Compile
