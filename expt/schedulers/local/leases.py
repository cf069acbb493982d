"""Keeping two sweeps on one machine off each other's cores and GPUs.

Each lease has a range of bytes in a file that all users share, and the range is its queue. A sweep
locks the byte after the last locked one, and has the lease once none before that is locked. So its
place, like its lease, ends when it does.
"""

import contextlib
import fcntl
import hashlib
import itertools
import os
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from expt import cpulist
from expt.errors import BadInput
from expt.execution.plans import SweepPlan

FILE_VARIABLE = "EXPT_LEASE_FILE"
# Not under TMPDIR, which differs between shells.
_FILE = "/tmp/expt-leases"
_PLACES = 1 << 20
"""The length of a lease's range. The file's first range is the lock for joining the queues."""


@dataclass(frozen=True)
class Lease:
    """The right to measure on one CPU or GPU."""

    scope: str
    """The host and the allocation: Slurm keeps allocations apart, and renumbers their GPUs."""
    kind: str
    id: str


def needed(plan: SweepPlan) -> tuple[tuple[int, ...], list[Lease]]:
    """Return the CPUs to hold on the first machine, in whole cores, and every machine's leases."""
    target = plan.trials[0].target
    takes_all = plan.lanes > 1 or plan.launcher.pools_gpus
    all_ranks = [rank for trial in plan.trials for rank in trial.spec.ranks]
    leases, first_machine_cpus = [], set[int]()
    for index, (host, topology) in enumerate(zip(target.hosts, target.topologies, strict=True)):
        ranks = [rank for rank in all_ranks if rank.machine == index]
        used = {cpu for rank in ranks for cpu in rank.cpus}
        cores = [core for core in topology.cores if takes_all or used.intersection(core.cpus)]
        cpus = {cpu for core in cores for cpu in core.cpus}
        gpus = topology.gpus if takes_all else {gpu for rank in ranks for gpu in rank.gpus}
        scope = f"{host} {os.environ.get('SLURM_JOB_ID', '')}"
        leases += [Lease(scope, "CPUs", str(cpu)) for cpu in cpus]
        leases += [Lease(scope, "GPUs", gpu.id) for gpu in gpus]
        first_machine_cpus = first_machine_cpus or cpus
    return tuple(sorted(first_machine_cpus)), leases


def listed(leases: Collection[Lease]) -> str:
    """Return the leases in words, such as `CPUs 0-3 and GPUs 1`."""
    cpus = cpulist.render(int(lease.id) for lease in leases if lease.kind == "CPUs")
    gpus = ",".join(sorted(lease.id for lease in leases if lease.kind == "GPUs"))
    return " and ".join(f"{kind} {ids}" for kind, ids in (("CPUs", cpus), ("GPUs", gpus)) if ids)


@contextlib.contextmanager
def held(leases: Collection[Lease], on_wait: Callable[[list[Lease]], None]) -> Iterator[None]:
    """Hold the leases, calling `on_wait` with the busy ones until all are free.

    Sweeps that need the same lease get it in the order in which they asked. Each joins all its
    queues in one step, so two waiting sweeps cannot block each other.
    """
    file = _open()
    try:
        places = {lease: _join_queue(file, lease) for lease in leases}
        fcntl.lockf(file, fcntl.LOCK_UN, 1)
        while busy := [x for x, place in places.items() if not _lock(file, _start(x), place + 1)]:
            on_wait(busy)
            time.sleep(0.25)
        yield
    finally:
        os.close(file)


def require_file() -> None:
    """Raise BadInput if the file of leases cannot be used."""
    os.close(_open())


def _open() -> int:
    """Open the file, and wait for the lock under which a sweep joins the queues."""
    path = os.environ.get(FILE_VARIABLE, _FILE)
    try:
        try:
            file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
            os.fchmod(file, 0o666)
        except FileExistsError:
            # With O_CREAT, the kernel would refuse another user's file in /tmp.
            file = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        fcntl.lockf(file, fcntl.LOCK_EX, 1)
    except OSError as error:
        raise BadInput(
            f"{path} keeps sweeps apart, but cannot be opened and locked ({error.strerror}). "
            f"Set {FILE_VARIABLE} to a file that every user of this machine may write."
        ) from None
    return file


def _start(lease: Lease) -> int:
    name = f"{lease.scope} {lease.kind} {lease.id}"
    return (1 + int.from_bytes(hashlib.sha256(name.encode()).digest()[:5])) * _PLACES


def _join_queue(file: int, lease: Lease) -> int:
    """Take the place behind everyone who holds the lease or waits for it, and return it."""
    start = _start(lease)
    place = next(n for n in itertools.count() if _lock(file, start + n, _PLACES - n))
    fcntl.lockf(file, fcntl.LOCK_UN, _PLACES - place - 1, start + place + 1)
    return place


def _lock(file: int, start: int, length: int) -> bool:
    """Lock a range of bytes. Returns False if another process holds any of them."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start)
    except (BlockingIOError, PermissionError):
        return False
    return True
