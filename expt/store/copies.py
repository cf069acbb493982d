"""Telling a copy of a sweep's folder from the folder that a job writes to."""

import functools
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from expt.store.folder import SweepStore
from expt.store.records import JobRecord


def originals(store: SweepStore, jobs: Iterable[JobRecord]) -> dict[str, Path]:
    """Return, by job id, the folder of each job that belongs to another copy of the sweep.

    A job is another folder's if the path that it was started from still holds its record, and is
    not this folder by another name. So a folder that was moved keeps its jobs.
    """
    is_this_folder = functools.cache(functools.partial(_is_same_folder, store.path))
    found = {}
    for job in jobs:
        home = Path(job.folder)
        if os.path.exists(home / f"jobs/{job.id}.job.json") and not is_this_folder(home):
            found[job.id] = home
    return found


def _is_same_folder(ours: Path, other: Path) -> bool:
    """Return whether two paths are one folder.

    Two mounts of one file system can differ in device and inode, so it may make a temporary file in
    one and look for it in the other.
    """
    try:
        if ours.samefile(other):
            return True
        with tempfile.NamedTemporaryFile(dir=ours, prefix=".probe") as probe:
            return (other / Path(probe.name).name).exists()
    except OSError:
        return False
