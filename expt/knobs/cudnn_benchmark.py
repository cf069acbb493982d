"""Having cuDNN time its convolutions, and keep the fastest."""

from expt.keys import key
from expt.knobs.base import Edit, Profile


class CudnnBenchmark(Edit):
    value: bool | None = key(None, "Have cuDNN time its convolution algorithms.")

    KEY = "script.cudnn_benchmark"
    NEEDS = "PyTorch, in a script that does not set it itself"
    EXPRESSION = "torch.backends.cudnn.benchmark"

    def edits(self) -> dict[str, str]:
        return {"torch": f"torch.backends.cudnn.benchmark = {self.value}"}

    def proposals(self, profile: Profile) -> dict[bool, float]:
        """A script that asks for determinism would lose it."""
        applies = profile.has("gpu", "convolutions", but_not="cudnn_benchmark")
        return {True: 0.05} if applies and not profile.has("cudnn_deterministic") else {}


KNOB = CudnnBenchmark
