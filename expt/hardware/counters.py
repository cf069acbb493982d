"""Memory traffic, counted by the memory controllers through perf events."""

import errno
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path

from expt import cpulist
from expt.hardware import syscalls
from expt.hardware.sysfs import text_of

DEVICES = Path("/sys/bus/event_source/devices")
EVENT = re.compile(r"([\w.*-]+)/([\w.=,-]+)/")
"""perf's spelling: `amd_df/event=0x07,umask=0x38/` or `uncore_imc_*/cas_count_read/`."""

_PUBLISHED = {
    "read": ("cas_count_read", "data_read", "data_reads"),
    "write": ("cas_count_write", "data_write", "data_writes"),
}
_UNITS = {"mib": 1 << 20, "kib": 1 << 10, "mb": 1e6, "bytes": 1, "b": 1}
_CONFIGS = ("config", "config1", "config2")
_READ_TIMES = 0b11  # PERF_FORMAT_TOTAL_TIME_ENABLED and _RUNNING
_CLOSE_ON_EXEC = 8


class Unavailable(Exception):
    """The counters cannot be read here. The message says why."""


@dataclass(frozen=True)
class Event:
    kind: int
    configs: tuple[int, ...]
    cpus: tuple[int, ...]
    bytes_each: float | None
    """As the kernel publishes it."""


def resolve(spelling: str, devices: Path = DEVICES) -> list[Event]:
    """The event on every device that the spelling names."""
    match = EVENT.fullmatch(spelling)
    folders = sorted(devices.glob(match[1])) if match else []
    if not match or not folders:
        raise Unavailable(f"this kernel has no perf device for {spelling}")
    return [_event(folder, match[2]) for folder in folders]


def discover(direction: str, devices: Path = DEVICES) -> list[Event]:
    """The memory controllers' own events, where the kernel publishes them with a scale."""
    for name in _PUBLISHED[direction]:
        scales = sorted(devices.glob(f"uncore_imc*/events/{name}.scale"))
        if scales:
            return [_event(scale.parent.parent, name) for scale in scales]
    raise Unavailable("this kernel publishes no memory-controller events (see bandwidth.read)")


def _event(device: Path, terms: str) -> Event:
    published = device / "events" / terms
    configs = dict.fromkeys(_CONFIGS, 0)
    for term in (text_of(published) or terms).split(","):
        name, _, text = term.strip().partition("=")
        layout = f"{name}:0-63" if name in configs else text_of(device / "format" / name)
        if not layout or not re.fullmatch(r"|0x[0-9a-fA-F]+|0|[1-9]\d*", text):
            raise Unavailable(f"the perf device {device.name} does not know {term!r}")
        target, bits = layout.split(":")
        value = int(text or "1", 0)
        for position, bit in enumerate(cpulist.parse(bits)):
            configs[target] |= (value >> position & 1) << bit
    scale = text_of(Path(f"{published}.scale"))
    unit = _UNITS.get(text_of(Path(f"{published}.unit")).lower())
    cpus = text_of(device / "cpumask") or text_of(Path("/sys/devices/system/cpu/online"))
    size = float(scale) * unit if scale and unit else None
    return Event(int(text_of(device / "type")), tuple(configs.values()), cpulist.parse(cpus), size)


class Counter:
    """Counts machine-wide, in bytes, from the moment that it is made."""

    def __init__(self, events: list[Event], bytes_per_event: float | None, channels: int) -> None:
        self._files: list[tuple[int, float]] = []
        for event in events:
            size = bytes_per_event or event.bytes_each
            if size is None:
                raise Unavailable("the event has no published size; set bandwidth.bytes_per_event")
            self._files += [(_open(event, cpu), size * channels) for cpu in event.cpus]

    def finish(self) -> float:
        total = 0.0
        for file, size in self._files:
            count, enabled, running = struct.unpack("QQQ", os.read(file, 24))
            os.close(file)
            if not running:
                raise Unavailable("the kernel never scheduled the counter; stop other profilers")
            # With more events than counters the kernel takes turns, and each sees a part.
            total += count * size * enabled / running
        return total


def _open(event: Event, cpu: int) -> int:
    first, second, third = event.configs
    layout = "IIQQQQQIIQQ"  # struct perf_event_attr, version 1
    size = struct.calcsize(layout)
    request = struct.pack(
        layout, event.kind, size, first, 0, 0, _READ_TIMES, 0, 0, 0, second, third
    )
    try:
        return syscalls.call("perf_event_open", request, -1, cpu, -1, _CLOSE_ON_EXEC)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM):
            level = text_of(Path("/proc/sys/kernel/perf_event_paranoid"))
            raise Unavailable(
                f"machine-wide perf events are forbidden (kernel.perf_event_paranoid is {level}); "
                "they need 0 or CAP_PERFMON"
            ) from None
        raise Unavailable(f"the kernel refused the perf event ({error.strerror})") from None
