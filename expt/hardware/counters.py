"""Memory traffic, counted by the memory controllers through perf events."""

import errno
import fcntl
import os
import platform
import re
import struct
from dataclasses import dataclass, replace
from pathlib import Path

from expt import cpulist
from expt.hardware import Unavailable, syscalls
from expt.hardware.sysfs import text_of

DEVICES = Path("/sys/bus/event_source/devices")
EVENT = re.compile(r"([\w.*-]+)/([\w.=,-]+)/")
"""perf's spelling: `amd_df/event=0x07,umask=0x38/` or `uncore_imc_*/cas_count_read/`."""

CPUINFO = Path("/proc/cpuinfo")

# Patterns of Intel's events, best first. The files that one pattern matches add up to the traffic.
_INTEL_EVENTS = {
    "read": ("cas_count_read_sch[0-9]", "cas_count_read", "data_read", "data_reads"),
    "write": ("cas_count_write_sch[0-9]", "cas_count_write", "data_write", "data_writes"),
}
# Models of Intel's family 6 that have two schedulers on each channel: Granite Rapids and its D,
# Sierra Forest, Grand Ridge and Clearwater Forest.
_TWO_SCHEDULERS = {0xAD, 0xAE, 0xAF, 0xB6, 0xDD}
_FIRST_SCHEDULER, _SECOND_SCHEDULER = "event=0x05", "event=0x06"
# perf's umc_cas_cmd.rd and .wr. The kernel publishes AMD's controllers, but names no events.
_AMD_EVENTS = {"read": "event=0x0a,rdwrmask=0x1", "write": "event=0x0a,rdwrmask=0x2"}
_CAS_BYTES = 64
_UNITS = {"mib": 1 << 20, "kib": 1 << 10, "mb": 1e6, "bytes": 1, "b": 1}
_CONFIGS = ("config", "config1", "config2")
_READ_TIMES = 0b11  # PERF_FORMAT_TOTAL_TIME_ENABLED and _RUNNING
_CLOSE_ON_EXEC = 8
_ENABLE = 0x20002400 if platform.machine().startswith("ppc") else 0x2400  # PERF_EVENT_IOC_ENABLE
_DISABLE = _ENABLE + 1


@dataclass(frozen=True)
class Event:
    """One event on one perf device."""

    kind: int
    """The device's `type`."""
    configs: tuple[int, ...]
    cpus: tuple[int, ...]
    bytes_each: float | None
    """The bytes that one count stands for, if that is known."""


def resolve(spelling: str, devices: Path = DEVICES) -> list[Event]:
    """The event on every device that the spelling names."""
    match = EVENT.fullmatch(spelling)
    folders = sorted(devices.glob(match[1])) if match else []
    if not match or not folders:
        raise Unavailable(f"this kernel has no perf device for {spelling}")
    return [_event(folder, match[2]) for folder in folders]


def discover(direction: str, devices: Path = DEVICES, cpuinfo: Path = CPUINFO) -> list[Event]:
    """The events that add up to the memory controllers' whole `read` or `write` traffic."""
    if found := _intel_events(direction, devices, cpuinfo) or _amd_events(direction, devices):
        return found
    if (devices / "amd_df").is_dir():
        raise Unavailable(
            "this kernel publishes no amd_umc devices, which need Zen 4 and Linux 6.7; "
            "name an amd_df event instead (see bandwidth.read)"
        )
    raise Unavailable("this kernel publishes no memory-controller events (see bandwidth.read)")


def _intel_events(direction: str, devices: Path, cpuinfo: Path) -> list[Event]:
    for pattern in _INTEL_EVENTS[direction]:
        scales = sorted(devices.glob(f"uncore_imc*/events/{pattern}.scale"))
        # Older kernels publish only the first scheduler's event, which is half of the traffic.
        is_half = pattern == f"cas_count_{direction}" and scales and _has_two_schedulers(cpuinfo)
        events = []
        for scale in scales:
            device, terms = scale.parent.parent, text_of(scale.with_suffix(""))
            event = _event(device, scale.stem)
            events.append(event)
            if is_half and _FIRST_SCHEDULER in terms:
                second = _event(device, terms.replace(_FIRST_SCHEDULER, _SECOND_SCHEDULER))
                events.append(replace(second, bytes_each=event.bytes_each))
        if events:
            return events
    return []


def _has_two_schedulers(cpuinfo: Path) -> bool:
    found = re.search(r"^cpu family\s*: 6\nmodel\s*: (\d+)", text_of(cpuinfo), re.MULTILINE)
    return found is not None and int(found[1]) in _TWO_SCHEDULERS


def _amd_events(direction: str, devices: Path) -> list[Event]:
    return [
        replace(_event(device, _AMD_EVENTS[direction]), bytes_each=_CAS_BYTES)
        for device in sorted(devices.glob("amd_umc_*"))
    ]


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
    """The bytes that some events count on the whole machine, from its creation to `finish`."""

    def __init__(self, events: list[Event], bytes_per_event: float | None, channels: int) -> None:
        self._files: list[tuple[int, float]] = []
        for event in events:
            size = bytes_per_event or event.bytes_each
            if size is None:
                raise Unavailable("the event has no published size; set bandwidth.bytes_per_event")
            self._files += [(_open(event, cpu), size * channels) for cpu in event.cpus]

    def set_counting(self, is_counting: bool) -> None:
        """Enable or disable the events. A disabled event leaves its hardware counter to others."""
        for file, _ in self._files:
            fcntl.ioctl(file, _ENABLE if is_counting else _DISABLE)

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
