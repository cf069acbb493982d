"""The process that copies a real job's readings to MLflow, until the job has ended."""

import contextlib
import os
import sys
import time
from pathlib import Path

from expt.analysis import runs as analysis
from expt.errors import BadInput
from expt.hardware import load
from expt.store import runs
from expt.store.folder import SweepStore
from expt.tracking import address, client
from expt.tracking import runs as tracking

_POLL_SECONDS = 2.0
_SHORTEST_GAP_SECONDS, _LONGEST_GAP_SECONDS, _GAP_SHARE = 15.0, 300.0, 0.1
_SPARE_CORES = 0.9
_MOST_READING_SHARE = 0.002
"""Of the time, for reading the ranks' files: a long job on many nodes has large ones."""


def follow(store: SweepStore, folder: Path) -> None:
    """A store that cannot be written is tried again the next time, and at last by `expt sync`."""
    start, due, stored = time.monotonic(), _SHORTEST_GAP_SECONDS, runs.read(folder)
    if stored:
        _wait_for_spare_core(stored.start)
    while stored and stored.is_alive:
        time.sleep(_POLL_SECONDS)
        if (age := time.monotonic() - start) < due and runs.is_alive(stored.start):
            continue
        due = age + min(max(_GAP_SHARE * age, _SHORTEST_GAP_SECONDS), _LONGEST_GAP_SECONDS)
        if (stored := runs.read(folder)) and stored.is_alive:
            due = max(due, age + (time.monotonic() - start - age) / _MOST_READING_SHARE)
            _write(store, stored)
    time.sleep(_POLL_SECONDS)  # for the last readings
    if stored := runs.read(folder):
        _write(store, stored)


def sync(store: SweepStore, where: address.Store) -> None:
    """Bring all of a sweep's real jobs up to date in MLflow. Raises TrackingError."""
    for stored in runs.read_all(store.path):
        tracking.write(store.sweep, stored, analysis.summarize(stored, time.time()), where)


def _wait_for_spare_core(start: runs.Start) -> None:
    """Importing MLflow takes seconds of a core, and at any priority it holds up threads that wait
    for each other. So a job that uses all cores first runs for long enough to bear that."""
    for count in range(round(_LONGEST_GAP_SECONDS / _POLL_SECONDS)):
        before, began = _idle_seconds(), time.monotonic()
        time.sleep(_POLL_SECONDS)
        is_idle = _idle_seconds() - before >= _SPARE_CORES * (time.monotonic() - began)
        is_due = count * _POLL_SECONDS >= _SHORTEST_GAP_SECONDS
        if (is_due and is_idle) or not runs.is_alive(start):
            return


def _idle_seconds() -> float:
    allowed = os.sched_getaffinity(0)
    return sum(times.idle for cpu, times in load.cpu_times().items() if cpu in allowed)


def _write(store: SweepStore, stored: runs.Stored) -> None:
    with contextlib.suppress(client.TrackingError, BadInput):
        client.preload()  # before the store is locked
        run = analysis.summarize(stored, time.time())
        tracking.write(store.sweep, stored, run, address.resolve(store, store.path.parent))


if __name__ == "__main__":
    os.nice(10)
    follow(SweepStore(Path(sys.argv[1])), Path(sys.argv[2]))
