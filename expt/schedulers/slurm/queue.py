"""What became of Slurm jobs: from squeue, else sacct, else what Slurm wrote in their logs."""

import contextlib
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from expt.hardware.sysfs import text_of
from expt.lines import last_lines
from expt.schedulers.slurm import options
from expt.schedulers.slurm.commands import SlurmError, ask, on_cluster, rows
from expt.store.files import write_atomically
from expt.store.folder import SweepStore
from expt.store.records import JobRecord, JobState, Status

_WAITING = (
    "PENDING",
    "CONFIGURING",
    "REQUEUED",
    "REQUEUE_HOLD",
    "REQUEUE_FED",
    "SUSPENDED",
    "RESV_DEL_HOLD",
)
_RUNNING = ("RUNNING", "COMPLETING", "SIGNALING", "STAGE_OUT", "RESIZING", "STOPPED")
_ENDS = {
    "CANCELLED": JobState(Status.CANCELLED, "was cancelled"),
    "TIMEOUT": JobState(Status.FAILED, "reached its time limit; raise launcher.timeout_min"),
    "DEADLINE": JobState(Status.FAILED, "reached its deadline"),
    "OUT_OF_MEMORY": JobState(Status.FAILED, "ran out of memory; raise launcher.mem"),
    "NODE_FAIL": JobState(Status.FAILED, "lost a node, which failed"),
    "BOOT_FAIL": JobState(Status.FAILED, "lost a node, which failed to boot"),
    "PREEMPTED": JobState(Status.FAILED, "was preempted"),
}
# Only these mean that a job is over. In any other state, known to us or not, it may yet run.
_ENDED = ("COMPLETED", "FAILED", *_ENDS)
_IN_LOGS = {
    "oom-kill": "OUT_OF_MEMORY",
    "oom_kill": "OUT_OF_MEMORY",
    "memory limit": "OUT_OF_MEMORY",
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "DUE TO PREEMPTION": "PREEMPTED",
    "CANCELLED AT": "CANCELLED",
}


def poll(store: SweepStore, jobs: Sequence[JobRecord]) -> dict[str, JobState]:
    """Return the state of each of a sweep's jobs, by id."""
    return states([job.id for job in jobs], store.path / "jobs", default_cluster(store))


def states(jobs: Sequence[str], logs: Path, cluster: str | None = None) -> dict[str, JobState]:
    """Return each job's state, by id. `cluster` has those whose own cluster is not on record."""
    found: dict[str, JobState] = {}
    for name, ids in _by_cluster(jobs, logs, cluster).items():
        try:
            known = _squeue(logs, name, "--array")
        except SlurmError as error:
            found |= dict.fromkeys(ids, JobState(Status.PENDING, f"Slurm cannot be asked: {error}"))
            continue
        known |= _sacct([job for job in ids if job not in known], name)
        found |= {job: _state(job, known.get(job), logs) for job in ids}
    return found


def glance(
    arrays: Collection[str], logs: Path, cluster: str | None = None
) -> tuple[JobState | None, set[str]]:
    """Return the state of a job that runs, else of one that waits, and the ids of those that are
    ending or have ended. `arrays` holds job ids without their `_element`. Raises SlurmError.

    An array's waiting elements are one row of squeue, so the cost does not follow its length.
    """
    listed: dict[str, list[str]] = {}
    for name, ids in _by_cluster(arrays, logs, cluster).items():
        listed |= {job: row for job, row in _squeue(logs, name).items() if array_of(job) in ids}
    running = [job for job, row in listed.items() if row[0] == "RUNNING"]
    waiting = [job for job, row in listed.items() if row[0] not in (*_RUNNING, *_ENDED)]
    ending = listed.keys() - {*running, *waiting}
    if job := next(iter(running or waiting), None):
        return _state(job, listed[job], logs), ending
    return None, ending


def cancel(jobs: Sequence[str], logs: Path, cluster: str | None = None) -> list[str]:
    """Cancel the jobs. Return those that the controller no longer has. Raises SlurmError."""
    forgotten = []
    for name, ids in _by_cluster(jobs, logs, cluster).items():
        known = _squeue(logs, name, "--array")
        forgotten += [job for job in ids if job not in known]
        if listed := [job for job in ids if job in known]:
            ask("scancel", *on_cluster(name), *listed)
    return forgotten


def has_lost_its_nodes(state: str) -> bool:
    """Return whether a job that ran is, in this state, known to be losing its nodes."""
    return state in (*_ENDED, *_WAITING, "COMPLETING", "STAGE_OUT", "SPECIAL_EXIT", "EXPEDITING")


def array_of(job: str) -> str:
    """Return the id of a job's array, or its own if it is in none."""
    return job.partition("_")[0]


def record_cluster(array: str, cluster: str, logs: Path) -> None:
    """Note that sbatch sent a job to another cluster. Its id means nothing anywhere else."""
    write_atomically(logs / f"{array}.cluster", cluster.encode())


def default_cluster(store: SweepStore) -> str | None:
    """Return the one cluster that the sweep's sbatch options name, if they name just one."""
    named = options.named_clusters(store.sweep.settings.launcher)
    return named if named and named != "all" and "," not in named else None


def _by_cluster(
    jobs: Iterable[str], logs: Path, default: str | None
) -> dict[str | None, list[str]]:
    clusters: dict[str, str | None] = {}
    groups: dict[str | None, list[str]] = {}
    for job in jobs:
        if (array := array_of(job)) not in clusters:
            clusters[array] = text_of(logs / f"{array}.cluster") or default
        groups.setdefault(clusters[array], []).append(job)
    return groups


def _squeue(logs: Path, cluster: str | None, *flags: str) -> dict[str, list[str]]:
    """Return the state and reason of each job of the folder's owner, by id."""
    # By user, not by id: squeue fails on an id that it has forgotten.
    owner = logs.stat().st_uid if logs.exists() else os.getuid()
    listing = ask(
        "squeue",
        "--noheader",
        "--all",
        *(on_cluster(cluster) or ["--federation"]),
        *flags,
        "--states=all",
        f"--user={owner}",
        "--format=%i|%T|%r",
    )
    # In a federation a job is revoked on every cluster but the one that runs it.
    revoked_first = sorted(rows(listing, 3), key=lambda row: row[1] != "REVOKED")
    return {row[0]: row[1:] for row in revoked_first}


def _sacct(jobs: Sequence[str], cluster: str | None) -> dict[str, list[str]]:
    """Return the state of those jobs that the accounting knows, in the form of `_squeue`."""
    if jobs:
        with contextlib.suppress(SlurmError):
            asked = [*on_cluster(cluster), f"--jobs={','.join(jobs)}", "--format=JobID,State"]
            found = rows(ask("sacct", "-nPX", *asked), 2)
            # A state may go on, as `CANCELLED by 1000` does.
            return {job: [state.split()[0], ""] for job, state in found if state.strip()}
    return {}


def _state(job: str, row: list[str] | None, logs: Path) -> JobState:
    """Return a job's state from its row, or with none from its log alone."""
    log = logs / f"{job}_0_log.out"
    state, reason = row or ("FAILED", "")
    if state in _RUNNING:
        return JobState(Status.RUNNING)
    if state in _ENDED:
        return _end(job, state, log)
    why = "" if reason in ("", "None") else f": {reason}"
    if state not in _WAITING:
        return JobState(Status.PENDING, f"job {job} is in Slurm's state {state}{why}")
    again = "requeued, " if log.exists() else ""
    return JobState(Status.PENDING, f"job {job} is {again}queued{why}")


def _end(job: str, state: str, log: Path) -> JobState:
    """Return why a job ended without recording its own end."""
    lines = last_lines(log, 30)
    logged = [name for sign, name in _IN_LOGS.items() if any(sign in line for line in lines)]
    # Without cgroups, Slurm enforces memory by cancelling the job, and says why only in the log.
    if logged and (logged[0] == "OUT_OF_MEMORY" or state not in _ENDS):
        state = logged[0]
    if state in _ENDS:
        return JobState(_ENDS[state].status, f"Slurm job {job} {_ENDS[state].cause}")
    if log.exists():
        last = [line for line in lines if line.strip(" ~^")][-2:]  # Python underlines a traceback
        return JobState(Status.FAILED, f"Slurm job {job} ended early: {' / '.join(last)}")
    return JobState(
        Status.FAILED,
        f"Slurm job {job} ended without writing its log. If it was not cancelled, its node cannot "
        f"see {log.parent.parent.parent}: set outputs= to a folder on a shared file system",
    )
