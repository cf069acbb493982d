"""The pool that runs several operations at once."""

from expt import limits
from expt.keys import key
from expt.knobs.intra_op import Pool


class InterOp(Pool):
    value: int = key(0, "Threads that run operations at once.", low=0, high=limits.THREADS)

    KEY = "threading.inter_op"
    VARIABLES = {"tensorflow": "TF_NUM_INTEROP_THREADS"}

    def statements(self) -> dict[str, str]:
        call = f"torch.set_num_interop_threads({self.value})"
        return {"torch": call} if self.is_rank_of("torch") else {}

    def why_ignored(self) -> str | None:
        if self.value == self.values["threading.omp"]:
            return None  # threading=omp4 asks for four threads in whichever pools there are
        if self.framework == "jax":
            return "JAX has one pool, which threading.intra_op sizes"
        if self.framework == "torch" and self.is_program:
            return "only torch.set_num_interop_threads sizes that pool of PyTorch's"
        if self.framework == "litert" and self.value > 1:
            return "LiteRT runs one operation at a time"
        return super().why_ignored()

    def values_to_try(self) -> list[int]:
        return [0, 1] if self.framework == "tensorflow" else []


KNOB = InterOp
