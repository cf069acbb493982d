"""A thread pool of tf.data's own."""

from expt.keys import key
from expt.knobs.base import ByHand, Edit, Profile


class InputThreads(Edit):
    value: int | None = key(None, "The size of a private thread pool for tf.data.", low=1)

    KEY = "script.input_threads"
    NEEDS = "a tf.data set in `fit`"

    def edits(self) -> dict[str, str]:
        return self.in_keras()

    def by_hand(self) -> list[ByHand]:
        option = "threading.private_threadpool_size"
        return [ByHand("tf_data", words=f"set {option} to {self.value} in tf.data.Options")]

    def proposals(self, profile: Profile) -> dict[int, float]:
        return {profile.cpus // 2: 0.0} if profile.has("tf_data") and profile.cpus >= 8 else {}


KNOB = InputThreads
