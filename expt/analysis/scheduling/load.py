"""Launches that other people's work has disturbed, and the settings that could win by that."""

from collections.abc import Sequence

from expt import cpulist
from expt.store.records import LaunchRecord, Sweep

_BUSY_SHARE = 0.25
SHARING_OF_CORES = ("threading", "placement")


def is_disturbed(launch: LaunchRecord) -> bool:
    """Return whether other processes took a quarter of any rank's CPUs."""
    seen = [(rank.host, rank.observation) for rank in launch.ranks if rank.observation]
    for host, one in () if launch.shares_cores else seen:
        cpus = set(cpulist.parse(one.cpus))
        beside = (x for at, x in seen if at == host and cpus.intersection(cpulist.parse(x.cpus)))
        others = (one.busy_cores or 0) - sum(rank.cores_used for rank in beside)
        if cpus and others >= _BUSY_SHARE * len(cpus):
            return True
    return False


def undisturbed(launches: Sequence[LaunchRecord]) -> Sequence[LaunchRecord]:
    """Return the launches that had their cores to themselves, or all if none did."""
    calm = [launch for launch in launches if not is_disturbed(launch)]
    return calm or launches


def changes_use_of_cores(sweep: Sweep, index: int) -> bool:
    """Under load fewer threads can be many times as fast, and on an idle machine be slower."""
    plain = sweep.trials[sweep.stock or 0].varied
    changed = (key for key, value in sweep.trials[index].varied.items() if plain.get(key) != value)
    return any(key.startswith(SHARING_OF_CORES) for key in changed)
