"""How busy a rank's GPUs are, and what they hold and draw, from NVML."""

import time
from collections import Counter
from dataclasses import dataclass, replace

from expt.collectors.base import Collector, Subject
from expt.frameworks.base import Facts
from expt.hardware import Unavailable, nvml, proc
from expt.hardware.polling import Poller

_SECONDS_BETWEEN_READS = 0.2
_SENSOR_SECONDS = 1.0
"""How far back NVML's averages may reach. Until then they hold what came before the window."""
_PATIENCE_SECONDS = 5.0
_MPS_SERVER = "nvidia-cuda-mps"
"""It holds the GPU for its clients, the rank among them."""


@dataclass
class _Mean:
    total: float = 0.0
    count: int = 0
    peak: float | None = None

    def add(self, value: float | None) -> None:
        if value is not None:
            self.total, self.count = self.total + value, self.count + 1
            self.peak = max(self.peak or 0, value)

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


class _Log:
    """One GPU's samples, summed as they come, so that a window may last for days."""

    def __init__(self, device: nvml.Device, subject: Subject) -> None:
        self.device, self._subject = device, subject
        self._utilization, self._watts, self._clock, self._bytes = (_Mean() for _ in range(4))
        self._throttled, self._throttle_samples = Counter[str](), 0
        self._first_count: tuple[float, float, float] | None = None
        """The start of the current turn, and the time and value of its first energy reading."""
        self._energy_by_turn: dict[float, tuple[float, float]] = {}
        """By the start of each long turn, the joules and the seconds that its readings span."""
        self._is_own: dict[int, bool] = {}
        self._others: tuple[int, ...] = ()

    def add(self, sample: nvml.Sample, now: float, turn_start: float) -> None:
        self._bytes.add(sample.used_bytes)
        self._add_processes(sample.pids or ())
        if sample.joules is not None:
            self._add_energy(sample.joules, now, turn_start)
        if now - turn_start >= _SENSOR_SECONDS:
            self._utilization.add(sample.utilization)
            self._watts.add(sample.watts)
            self._clock.add(sample.clock_mhz)
            self._throttled.update(sample.throttles or ())
            self._throttle_samples += sample.throttles is not None

    def use(self) -> nvml.GpuUse:
        joules = sum(used for used, _ in self._energy_by_turn.values())
        seconds = sum(span for _, span in self._energy_by_turn.values())
        return nvml.GpuUse(
            id=self.device.id,
            utilization=self._utilization.value,
            peak_utilization=self._utilization.peak,
            watts=joules / seconds if joules > 0 else self._watts.value,
            peak_memory_bytes=None if self._bytes.peak is None else int(self._bytes.peak),
            memory_bytes=self.device.memory_bytes,
            clock_mhz=self._clock.value,
            max_clock_mhz=self.device.max_clock_mhz,
            throttled={cause: n / self._throttle_samples for cause, n in self._throttled.items()},
            other_pids=self._others,
            knows_own_pids=any(self._is_own.values()) or proc.has_hosts_pids(),
        )

    def _add_energy(self, joules: float, now: float, turn_start: float) -> None:
        """The counter moves in steps, so only readings that lie well apart give a power."""
        if self._first_count is None or self._first_count[0] != turn_start:
            self._first_count = turn_start, now, joules
        _, then, before = self._first_count
        if now - then >= _SENSOR_SECONDS:
            self._energy_by_turn[turn_start] = joules - before, now - then

    def _add_processes(self, pids: tuple[int, ...]) -> None:
        if new := set(pids) - self._is_own.keys():
            own = set(self._subject.pids())
            self._is_own |= {pid: pid in own or proc.name_of(pid) == _MPS_SERVER for pid in new}
        others = tuple(sorted({pid for pid in pids if not self._is_own[pid]}))
        self._others = max(self._others, others, key=len)


class NvmlCollector(Collector):
    """NVML keeps no totals but the energy's, so a thread of its own takes the samples."""

    def __init__(self, subject: Subject) -> None:
        self._logs: list[_Log] = []
        self._missing: str | None = None
        self._poller: Poller | None = None
        self._turn_start: float | None = None
        """When the window opened or was last resumed. None during a pause."""
        self._was_paused = False
        try:
            self._logs = [_Log(nvml.Device(gpu), subject) for gpu in subject.gpus]
        except Unavailable as reason:
            self._missing = str(reason)

    def start(self) -> None:
        self.resume()
        if self._logs:
            self._poller = Poller(self._poll, _SECONDS_BETWEEN_READS)

    def pause(self) -> None:
        self._turn_start, self._was_paused = None, True

    def resume(self) -> None:
        self._turn_start = time.monotonic()

    def stop(self, seconds: float) -> None:
        if self._poller:
            self._poller.stop()

    def facts(self, earlier: Facts) -> Facts:
        if not self._poller:
            return {"gpus_missing": self._missing}
        if not self._poller.wait(_PATIENCE_SECONDS):
            return {"gpus_missing": "NVML stopped answering"}
        uses = [log.use() for log in self._logs]
        if self._was_paused:  # the launches that it took turns with hold the GPU too
            uses = [replace(use, peak_memory_bytes=None, other_pids=()) for use in uses]
        is_partial = any(use.utilization is None or use.watts is None for use in uses)
        why = (
            f"utilization and power need over {_SENSOR_SECONDS:g} s of a window without a pause, "
            "and a whole GPU that reports them"
        )
        return {"gpus": tuple(uses), "gpus_missing": why if is_partial else None}

    def _poll(self) -> None:
        for log in self._logs:
            if (turn_start := self._turn_start) is not None:
                sample = log.device.read()
                if self._turn_start == turn_start:
                    log.add(sample, time.monotonic(), turn_start)


COLLECTOR = NvmlCollector
