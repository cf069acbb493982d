"""What else took a rank's CPUs: other processes, the hypervisor, and a cgroup's quota."""

from collections.abc import Collection

from expt import cpulist
from expt.collectors.base import SHORTEST_STRETCH, Collector
from expt.frameworks.base import Facts
from expt.hardware import load

_NO_TIME = load.CpuTimes(0.0, 0.0, 0.0)


class MachineCollector(Collector):
    def start(self) -> None:
        self._quota = load.quota()
        self._spent: dict[int, load.CpuTimes] = {}
        self._throttled_seconds = 0.0
        self.resume()

    def resume(self) -> None:
        self._times_before, self._throttled_before = load.cpu_times(), self._read_throttled()

    def pause(self) -> None:
        for cpu, now in load.cpu_times().items():
            before, spent = self._times_before.get(cpu, now), self._spent.get(cpu, _NO_TIME)
            self._spent[cpu] = load.CpuTimes(
                spent.busy + now.busy - before.busy,
                spent.idle + now.idle - before.idle,
                spent.stolen + now.stolen - before.stolen,
            )
        self._throttled_seconds += self._read_throttled() - self._throttled_before

    def stop(self, seconds: float) -> None:
        self.pause()
        self._seconds = seconds

    def facts(self, earlier: Facts) -> Facts:
        cpus, facts = set(cpulist.parse(earlier["cpus"])), {}
        if self._spent and self._seconds >= SHORTEST_STRETCH:
            facts["busy_cores"] = self._cores(cpus, "busy")
            facts["stolen_cores"] = self._cores(cpus, "stolen")
            elsewhere = set(self._subject.spare_cpus) - cpus
            facts["idle_cores_elsewhere"] = self._cores(elsewhere, "idle")
        if self._quota:
            facts["quota_cores"] = self._quota.cores
            facts["throttled_seconds"] = self._throttled_seconds
        return facts

    def _read_throttled(self) -> float:
        return load.throttled_seconds(self._quota.folder) if self._quota else 0.0

    def _cores(self, cpus: Collection[int], state: str) -> float:
        """How many of these CPUs were in this state, on average."""
        spent: float = sum(getattr(self._spent.get(cpu, _NO_TIME), state) for cpu in cpus)
        return spent / self._seconds


COLLECTOR = MachineCollector
