"""PyTorch's instrumentor."""

from __future__ import annotations

import io
import re
import sys
from typing import Any

from ..core.instrumentors import Instrumentor
from ..core.recorder import Recorder
from . import data, distributed
from .device import TorchDevice
from .modules import Modules
from .updates import Updates

_SERVERS = re.compile(
    r"_inductor/compile_worker|torch\.(distributed\.run|backends\.xeon)|/torchrun "
)
"""PyTorch's own programs that start or serve the one with the loop."""


def _patch(torch: Any, recorder: Recorder) -> None:
    if _SERVERS.search(" ".join(getattr(sys, "orig_argv", sys.argv)[:3])):
        recorder.become_helper()
    recorder.devices.add(TorchDevice(torch))
    updates = Updates(torch, recorder)
    Modules(torch, recorder, updates).watch()
    updates.watch()
    data.patch(torch, recorder)
    distributed.patch(torch, recorder)
    recorder.watch_saves(torch, "save", _writes_file)
    torch.serialization.save = torch.save  # where pickle looks for it


def _writes_file(args: Any, kwargs: Any) -> bool:
    """Pickling a tensor saves it to memory, as a step may do to send it to another rank."""
    return not isinstance(args[1] if len(args) > 1 else kwargs.get("f"), io.BytesIO)


INSTRUMENTOR = Instrumentor(
    "PyTorch",
    oldest="2.0",
    newest="2.13",
    patches={"torch": _patch},
)
