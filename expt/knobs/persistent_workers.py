"""Keeping a DataLoader's workers from one epoch to the next."""

from expt.keys import key
from expt.knobs.base import ByHand, Edit, Profile


class PersistentWorkers(Edit):
    value: bool | None = key(None, "Keep the loader's workers between epochs.")

    KEY = "script.persistent_workers"
    NEEDS = "a DataLoader with workers"

    def edits(self) -> dict[str, str]:
        return self.in_torch("loaders")

    def by_hand(self) -> list[ByHand]:
        return [ByHand("loader", f"persistent_workers={self.value}")]

    def proposals(self, profile: Profile) -> dict[bool, float]:
        """A late change to what workers read could go unseen, so it must be worth that risk."""
        is_worth = profile.workers and profile.epoch_change_share >= 0.1
        return {True: 0.0} if is_worth and profile.has(but_not="persistent_workers") else {}


KNOB = PersistentWorkers
