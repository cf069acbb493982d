"""oneDNN's CPU kernels, in TensorFlow and PyTorch."""

from typing import Any

from expt.keys import key
from expt.knobs.base import INFERENCE_RUNTIMES, Knob, NoEffect


class OneDnn(Knob):
    value: bool | None = key(None, "oneDNN's kernels; null leaves it to TensorFlow.")

    KEY = "runtime.onednn"
    VARIABLES = {"tensorflow": "TF_ENABLE_ONEDNN_OPTS"}
    OBSERVED_AS = "onednn"

    def statements(self) -> dict[str, str]:
        switch = f"torch.backends.mkldnn.enabled = {self.value}"
        return {"torch": switch} if self.is_rank_of("torch") else {}

    def why_ignored(self) -> str | None:
        if self.framework == "torch" and self.is_program:
            return "only torch.backends.mkldnn.enabled switches PyTorch's kernels"
        title = (INFERENCE_RUNTIMES | {"jax": "JAX"}).get(self.framework)
        return title and f"it switches TensorFlow's kernels, and not {title}'s"

    def read_back(self, seen: Any, rank: Any) -> NoEffect | None:
        if self.is_set and seen.onednn not in (None, self.value):
            state = "on" if seen.onednn else "off"
            why = f"oneDNN stayed {state}; the program or this build of TensorFlow decides it"
            return NoEffect(why, {"active": seen.onednn})
        return None

    def values_to_try(self) -> list[bool]:
        return [False, True] if self.framework == "tensorflow" or self.is_rank_of("torch") else []

    def likely_gains(self) -> dict[bool, float]:
        return {True: 0.15}


KNOB = OneDnn
