"""PyTorch's GPUs and profiler."""

from __future__ import annotations

import os
from typing import Any

from ..core.devices import Device
from . import compiler, places

NAME = "torch"
TRACE_FILE = "torch.trace.json"


def is_capturing(torch: Any) -> bool:
    """Whether a CUDA graph is being recorded, in which nothing runs."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


class TorchDevice(Device):
    name, paces_itself, binds_trace_to_thread = NAME, True, True

    def __init__(self, torch: Any) -> None:
        self._torch, self._is_compiled = torch, compiler.tests(torch)[1]
        self._events: dict[object, Any] = {}
        self._gpus: list[int] = []
        self._marker: places.Marker | None = None
        self._trains = False

    def is_eager(self) -> bool:
        """False under torch.jit.trace and torch.compile."""
        return not self._is_compiled() and self._torch._C._get_tracing_state() is None

    def is_asynchronous(self) -> bool:
        return bool(self._torch.cuda.is_initialized())

    def synchronize(self) -> None:
        cuda = self._torch.cuda
        if not cuda.is_current_stream_capturing():
            # Waiting for a GPU that is another rank's would take memory on it.
            for gpu in filter(cuda.memory_reserved, range(cuda.device_count())):
                cuda.synchronize(gpu)

    def keep_pace(self, source: object) -> None:
        """The call that has just been queued is not waited for, so the GPU never runs dry."""
        cuda = self._torch.cuda
        if cuda.is_initialized() and not cuda.is_current_stream_capturing():
            # The current GPU may be another rank's, where an event would take memory.
            self._gpus = self._gpus or list(
                filter(cuda.memory_reserved, range(cuda.device_count()))
            )
            if not self._gpus:
                return
            previous, self._events[source] = self._events.get(source), cuda.Event()
            has_choice = cuda.device_count() > 1
            self._events[source].record(cuda.current_stream(self._gpus[0]) if has_choice else None)
            if previous is not None:
                previous.synchronize()
        trains = getattr(source, "trains", False)
        self._trains |= trains
        if self._marker and trains == self._trains:  # where anything trains, only that ends steps
            self._marker.end_step(source)

    def runtime(self) -> dict[str, Any]:
        return {"intra_op": self._torch.get_num_threads()}

    def start_trace(self, folder: str) -> None:
        torch, kinds = self._torch, self._torch.profiler.ProfilerActivity
        activities = [kinds.CPU, *([kinds.CUDA] if torch.cuda.is_initialized() else [])]
        has_peers = torch.distributed.is_available() and torch.distributed.is_initialized()
        self._folder = folder  # the shapes tell how much the collectives send
        self._profile = torch.profiler.profile(activities=activities, record_shapes=has_peers)
        self._profile.start()
        self._marker = places.Marker(torch)

    def stop_trace(self) -> None:
        if self._marker:
            self._marker.stop()
        self._marker = None
        self._profile.stop()
        os.makedirs(self._folder, exist_ok=True)
        self._profile.export_chrome_trace(os.path.join(self._folder, TRACE_FILE))

    def mark(self, name: str) -> Any:
        return self._torch.profiler.record_function(name)
