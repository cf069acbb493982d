"""The processes or threads that prepare the training input."""

import math

from expt.keys import key
from expt.knobs.base import ByHand, Edit, Profile, edit_in


class Workers(Edit):
    value: int | None = key(None, "Workers of the training input.", low=0, high=4096)

    KEY = "script.workers"
    NEEDS = "a DataLoader, a PyDataset or a serial Dataset.map"

    def edits(self) -> dict[str, str]:
        in_tf_data = edit_in("tensorflow", "tf_data", f"map_in_parallel({self.value})")
        return self.in_torch("loaders") | self.in_keras() | in_tf_data

    def by_hand(self) -> list[ByHand]:
        return [
            ByHand("loader", f"num_workers={self.value}"),
            ByHand("py_dataset", words=f"set your PyDataset's workers to {self.value}"),
            ByHand("serial_map", words=f"pass num_parallel_calls={self.value} to Dataset.map"),
        ]

    def proposals(self, profile: Profile) -> dict[int, float]:
        """Enough to keep up, and twice that. They may only wait, so 4 fit on any machine."""
        share, most = min(profile.input_share, 0.97), max(profile.cpus - 1, 4)
        if profile.has("serial_map") or profile.has("py_dataset"):  # whose waits are in the graph
            return {min(most, 16): 0.05}
        if not profile.has("indexed_loader") or share < 0.05:
            return {}
        needed = max(profile.workers, 1) / (1 - share) * (1 if profile.workers else share)
        enough = min(2 ** math.ceil(math.log2(max(needed, 2))), most)
        counts = {min(2 * enough, most): 0.0, enough: min(share, 0.5)}
        return {count: gain for count, gain in counts.items() if count > profile.workers}


KNOB = Workers
