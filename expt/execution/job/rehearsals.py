"""A job's rehearsals: a scratch folder for each, and the data that they prepare for one another."""

import contextlib
import itertools
import threading
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from expt.config.schema import Config
from expt.errors import FailureKind
from expt.sandbox import node_folder, prepared
from expt.sandbox.scratch import Scratch, remove_tree
from expt.store.folder import SweepStore
from expt.store.records import LaunchRecord

_PROGRAMS_OWN_FAILURES = (FailureKind.EXIT_STATUS, FailureKind.EXCEPTION, FailureKind.NO_MATCH)


def is_rehearsed(config: Config, store: SweepStore) -> bool:
    """Whether the writes of a trial's launches in this sweep are to be discarded."""
    workload = config.workload
    # A search may give up any launch, and `explain` runs ones that the user did not declare.
    is_our_choice = store.sweep.is_search or store.path.parent.name == "explanations"
    is_wanted = workload.is_cut_short() or (workload.OWN_CODE and is_our_choice)
    return is_wanted and "/" not in workload.writable_paths()


def jobs_with_writes(store: SweepStore) -> list[str]:
    return [folder.name for folder in store.path.glob("scratch/*")]


def clear(store: SweepStore, job: str | None = None) -> None:
    """Remove what the rehearsals of a job that has ended have written, or those of all jobs."""
    for name in [job] if job else jobs_with_writes(store):
        remove_tree(_folder_of(store, name))
    node_folder.remove_abandoned()
    with contextlib.suppress(OSError):
        (store.path / "scratch").rmdir()


def _folder_of(store: SweepStore, job: str) -> Path:
    return store.path / "scratch" / job


@dataclass(frozen=True)
class _Rehearsal:
    scratch: Scratch
    program: Hashable
    launch: Hashable


class Rehearsals:
    """A launch calls `open` before its ranks start, then `close`, then `must_repeat`.

    What a program has prepared is shown to its later launches. If one of those fails it runs again
    without that, and if it then succeeds the program gets none any more.
    """

    def __init__(self, store: SweepStore, job: str) -> None:
        self._store, self._folder = store, _folder_of(store, job)
        self._under_way: dict[str, _Rehearsal] = {}
        self._prepared: dict[Hashable, dict[str, str]] = {}
        """By program. It is empty for one that fails with it."""
        self._doubting: set[Hashable] = set()
        """The launches that run again without prepared data."""
        self._numbers, self._lock = itertools.count(), threading.Lock()

    def open(self, record: LaunchRecord, config: Config) -> Scratch | None:
        if not is_rehearsed(config, self._store):
            return None
        program = _what_decides_the_data(config)
        shown = {} if record.key in self._doubting else self._prepared.get(program, {})
        scratch = Scratch.create(self._folder / record.id, config.placement.nodes > 1, shown)
        self._under_way[record.id] = _Rehearsal(scratch, program, record.key)
        return scratch

    def close(self, record: LaunchRecord) -> LaunchRecord:
        """Throw the launch's writes away, and return its record with their paths."""
        if not (rehearsal := self._under_way.get(record.id)):
            return record
        scratch = rehearsal.scratch
        try:
            discarded = scratch.discarded()
            with self._lock:
                if record.throughput and rehearsal.launch in self._doubting:
                    self._prepared[rehearsal.program] = {}
                elif record.throughput and rehearsal.program not in self._prepared:
                    destination = self._folder.resolve() / f"prepared-{next(self._numbers)}"
                    if kept := prepared.keep(scratch, destination):
                        self._prepared[rehearsal.program] = kept
        finally:
            remove_tree(self._folder / record.id)
            node_folder.remove_abandoned()
        return replace(record, discarded_writes=discarded)

    def must_repeat(self, record: LaunchRecord) -> bool:
        """Whether the launch may have failed only because it was shown prepared data."""
        rehearsal = self._under_way.pop(record.id, None)
        has_failed = record.failure and record.failure.kind in _PROGRAMS_OWN_FAILURES
        if not (rehearsal and rehearsal.scratch.prepared and has_failed):
            return False
        self._doubting.add(rehearsal.launch)
        return True


def _what_decides_the_data(config: Config) -> Hashable:
    """Return a key that is equal for trials which prepare the same data under the same name."""
    workload, placement = config.workload, config.placement
    work = workload.program() or (workload, config.vars)
    return repr((work, config.env, config.precision.name, placement.nodes, placement.ranks))
