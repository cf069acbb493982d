"""The type to compute in, chosen as `precision=OPTION`. Steps find it in their `Context`."""

from typing import Any, Literal

from expt.keys import key
from expt.knobs.base import Knob
from expt.notes import Note
from expt.workloads.base import DTYPES, POLICIES


class Precision(Knob):
    value: Literal["float32", "mixed", "bfloat16"] = key("float32", "The type to compute in.")

    KEY = "precision.name"

    def statements(self) -> dict[str, str]:
        call = f"mixed_precision.set_global_policy({POLICIES[self.value]!r})"
        return {x: f"{x}.{call}" for x in ("keras", "tf_keras")} if self.is_script else {}

    def left_to_program(self) -> str:
        return f"precision={self.value}"

    def why_invalid(self, seen: Any) -> str | None:
        if not (self.is_set and self.is_script) or seen.compute_dtype == DTYPES[self.value]:
            return None
        found = f"computes in {seen.compute_dtype}" if seen.compute_dtype else "hides its type"
        return (
            f"precision={self.value} did not take effect: the loop {found}. From outside it can "
            "be set only as Keras's global policy. Have the script take '${precision.name}' as an "
            "argument, or leave precision alone"
        )

    def notes(self, seen: Any) -> list[Note]:
        if self.is_set or seen.compute_dtype not in ("float16", "bfloat16"):
            return []
        text = f"The script computes in {seen.compute_dtype} by its own choice."
        return [Note("own_precision", text)]


KNOB = Precision
