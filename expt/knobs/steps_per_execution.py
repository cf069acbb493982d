"""How many of Keras's steps run in one call."""

from expt.keys import key
from expt.knobs.base import ByHand, Edit, Profile


class StepsPerExecution(Edit):
    value: int | None = key(None, "Keras's steps in one call.", low=1)

    KEY = "script.steps_per_execution"
    NEEDS = "Keras's `fit`, on TensorFlow or JAX"

    def edits(self) -> dict[str, str]:
        return self.in_keras()

    def by_hand(self) -> list[ByHand]:
        return [ByHand("fit", statement=f"{{model}}.steps_per_execution = {self.value}")]

    def proposals(self, profile: Profile) -> dict[int, float]:
        """It saves about half a millisecond a step."""
        applies = profile.has("fit", but_not="batch_callbacks") and 0 < profile.step_ms < 10
        return {16: min(0.5 / profile.step_ms, 0.5)} if applies else {}


KNOB = StepsPerExecution
