"""The states of a sweep's jobs, from what they recorded and what their scheduler says."""

import contextlib
from collections.abc import Callable, Sequence

from expt.execution.job import rehearsals
from expt.store import copies
from expt.store.folder import SweepStore
from expt.store.records import JobRecord, JobState, Status

Poll = Callable[[SweepStore, Sequence[JobRecord]], dict[str, JobState]]


def states(store: SweepStore, poll: Poll) -> dict[str, JobState]:
    """Return the state of each job by id, oldest first. Nothing is written."""
    jobs = store.jobs()
    ends = {job.id: store.end_of(job.id) for job in jobs}
    open_jobs = [job for job in jobs if not ends[job.id]]
    for name, path in copies.originals(store, open_jobs).items():
        ends[name] = JobState(Status.CANCELLED, f"this is a copy; job {name} writes to {path}")
    open_jobs = [job for job in open_jobs if not ends[job.id]]
    polled = poll(store, open_jobs) if open_jobs else {}
    # A job's own record is read again: it may have come since the scheduler was asked.
    found = {job.id: ends[job.id] or store.end_of(job.id) or polled[job.id] for job in jobs}
    # A job that ended meanwhile may have submitted its successor.
    return found if len(store.jobs()) == len(jobs) else states(store, poll)


def record_ends(store: SweepStore, poll: Poll) -> dict[str, JobState]:
    """As `states`, but keep why jobs ended, which a scheduler forgets within minutes.

    What the rehearsals of a killed job had written is removed.
    """

    def poll_and_record(store: SweepStore, jobs: Sequence[JobRecord]) -> dict[str, JobState]:
        polled = poll(store, jobs)
        for job, state in polled.items():
            if not state.is_live and not store.end_of(job):
                with contextlib.suppress(OSError):
                    store.set_end(job, state)
        return polled

    found = states(store, poll_and_record)
    for job in rehearsals.jobs_with_writes(store):
        if job in found and not found[job].is_live:
            rehearsals.clear(store, job)
    return found
