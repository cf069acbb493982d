"""An append-only list of names, so that a reader finds what is new without listing a folder.

It is only a hint: a name may be lost, for instance on a full disk. Results never depend on it.
"""

import contextlib
import os
from pathlib import Path

from expt.store import locks

_LOCK_SECONDS = 1


def append(path: Path, name: str) -> None:
    """Add a name. The lock is for NFS, where appends from two nodes can overwrite each other."""
    lock = locks.held(path, _LOCK_SECONDS, may_claim=False)  # a killed job's claim would stay
    with contextlib.suppress(OSError), lock, path.open("ab") as file:
        file.write(f"{name}\n".encode())


class Reader:
    """Follows a journal from where it ended when the reader was made."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        with contextlib.suppress(OSError), path.open("rb") as file:
            self._offset = file.seek(0, os.SEEK_END)

    def read(self) -> list[str]:
        """The names added since the last call. Opening the file anew makes NFS look for them."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                added = file.read()
        except OSError:
            return []
        whole_lines = added[: added.rfind(b"\n") + 1]
        self._offset += len(whole_lines)
        return whole_lines.decode(errors="replace").splitlines()
