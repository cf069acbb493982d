"""What NVIDIA's management library says of a GPU at work."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from expt.hardware import Unavailable, gpus
from expt.hardware.topology import Gpu

# Of nvmlClocksEventReasons. The other bits say that the GPU is idle, or that its clocks were set.
_THROTTLES = {"power": 0x04, "heat": 0x20 | 0x40, "hardware": 0x08 | 0x80}


@dataclass(frozen=True)
class Sample:
    """One look at a GPU. What its model or driver does not offer is None."""

    utilization: float | None = None
    """The percentage of the last sixth of a second or more, up to a second, that a kernel ran."""
    watts: float | None = None
    """The board's power: now, or from Ampere on over the last second."""
    joules: float | None = None
    """Since the driver was loaded. GPUs have this counter from Volta on."""
    used_bytes: int | None = None
    clock_mhz: int | None = None
    throttles: tuple[str, ...] | None = None
    """What holds its clock down: `power`, `heat` or `hardware`."""
    pids: tuple[int, ...] | None = None
    """The processes that compute on it. In a container they may have the host's numbers."""


@dataclass(frozen=True)
class GpuUse:
    """One GPU over a window, whoever used it. What was not measured is None."""

    id: str
    utilization: float | None = None
    """The percentage of the time that any kernel ran, however little of the GPU it filled."""
    peak_utilization: float | None = None
    watts: float | None = None
    peak_memory_bytes: int | None = None
    memory_bytes: int | None = None
    clock_mhz: float | None = None
    max_clock_mhz: int | None = None
    throttled: dict[str, float] = field(default_factory=dict)
    """By cause, the share of the samples in which its clock was held down."""
    other_pids: tuple[int, ...] = ()
    """The most processes that it held at once, not counting those known to be the rank's."""
    knows_own_pids: bool = True
    """False if NVML may number processes otherwise, so that the rank's own are in `other_pids`."""


class Device:
    """An open GPU or MIG device. Raises Unavailable."""

    def __init__(self, gpu: Gpu) -> None:
        if gpu.vendor != "nvidia":
            raise Unavailable("only NVIDIA GPUs are observed")
        self._nvml, detected = _library()
        if not (uuid := _uuid(gpus.listed(detected, [gpu.id])[0])):
            raise Unavailable(f"NVML knows no GPU {gpu.id}")
        try:
            self._handle = self._nvml.nvmlDeviceGetHandleByUUID(uuid)
        except self._nvml.NVMLError as error:
            raise Unavailable(f"NVML cannot open GPU {gpu.id} ({error})") from None
        self.id = gpu.id
        self.memory_bytes: int | None = self._ask("MemoryInfo", lambda memory: memory.total)
        self.max_clock_mhz: int | None = self._ask("MaxClockInfo", int, self._nvml.NVML_CLOCK_SM)

    def read(self) -> Sample:
        """Take a sample. Some calls take milliseconds, so energy comes last, nearest its time."""
        return Sample(
            utilization=self._ask("UtilizationRates", lambda rates: float(rates.gpu)),
            watts=self._ask("PowerUsage", lambda milliwatts: milliwatts / 1e3),
            used_bytes=self._ask("MemoryInfo", lambda memory: memory.used),
            clock_mhz=self._ask("ClockInfo", int, self._nvml.NVML_CLOCK_SM),
            # Drivers before 535 lack the newer name, CurrentClocksEventReasons.
            throttles=self._ask("CurrentClocksThrottleReasons", _throttles),
            pids=self._ask("ComputeRunningProcesses", lambda found: tuple(x.pid for x in found)),
            joules=self._ask("TotalEnergyConsumption", lambda millijoules: millijoules / 1e3),
        )

    def _ask(self, name: str, convert: Callable[[Any], Any], *arguments: int) -> Any:
        try:
            return convert(getattr(self._nvml, f"nvmlDeviceGet{name}")(self._handle, *arguments))
        except self._nvml.NVMLError:
            return None


@functools.cache
def _library() -> tuple[Any, tuple[Gpu, ...]]:
    """Start NVML for the rest of this process's life, and return it with the GPUs that it sees."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise Unavailable(f"NVML does not start ({error})") from None
    return pynvml, gpus.detect()


def _uuid(gpu: Gpu) -> str | None:
    """Return the whole UUID: NVML's numbers need not be CUDA's, and it takes no prefix."""
    if gpu.id.isdigit():
        return gpu.uuids[0] if gpu.uuids else None
    return next((uuid for uuid in gpu.uuids if uuid.lower().startswith(gpu.id.lower())), gpu.id)


def _throttles(reasons: int) -> tuple[str, ...]:
    return tuple(cause for cause, bits in _THROTTLES.items() if reasons & bits)
