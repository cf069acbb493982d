"""Stopping a sweep's jobs. Its finished launches stay."""

import time
from pathlib import Path

from expt import schedulers
from expt.driver import state
from expt.schedulers import jobs
from expt.store import copies, scaling
from expt.store.folder import SweepStore

_PATIENCE_SECONDS = 15


def cancel(store: SweepStore) -> tuple[int, list[Path]]:
    """Ask the sweep's jobs to stop, and wait a few seconds for them to do so.

    Return how many were live, and the folders that this is a copy of, whose jobs are left alone.
    """
    scheduler = schedulers.find(store.sweep.settings.launcher)
    live = sum(found.is_live for found in state.job_states(store).values())
    # Not only the live ones: where locks hold on one node, another's local job seems to have ended.
    unended = [job for job in store.jobs() if not store.end_of(job.id)]
    originals = copies.originals(store, unended)
    scheduler.cancel(store, [job for job in unended if job.id not in originals])
    read = jobs.record_ends if scheduler.is_remote else jobs.states
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if not any(found.is_live for found in read(store, scheduler.poll).values()):
            break
        time.sleep(0.3)
    return live + cancel_profiles(store), list(dict.fromkeys(originals.values()))


def cancel_profiles(store: SweepStore) -> int:
    """Stop the jobs that profile a sweep's sizes, and return how many were live."""
    return sum(cancel(inner)[0] for inner in SweepStore.all_in(scaling.folder(store.path)))
