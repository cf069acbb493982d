"""The type to compute in, chosen as `precision=OPTION`. Steps find it in their `Context`."""

from typing import Literal

from expt.keys import key
from expt.knobs.base import Knob
from expt.workloads.base import POLICIES


class Precision(Knob):
    value: Literal["float32", "mixed", "bfloat16"] = key("float32", "The type to compute in.")

    KEY = "precision.name"

    def statements(self) -> dict[str, str]:
        call = f"mixed_precision.set_global_policy({POLICIES[self.value]!r})"
        return {x: f"{x}.{call}" for x in ("keras", "tf_keras")} if self.is_script else {}

    def left_to_program(self) -> str:
        return f"precision={self.value}"


KNOB = Precision
