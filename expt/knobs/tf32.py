"""TensorFloat-32, in which recent NVIDIA GPUs may multiply float32 matrices."""

from typing import Any

from expt.hardware.gpus import AMPERE
from expt.keys import key
from expt.knobs.base import ANY, Knob, NoEffect

_TURN_OFF = {
    "tensorflow": "tensorflow.config.experimental.enable_tensor_float_32_execution(False)",
    "torch": "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False",
}


class Tf32(Knob):
    value: bool = key(True, "Allow TF32 on NVIDIA GPUs from Ampere on.")

    KEY = "precision.tf32"
    VARIABLES = {ANY: "NVIDIA_TF32_OVERRIDE"}
    MAY_BE_PRUNED = False

    def variables(self) -> dict[str, str]:
        if self.framework == "jax" and self.gpus:
            # XLA writes some products' kernels itself, and those ignore NVIDIA's variable.
            return super().variables() | {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}
        return super().variables()

    def statements(self) -> dict[str, str]:
        return {name: code for name, code in _TURN_OFF.items() if self.is_rank_of(name)}

    def why_idle(self) -> str | None:
        return None if self.gpus else "without a GPU, and no rank has one"

    def read_back(self, seen: Any, rank: Any) -> NoEffect | None:
        nvidia = sum(gpu.vendor == "nvidia" for gpu in rank.gpus)
        if self.is_set and (not nvidia or (seen.gpu_capability or AMPERE) < AMPERE):
            why = "TF32 exists only on NVIDIA GPUs from Ampere on"
            return NoEffect(why, {"nvidia_gpus": nvidia})
        return None


KNOB = Tf32
