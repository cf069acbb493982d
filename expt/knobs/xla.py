"""Compiling with XLA. Steps find it in their `Context`, and programs get auto-clustering."""

from typing import Any

from expt.keys import key
from expt.knobs.base import INFERENCE_RUNTIMES, Knob, NoEffect


class Xla(Knob):
    value: bool = key(False, "Compile with XLA.")

    KEY = "precision.xla"
    MAY_REDRAW = True

    def variables(self) -> dict[str, str]:
        if self.framework != "tensorflow" or not self.workload.BUILDS_OWN_GRAPHS:
            return {}
        on_cpu = "" if self.gpus else " --tf_xla_cpu_global_jit"
        return {"TF_XLA_FLAGS": f"--tf_xla_auto_jit=2{on_cpu}"}

    def left_to_program(self) -> str:
        return "its step compiled with jit_compile=True"

    def why_ignored(self) -> str | None:
        if self.framework == "jax" and self.is_program:
            return "JAX compiles what is under jax.jit, whatever this key says"
        titles = INFERENCE_RUNTIMES | ({"torch": "PyTorch"} if self.is_program else {})
        return f"{titles[self.framework]} does not use XLA" if self.framework in titles else None

    def read_back(self, seen: Any, rank: Any) -> NoEffect | None:
        is_asked_for = self.value or self.values.get("script.compile")
        if seen.xla and not is_asked_for and self.workload.OWN_CODE:
            why = "the program compiles with XLA by itself; give it jit_compile=False"
            return NoEffect(why, {"compiled": 1}, f"{self.KEY}=true", f"{self.KEY}=false")
        if self.value and seen.xla is False:
            return NoEffect("XLA compiled nothing; it needs a tf.function", {"compiled": 0})
        return None

    def values_to_try(self) -> list[bool]:
        return [False, True] if self.framework == "tensorflow" else []

    def likely_gains(self) -> dict[bool, float]:
        return {True: 0.1 if self.gpus else -0.4}


KNOB = Xla
