"""What has changed since a sweep's launches, so that new ones may not compare with them."""

import contextlib
import os
from collections.abc import Iterator

from expt import schedulers
from expt.hardware import machine, system_settings
from expt.store import named_files
from expt.store.folder import SweepStore

_CODE = (".py", ".sh")
_MOST_NAMED = 8


def since_last_launches(store: SweepStore) -> list[str]:
    """Return each change of a file, the machine or a library, in words."""
    return [*of_files(store), *_of_machine(store)]


def of_files(store: SweepStore) -> list[str]:
    """Return, in words, which files are not as they were when they were first measured."""
    sweep, known, found = store.sweep, dict(store.sweep.files), []
    for launch in sorted(store.launches(), key=lambda launch: launch.started):
        known |= {name: digest for name, digest in launch.files.items() if name not in known}
    for name, before in known.items():
        now = named_files.digest(name, sweep.directory)
        if now != before and not _is_output(store, name):
            found.append(f"{name} {'has changed' if now else 'is gone'}")
    more = len(found) - _MOST_NAMED
    return [*found[:_MOST_NAMED], f"and {more:,} more files"] if more > 1 else found


def _is_output(store: SweepStore, name: str) -> bool:
    """Return whether the job itself wrote the file, as it does a log that it is told to keep."""
    with contextlib.suppress(OSError):
        written = os.stat(os.path.join(store.sweep.directory, os.path.expanduser(name))).st_mtime
        during = (x.started - 0.05 <= written <= x.started + x.seconds for x in store.launches())
        return not name.endswith(_CODE) and any(during)
    return False


def _of_machine(store: SweepStore) -> Iterator[str]:
    machines, launcher = list(store.machines().values()), store.sweep.settings.launcher
    if not machines or launcher.python:
        return
    before, after = (
        {"host": one.host, "CPUs": str(len(one.topology.cpus)), **one.environment}
        for one in (machines[-1], machine.this_machine())
    )
    # A login node says nothing of the compute nodes, but its libraries are theirs.
    unknown = system_settings.unrecorded(before, after)
    if schedulers.find(launcher).is_remote:
        unknown |= {"host", "CPUs", "cpu", "kernel", *system_settings.NAMES}
    for name in before | after:
        if before.get(name) != after.get(name) and name not in unknown:
            yield f"{name} was {before.get(name)}, is {after.get(name)}"
