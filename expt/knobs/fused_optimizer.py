"""An optimizer's update in one kernel, in PyTorch."""

from expt.keys import key
from expt.knobs.base import ByHand, Edit, Profile, edit_in


class FusedOptimizer(Edit):
    value: bool | None = key(None, "Fuse the optimizer's update.")

    KEY = "script.fused_optimizer"
    NEEDS = "PyTorch's own Adam, AdamW, SGD or Adagrad, with dense gradients"

    def edits(self) -> dict[str, str]:
        return edit_in("torch", "optimizers", f"fuse({self.value})")

    def by_hand(self) -> list[ByHand]:
        return [ByHand("unfused", f"fused={self.value}", ("Adam", "AdamW", "SGD", "Adagrad"))]

    def proposals(self, profile: Profile) -> dict[bool, float]:
        return {True: 0.08} if profile.has("unfused") else {}


KNOB = FusedOptimizer
