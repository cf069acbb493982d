"""An event of the trace that PyTorch's profiler writes, with the fields that are read."""

import msgspec


class Arguments(msgspec.Struct, frozen=True):
    correlation: int | None = None
    """The same in a kernel and in the call that launched it."""
    sequence: int | None = msgspec.field(default=None, name="Sequence number")
    """The same in a forward operation and in its gradient's."""


class Event(msgspec.Struct):
    name: str = ""
    cat: str = ""
    tid: int | str = 0
    ts: float = 0.0
    dur: float = 0.0
    """Like `ts`, in microseconds."""
    args: Arguments = Arguments()

    @property
    def end(self) -> float:
        return self.ts + self.dur
