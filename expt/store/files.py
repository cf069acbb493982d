"""Finding sweeps' folders, and writing their files. It imports little, as `expt list` needs it."""

import contextlib
import itertools
import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path

MANIFEST = "sweep.json"

_CREATED = re.compile(rb'"created":\s*(\d+(?:\.\d+)?)')


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file so that a reader sees all of it or none, even after a power cut."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def missing_folders(path: Path) -> list[Path]:
    """Return the folders that making `path` would create, innermost first."""
    return list(itertools.takewhile(lambda x: not os.path.lexists(x), [path, *path.parents]))


def remove_empty(folders: Iterable[Path]) -> None:
    """Remove those of the folders that hold nothing, in this order."""
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


def sweep_folders(outputs: Path) -> list[Path]:
    """Return the sweeps' folders in the order in which they were made, whatever their names."""
    manifests = sorted(outputs.glob(f"*/{MANIFEST}"))
    return [manifest.parent for manifest in sorted(manifests, key=_created)]


def _created(manifest: Path) -> float:
    """Return when a sweep was made. That is at the head of its manifest, which can be megabytes."""
    with contextlib.suppress(OSError), manifest.open("rb") as file:
        if found := _CREATED.search(file.read(1024)):
            return float(found[1])
    return manifest.lstat().st_mtime
