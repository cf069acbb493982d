"""Telling the data that a launch fetched or prepared from its other writes, to spare later ones.

A program prepares data by looking for a path, not finding it, and making it before its first step.
That is worth keeping if it took a while or is large. It is safe to keep if it was complete by that
step, and is no state of the run: it was read back, or is large and no checkpoint by its name.
"""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from expt.sandbox.journal import Kind
from expt.sandbox.scratch import MARKER, Scratch

_SLOW_SECONDS, _LARGE_BYTES = 0.5, 1 << 20
_CLOCK_TICK = 0.02
"""How far a file's times may lag behind the clock."""
_STATE_OF_THE_RUN = re.compile(r"ckpt|checkpoint|snapshot|backup|\.lock|\.pid$", re.IGNORECASE)


@dataclass(frozen=True)
class _NewFile:
    path: str
    size: int
    changed: float


def keep(scratch: Scratch, destination: Path) -> dict[str, str]:
    """Move what an ended launch prepared to `destination`. Return it as `Scratch.prepared`."""
    records = scratch.records()
    starts = [x for x in records if x.kind in (Kind.FIRST_STEP, Kind.FIRST_FIGURE)]
    sought = [x for x in records if x.kind == Kind.MADE]
    if not starts or not sought:
        return {}
    began, is_exact = min(x.time for x in starts), starts[0].kind == Kind.FIRST_STEP
    read = {x.text for x in records if x.kind == Kind.READ}
    still_open = {x.text for x in records if x.kind == Kind.STILL_OPEN}
    files = list(_new_files(scratch.files))
    unfinished = {x.path for x in files if x.changed > began or x.path in still_open}
    complete = [x for x in files if x.path not in unfinished]

    kept: set[str] = set()
    for start, end in _preparations({x.text: x.time for x in sought}, files, unfinished):
        made = [x for x in complete if start - _CLOCK_TICK <= x.changed <= end]
        size = sum(x.size for x in made)
        data_size = sum(x.size for x in made if not _STATE_OF_THE_RUN.search(_tail(x.path)))
        is_data = any(x.path in read for x in made) or (is_exact and data_size >= _LARGE_BYTES)
        if is_data and (end - start >= _SLOW_SECONDS or size >= _LARGE_BYTES):
            kept.update(x.path for x in made)
    return _move(kept, {x.path for x in files} - kept, scratch.files, destination)


def _tail(path: str) -> str:
    """The file's name with its folder's, which is as far up as names say what a file is."""
    return "/".join(path.split("/")[-2:])


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _new_files(upper: Path) -> Iterator[_NewFile]:
    for parent, folders, names in os.walk(upper):
        folder = parent.removeprefix(str(upper))
        for name in names + [name for name in folders if os.path.islink(f"{parent}/{name}")]:
            path, status = f"{folder}/{name}", os.lstat(f"{parent}/{name}")
            is_new = not name.startswith(MARKER) and not os.path.lexists(path)
            if is_new and "/__pycache__/" not in path:
                yield _NewFile(path, status.st_size, status.st_ctime)


def _preparations(
    sought: dict[str, float], files: list[_NewFile], unfinished: set[str]
) -> list[tuple[float, float]]:
    """Return the spans from looking for a path to finishing it, with those that overlap joined."""
    finished: dict[str, float] = {}
    for file in files:
        changed = math.inf if file.path in unfinished else file.changed
        for path in filter(sought.__contains__, _with_parents(file.path)):
            finished[path] = max(finished.get(path, 0), changed)
    spans: list[tuple[float, float]] = []
    for start, end in sorted((sought[x], end) for x, end in finished.items() if end < math.inf):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def _move(kept: set[str], others: set[str], upper: Path, destination: Path) -> dict[str, str]:
    """Move the files, as whole new folders where those hold nothing else."""
    mixed = {parent for path in others for parent in _with_parents(path)}
    moved: dict[str, str] = {}
    for file in sorted(kept):
        if any(path in moved for path in _with_parents(file)):
            continue
        *_, top = (x for x in _with_parents(file) if x not in mixed and not os.path.lexists(x))
        with contextlib.suppress(OSError):
            target = Path(f"{destination}{top}")
            target.parent.mkdir(parents=True, exist_ok=True)
            Path(f"{upper}{top}").rename(target)
            moved[top] = str(target)
    return moved
