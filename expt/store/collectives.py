"""How fast a rank's collectives went, from the trace that PyTorch's profiler stored."""

import math
import re
from pathlib import Path
from typing import Any

import msgspec

from expt.hook._expt_hook.torch.device import TRACE_FILE

_BYTES = {"double": 8, "long": 8, "half": 2, "bfloat16": 2, "short": 2, "char": 1, "byte": 1}
"""By a word in the name of a type. The others take four."""


class _Event(msgspec.Struct):
    name: str = ""
    cat: str = ""
    dur: float = 0.0
    args: msgspec.Raw = msgspec.Raw(b"{}")


class _File(msgspec.Struct, rename="camel"):
    trace_events: list[_Event]


def gb_per_s(trace_folder: Path) -> float | None:
    """Return the bytes that gloo's and NCCL's collectives were given, over the time they took."""
    try:
        text = (trace_folder / TRACE_FILE).read_text(errors="replace")
        sent = [
            (_bytes_of(msgspec.json.decode(event.args)), event.dur)
            for event in msgspec.json.decode(text, type=_File).trace_events
            if event.name.startswith("gloo:") or (event.cat == "kernel" and "nccl" in event.name)
        ]
    except (OSError, TypeError, msgspec.MsgspecError):
        return None
    microseconds = sum(taken for size, taken in sent if size)
    return sum(size for size, _ in sent) / microseconds / 1e3 if microseconds else None


def _bytes_of(args: dict[str, Any]) -> int:
    if "In msg nelems" in args:
        tensors = [([args["In msg nelems"]], args.get("dtype", ""))]
    else:
        tensors = list(zip(args.get("Input Dims", ()), args.get("Input type", ()), strict=False))
    sizes = (re.search("|".join(_BYTES), kind.lower()) for _, kind in tensors)
    return sum(
        math.prod(shape) * (_BYTES[size[0]] if size else 4)
        for (shape, _), size in zip(tensors, sizes, strict=True)
    )
