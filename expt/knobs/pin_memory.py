"""Page-locked batches, which reach a GPU sooner."""

from expt.keys import key
from expt.knobs.base import ByHand, Edit, Profile


class PinMemory(Edit):
    value: bool | None = key(None, "Have the loader pin its batches in memory.")

    KEY = "script.pin_memory"
    NEEDS = "a DataLoader and a GPU"

    def edits(self) -> dict[str, str]:
        return self.in_torch("loaders")

    def by_hand(self) -> list[ByHand]:
        return [ByHand("loader", f"pin_memory={self.value}")]

    def proposals(self, profile: Profile) -> dict[bool, float]:
        """Without workers, the loop itself would do the pinning."""
        has_workers = profile.workers or self.values["script.workers"]
        return {True: 0.03} if has_workers and profile.has("gpu", but_not="pinned") else {}


KNOB = PinMemory
