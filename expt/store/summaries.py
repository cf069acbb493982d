"""A line about each sweep, kept in its folder so that `expt list` need not analyse them all.

It is only a copy of what follows from the folder, and is used while the folder is as it was.
"""

import contextlib
import os
from pathlib import Path

import msgspec

from expt.store.files import write_atomically

_NAME = "summary.json"


class Summary(msgspec.Struct, frozen=True):
    sweep: str
    created: float
    command: tuple[str, ...]
    measured: str
    """The workload, with the program or file that it ran."""
    hosts: tuple[str, ...]
    status: str
    best: str | None = None
    throughput: float | None = None
    unit: str | None = None
    best_short_name: str | None = None


Stamp = tuple[int, ...]


def stamp(folder: Path) -> Stamp:
    """Return what changes with every launch, job or extension, and not when it is copied."""
    counts = []
    for part in ("launches", "jobs"):
        try:
            counts.append(len(os.listdir(f"{folder}/{part}")))
        except OSError:
            counts.append(0)
    return os.stat(f"{folder}/sweep.json").st_size, *counts


def read(folder: Path) -> Summary | None:
    """Return the stored summary, or None if there is none that still holds."""
    try:
        then, summary = msgspec.json.decode(
            (folder / _NAME).read_bytes(), type=tuple[Stamp, Summary]
        )
        return summary if then == stamp(folder) else None
    except (OSError, msgspec.MsgspecError):
        return None


def write(folder: Path, before_reading: Stamp, summary: Summary) -> None:
    with contextlib.suppress(OSError):  # a folder that cannot be written is analysed each time
        write_atomically(folder / _NAME, msgspec.json.encode((before_reading, summary)))
