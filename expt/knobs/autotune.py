"""tf.data's autotuning, whose thread can hold up the end of an epoch for seconds."""

from expt.keys import key
from expt.knobs.base import ByHand, Edit, Profile, edit_in


class Autotune(Edit):
    value: bool | None = key(None, "tf.data's autotuning, also of Keras's own input from arrays.")

    KEY = "script.autotune"
    NEEDS = "tf.data, or Keras's `fit` on TensorFlow"

    def edits(self) -> dict[str, str]:
        return edit_in("tensorflow", "tf_data", f"set_autotuning({self.value})")

    def by_hand(self) -> list[ByHand]:
        option = f"autotune.enabled = {self.value} in its tf.data.Options"
        return [ByHand("autotuned", words=f"give `fit` a tf.data set with {option}")]

    def proposals(self, profile: Profile) -> dict[bool, float]:
        """The script's own pipeline may need it, which slicing arrays does not."""
        is_likely = profile.epoch_change_share > 0.03 or not profile.has("tf_data")
        return {False: 0.05 * is_likely} if profile.has("autotuned") else {}


KNOB = Autotune
