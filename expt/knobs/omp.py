"""OpenMP's and BLAS's threads. `search/space.py` searches them together with the cores."""

from typing import Any

from expt import limits
from expt.keys import key
from expt.knobs.base import ANY, INFERENCE_RUNTIMES, Knob, NoEffect


class Omp(Knob):
    value: int = key(0, "OpenMP and BLAS threads.", low=0, high=limits.THREADS)

    KEY = "threading.omp"
    VARIABLES = {ANY: "OMP_NUM_THREADS"}

    def why_ignored(self) -> str | None:
        title = INFERENCE_RUNTIMES.get(self.framework)
        if title and not (self.is_program or self.values["threading.intra_op"]):
            return f"{title}'s pool follows threading.intra_op"
        return None

    def read_back(self, seen: Any, rank: Any) -> NoEffect | None:
        if self.value and not (self.workload.OWN_CODE or self.values["threading.intra_op"]):
            why = "OMP_NUM_THREADS sizes neither of TensorFlow's pools"
            return NoEffect(why, {"asked": self.value}, f"threading.intra_op={self.value}")
        return None


KNOB = Omp
