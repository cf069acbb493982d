"""How far ahead the training input is prepared."""

from expt.keys import key
from expt.knobs.base import ByHand, Edit, Profile


class Prefetch(Edit):
    value: int | None = key(None, "Batches prepared ahead; in PyTorch, by each worker.", low=1)

    KEY = "script.prefetch"
    NEEDS = "a DataLoader with workers, a PyDataset or a tf.data set in `fit`"

    def edits(self) -> dict[str, str]:
        return self.in_torch("loaders") | self.in_keras()

    def by_hand(self) -> list[ByHand]:
        return [
            ByHand("loader", f"prefetch_factor={self.value}"),
            ByHand("py_dataset", words=f"set your PyDataset's max_queue_size to {self.value}"),
            ByHand("tf_data", words=f"end your data set with .prefetch({self.value})"),
        ]

    def proposals(self, profile: Profile) -> dict[int, float]:
        if profile.has("tf_data", but_not="prefetched"):
            return {2: 0.03}
        return {8: 0.0} if profile.workers and profile.input_share > 0.2 else {}


KNOB = Prefetch
