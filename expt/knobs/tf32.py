"""TensorFloat-32, in which recent NVIDIA GPUs may multiply float32 matrices."""

from typing import Any

from expt.hardware.gpus import AMPERE
from expt.keys import key
from expt.knobs.base import ANY, Knob, NoEffect, Profile

_SWITCHES = {
    "tensorflow": "tensorflow.config.experimental.enable_tensor_float_32_execution({})",
    "torch": "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = {}",
}


class Tf32(Knob):
    value: bool | None = key(None, "TF32 on NVIDIA GPUs from Ampere on; null changes nothing.")

    KEY = "precision.tf32"
    VARIABLES = {ANY: "NVIDIA_TF32_OVERRIDE"}
    MAY_BE_PRUNED = False
    IS_INSIDE = True

    def variables(self) -> dict[str, str]:
        if self.value:
            return {}  # TensorFlow and JAX have it on, and the variable can only turn it off
        if self.framework == "jax" and self.gpus:
            # XLA writes some products' kernels itself, and those ignore NVIDIA's variable.
            return super().variables() | {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}
        return super().variables()

    def statements(self) -> dict[str, str]:
        names = ["torch"] if self.value else list(_SWITCHES)
        reached = (x for x in names if self.is_rank_of(x) or (self.is_script and self.value))
        return {name: _SWITCHES[name].format(self.value) for name in reached}

    def proposals(self, profile: Profile) -> dict[bool, float]:
        return {True: 0.2} if profile.has("tf32_off", "float32") else {}

    def why_idle(self) -> str | None:
        return None if self.gpus else "without a GPU, and no rank has one"

    def read_back(self, seen: Any, rank: Any) -> NoEffect | None:
        nvidia = sum(gpu.vendor == "nvidia" for gpu in rank.gpus)
        if self.value is False and (not nvidia or (seen.gpu_capability or AMPERE) < AMPERE):
            why = "TF32 exists only on NVIDIA GPUs from Ampere on"
            return NoEffect(why, {"nvidia_gpus": nvidia})
        return None


KNOB = Tf32
