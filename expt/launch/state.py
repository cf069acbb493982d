"""What has become of a sweep, from any shell."""

import contextlib
from pathlib import Path

from expt.analysis import results
from expt.analysis.results import SweepResult
from expt.launch.local import INTERRUPTED
from expt.launch.slurm import queue
from expt.store import locks
from expt.store.folder import Folder
from expt.store.records import JobState


def lock_of(folder: Folder) -> Path:
    """Held by the command that runs or resumes the sweep."""
    return folder.path / "lock"


def of_jobs(folder: Folder) -> dict[str, JobState]:
    """Oldest first."""
    jobs = folder.jobs()
    ends = {job.id: folder.end_of(job.id) for job in jobs}
    unsettled = [job.id for job in jobs if job.on_slurm and not ends[job.id]]
    on_slurm = queue.states(unsettled, folder.path / "jobs") if unsettled else {}
    states = {}
    for job in jobs:
        is_locked = job is jobs[-1] and locks.is_held(lock_of(folder))
        state = on_slurm.get(job.id) or (JobState("running") if is_locked else INTERRUPTED)
        # A job's own last word is read again: it may have come since Slurm was asked.
        states[job.id] = ends[job.id] or folder.end_of(job.id) or state
        if job.id in on_slurm and not is_live(states[job.id]):
            with contextlib.suppress(OSError):  # Slurm forgets in minutes
                folder.set_end(job.id, states[job.id])
    # A job that ended meanwhile may have submitted its successor.
    return states if len(folder.jobs()) == len(jobs) else of_jobs(folder)


def is_live(state: JobState) -> bool:
    return state.status in ("pending", "running")


def result_of(folder: Folder) -> SweepResult:
    states, under_way = of_jobs(folder), folder.under_way()
    started = {record.key.trial for record in folder.launches()}
    by_trial: dict[int, JobState] = {}
    for job in sorted(folder.jobs(), key=lambda job: _precedence(states.get(job.id))):
        for trial in job.trials if job.id in states else ():
            has_begun = trial in started or (job.id, trial) in under_way
            waits = states[job.id].status == "running" and not has_begun
            by_trial[trial] = JobState("pending") if waits else states[job.id]
    return results.summarize(folder.sweep, folder.launches(), folder.machines(), by_trial)


def _precedence(state: JobState | None) -> int:
    """A trial's state is its running job's, else a waiting one's, else its latest job's."""
    return {"running": 2, "pending": 1}.get(state.status, 0) if state else 0
