"""What the hook asks of a framework, and of all those that a program uses."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from .. import protocol


class Device:
    """One framework. This one stands in until the program has used any."""

    name: str | None = None
    paces_itself = False
    """Whether its patches keep Python within a call of the device, so that no step must wait."""
    binds_trace_to_thread = False
    """Whether only the thread that started its profiler can stop it."""

    def is_eager(self) -> bool:
        """Whether a call runs now, and is not being traced."""
        return True

    def is_taping(self) -> bool:
        """Whether operations are being recorded for a gradient."""
        return False

    def is_asynchronous(self) -> bool:
        """Whether calls return before their work is done."""
        return False

    def synchronize(self) -> None:
        """Waits for all work that has been started."""

    def keep_pace(self, source: object) -> None:
        """Waits for the work of a source's previous call, if it `paces_itself` in this way."""

    def take_compiled_fetches(self) -> tuple[int, int]:
        """The samples and batches that compiled code has fetched since this was last asked."""
        return 0, 0

    def runtime(self) -> dict[str, Any]:
        """The fields of `protocol.Libraries`, other than the versions and the name."""
        return {}

    def start_trace(self, folder: str) -> None:
        """Starts the framework's profiler."""
        raise NotImplementedError("this framework has no profiler that expt knows")

    def stop_trace(self) -> None:
        """Stops the profiler and writes its trace."""

    def mark(self, name: str) -> contextlib.AbstractContextManager[Any]:
        """Makes a block an event of the trace, if the profiler runs."""
        return contextlib.nullcontext()

    def mark_clock(self) -> Any:
        """Ties the trace to `time.monotonic()`. The first mark is slow, and would be late."""
        with self.mark("expt start"):
            pass
        return self.mark(f"{protocol.CLOCK_MARK} {time.monotonic()!r}")


class Devices:
    """Libraries import each other, and a loop in one may take its input from another."""

    may_wait = True
    """False in a real job, which must keep its device's queue as full as it would."""

    def __init__(self) -> None:
        self._imported: dict[str | None, Device] = {}
        self.used: list[Device] = []
        self.main = Device()
        """The framework of the calls that are likeliest to be the loop's."""
        self._main_merit = (False, False)

    def add(self, device: Device) -> None:
        if not self.may_wait:
            vars(device).update(synchronize=lambda: None, keep_pace=lambda _: None)
        self._imported[device.name] = device

    def use(self, name: str) -> Device:
        device = self._imported.get(name)
        if device is not None and device not in self.used:
            self.used.append(device)
            self.main = self.used[0] if self.main.name is None else self.main
        return device or Device()

    def note_work(self, device: Device, trains: bool, multiplies: bool) -> None:
        if (trains, multiplies or trains) >= self._main_merit:
            self.main, self._main_merit = device, (trains, multiplies or trains)

    def are_eager(self) -> bool:
        for device in self.used:  # noqa: SIM110, as a generator takes twice as long
            if not device.is_eager():
                return False
        return True

    def synchronize(self) -> None:
        for device in self.used:
            if device.is_asynchronous():
                device.synchronize()
