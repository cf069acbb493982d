"""The type to compute in, chosen as `precision=OPTION`. Steps find it in their `Context`."""

from typing import Any, Literal

from expt.keys import key
from expt.knobs.base import ByHand, Knob, Profile, edit_in
from expt.notes import Note
from expt.workloads.base import DTYPES, POLICIES


class Precision(Knob):
    value: Literal["float32", "mixed", "bfloat16"] = key("float32", "The type to compute in.")

    KEY = "precision.name"
    IS_INSIDE = MAY_REDRAW = True

    def statements(self) -> dict[str, str]:
        call = f"mixed_precision.set_global_policy({POLICIES[self.value]!r})"
        in_keras = {x: f"{x}.{call}" for x in ("keras", "tf_keras")}
        in_torch = edit_in("torch", "models", f"change({self.KEY!r}, {self.value!r})")
        return in_keras | in_torch if self.is_script else {}

    def by_hand(self) -> list[ByHand]:
        policy = f"keras.mixed_precision.set_global_policy({POLICIES[self.value]!r})"
        dtype, scaling = DTYPES[self.value], ", with a GradScaler" * (self.value == "mixed")
        return [
            ByHand("fit", words=f"call {policy} before you build the model"),
            ByHand("model", words=f"call the model under torch.autocast in {dtype}{scaling}"),
        ]

    def proposals(self, profile: Profile) -> dict[str, float]:
        return {"bfloat16": 0.3} if profile.has("bfloat16", "float32") else {}

    def left_to_program(self) -> str:
        return f"precision={self.value}"

    def why_invalid(self, seen: Any) -> str | None:
        if not (self.is_set and self.is_script) or seen.compute_dtype == DTYPES[self.value]:
            return None
        found = f"computes in {seen.compute_dtype}" if seen.compute_dtype else "hides its type"
        return (
            f"precision={self.value} did not take effect: the loop {found}. From outside it can "
            "be set only as Keras's global policy or PyTorch's autocast. Have the script take "
            "'${precision.name}' as an argument, or leave precision alone"
        )

    def notes(self, seen: Any) -> list[Note]:
        if self.is_set or seen.compute_dtype not in ("float16", "bfloat16"):
            return []
        text = f"The script computes in {seen.compute_dtype} by its own choice."
        return [Note("own_precision", text)]


KNOB = Precision
