"""The pool that splits one operation. `search/space.py` searches it together with the cores."""

from typing import Any

from expt import limits
from expt.keys import key
from expt.knobs.base import INFERENCE_RUNTIMES, Knob, NoEffect


class Pool(Knob):
    """A framework's thread pool, whose size a rank's observation has under the key's own name."""

    def why_ignored(self) -> str | None:
        if self.is_program and (title := INFERENCE_RUNTIMES.get(self.framework)):
            return f"{title} reads no variable for its threads, so only the program sets them"
        return None

    def read_back(self, seen: Any, rank: Any) -> NoEffect | None:
        found = getattr(seen, self.KEY.partition(".")[2])
        if self.value and found and found != self.value:
            why = f"the pool has {found} threads, not {self.value}; the program sets it itself"
            return NoEffect(why, {"asked": self.value, "observed": found})
        return None


class IntraOp(Pool):
    value: int = key(0, "Threads that split one operation.", low=0, high=limits.THREADS)

    KEY = "threading.intra_op"
    # PyTorch prefers MKL's variable to OpenMP's, whether or not it was built with MKL.
    VARIABLES = {
        "tensorflow": "TF_NUM_INTRAOP_THREADS",
        "torch": "MKL_NUM_THREADS",
        "jax": "PJRT_NPROC",
    }

    def variables(self) -> dict[str, str]:
        """Keep MKL from lowering the number to that of the cores."""
        return super().variables() | ({"MKL_DYNAMIC": "FALSE"} if self.framework == "torch" else {})


KNOB = IntraOp
