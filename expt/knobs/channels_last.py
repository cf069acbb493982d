"""The memory format of convolutions, in PyTorch."""

from expt.keys import key
from expt.knobs.base import ByHand, Edit, Profile


class ChannelsLast(Edit):
    value: bool | None = key(None, "Keep convolutions' tensors with their channels last.")

    KEY = "script.channels_last"
    NEEDS = "a PyTorch model with 2-D convolutions"
    MAY_REDRAW = True

    def edits(self) -> dict[str, str]:
        return self.in_torch("models")

    def by_hand(self) -> list[ByHand]:
        name = "channels_last" if self.value else "contiguous_format"
        return [ByHand("convolutions", statement=f"{{model}}.to(memory_format=torch.{name})")]

    def proposals(self, profile: Profile) -> dict[bool, float]:
        return {True: 0.1} if profile.has("convolutions", but_not="channels_last") else {}


KNOB = ChannelsLast
