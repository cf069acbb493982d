"""Keeping two sweeps on one machine off each other's cores and GPUs.

A lease is a lock on one byte of a file that all users share, so it ends when its holder does.
"""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Collection, Iterator

from expt.errors import BadInput

FILE_VARIABLE = "EXPT_LEASE_FILE"
# Not under TMPDIR, which differs between shells.
_FILE = "/tmp/expt-leases"


@contextlib.contextmanager
def held(names: Collection[str], on_wait: Callable[[list[str]], None]) -> Iterator[None]:
    """All of the named things or none, so two waiting sweeps cannot block each other."""
    file = _open(os.environ.get(FILE_VARIABLE, _FILE))
    try:
        told = False
        while busy := [name for name in names if not _take(file, name)]:
            fcntl.lockf(file, fcntl.LOCK_UN)
            if not told:
                on_wait(busy)
            told = True
            time.sleep(0.25)
        yield
    finally:
        os.close(file)


def _open(path: str) -> int:
    try:
        with contextlib.suppress(FileExistsError):
            created = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
            os.fchmod(created, 0o666)
            return created
        # With O_CREAT, the kernel would refuse another user's file in /tmp.
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except OSError as error:
        raise BadInput(
            f"{path} keeps sweeps apart, but cannot be opened ({error.strerror}). "
            f"Set {FILE_VARIABLE} to a file that every user of this machine may write."
        ) from None


def _take(file: int, name: str) -> bool:
    offset = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
    except (BlockingIOError, PermissionError):
        return False
    return True
