"""A launch's folder in a node's memory, for its shared memory and its sockets.

Each supervisor holds a lock on it. A folder that nobody holds is removed by whoever finds it, so
one that outlived a killed supervisor goes when its job notices, or with the node's next rehearsal.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from expt.sandbox.scratch import remove_tree

_PARENT, _PREFIX = Path("/dev/shm"), "expt-rehearsal-"


@contextlib.contextmanager
def held(token: str) -> Iterator[Path]:
    """Make or join the folder of the launch that has this token."""
    folder = _PARENT.resolve() / f"{_PREFIX}{token}"
    while (descriptor := _lock(folder)) is None:
        pass
    try:
        yield folder
    finally:
        os.close(descriptor)
        remove_abandoned()


def _lock(folder: Path) -> int | None:
    """Return None if the folder was taken for abandoned before it could be locked."""
    folder.mkdir(0o700, exist_ok=True)
    with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as on_failure:
        descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
        on_failure.callback(os.close, descriptor)
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError(f"{folder} belongs to another user")
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if os.path.samestat(os.fstat(descriptor), folder.stat()):
            (folder / "sockets").mkdir(exist_ok=True)
            on_failure.pop_all()
            return descriptor
    return None


def remove_abandoned() -> None:
    for folder in _PARENT.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            if os.fstat(descriptor).st_uid == os.geteuid():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_tree(folder)
