"""Who else takes the CPUs: other processes, the hypervisor and cgroup quotas."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from expt.hardware.sysfs import text_of

TICK = 1 / os.sysconf("SC_CLK_TCK")


class CpuTimes(NamedTuple):
    """The seconds since boot that one CPU has spent in each state."""

    busy: float
    idle: float
    stolen: float


@dataclass(frozen=True)
class Quota:
    cores: float
    folder: Path
    """The cgroup that has it."""


def cpu_times() -> dict[int, CpuTimes]:
    times = {}
    for line in text_of(Path("/proc/stat")).splitlines()[1:]:  # the first has the sums
        if not line.startswith("cpu"):
            break
        cpu, user, nice, system, idle, wait, irq, soft, stolen = map(int, line[3:].split()[:9])
        busy = user + nice + system + irq + soft
        times[cpu] = CpuTimes(busy * TICK, (idle + wait) * TICK, stolen * TICK)
    return times


def cgroups(controller: str, root: Path) -> list[Path]:
    """Return the folders of this process's cgroup and those above it, in version 1 or 2."""
    folders = []
    for line in text_of(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            folders += [mount / str(part)[1:] for part in (Path(group), *Path(group).parents)]
    return folders


def quota(root: Path = Path("/")) -> Quota | None:
    """The tightest CPU quota on this process's cgroup or any above it, in version 1 or 2."""
    found = map(_quota_at, cgroups("cpu", root))
    return min(filter(None, found), key=lambda limit: limit.cores, default=None)


def _quota_at(folder: Path) -> Quota | None:
    words = text_of(folder / "cpu.max").split() or [
        text_of(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")
    ]
    if not words[0].isdigit():
        return None
    return Quota(int(words[0]) / int(words[1]), folder)


def throttled_seconds(cgroup: Path) -> float:
    """For how long the cgroup's quota has held its threads back so far."""
    stat = dict(line.split() for line in text_of(cgroup / "cpu.stat").splitlines())
    return int(stat.get("throttled_usec", 0)) / 1e6 + int(stat.get("throttled_time", 0)) / 1e9
