"""A share of the cores for each of the ranks that a script starts itself."""

from expt.keys import key
from expt.knobs.base import ByHand, Edit, Profile


class BindRanks(Edit):
    value: bool | None = key(None, "Give each rank that the script starts its own cores.")

    KEY = "script.bind_ranks"
    NEEDS = "a script that starts the ranks of `torch.distributed` itself"

    def edits(self) -> dict[str, str]:
        return self.in_torch("ranks")

    def by_hand(self) -> list[ByHand]:
        words = "give each rank its own cores, with os.sched_setaffinity and torch.set_num_threads"
        return [ByHand("own_ranks", words=words)] * bool(self.value)

    def proposals(self, profile: Profile) -> dict[bool, float]:
        return {True: 0.1} if profile.has("own_ranks") and profile.cpus > 1 else {}


KNOB = BindRanks
