"""Advisory file locks, which end when their holder dies, however it dies.

Some cluster file systems are mounted without `flock`. There a holder leaves a claim: an empty file
beside the lock's, named after its process. Only its own host can tell that a claim's holder has
died, so for any other host the claim stands until it is deleted.
"""

import contextlib
import errno
import fcntl
import glob
import math
import os
import random
import socket
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from expt.hardware import proc


@contextlib.contextmanager
def held(path: Path, patience: float = math.inf, *, may_claim: bool = True) -> Iterator[None]:
    """Hold the lock. Raises BlockingIOError if another process keeps it for `patience` seconds.

    Without `may_claim`, the block runs unlocked on a file system that has no locks.
    """
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, file)

        def take() -> bool:
            is_taken = _flock(file, fcntl.LOCK_EX)
            return (not may_claim or _claim(path, stack)) if is_taken is None else is_taken

        deadline = time.monotonic() + patience
        while not take():
            if time.monotonic() > deadline:
                message = f"{path} is held by another expt command.{advice(path)}"
                raise BlockingIOError(errno.EAGAIN, message)
            # Two claims made at once are both withdrawn, and must not meet again.
            time.sleep(random.SystemRandom().uniform(0.02, 0.08))
        yield


def is_held(path: Path) -> bool:
    """Return whether some process holds the lock."""
    try:
        with path.open("rb") as file:
            is_free = _flock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False
    return any(map(_may_be_held, _claims(path))) if is_free is None else not is_free


def advice(path: Path) -> str:
    """Return a sentence to append to a refusal, if another host has claimed the lock."""
    for claim in _claims(path):
        if (host := _holder(claim)[0]) != _this_host():
            return f" If no expt runs on {host.rpartition('-')[0]} any more, delete {claim}."
    return ""


def _flock(file: int, kind: int) -> bool | None:
    """Return whether the lock was taken, or None if the file system has no locks."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def _claim(path: Path, stack: contextlib.ExitStack) -> bool:
    """Make a claim, and keep it until `stack` closes if no other stands.

    Each looks for others after making its own, so at least one of two sees the other.
    """
    process = f"{_this_host()}@{os.getpid()}@{proc.start_ticks(os.getpid())}"
    own = path.with_name(f"{path.name}@{process}@{uuid.uuid4().hex[:8]}")
    own.touch()
    with contextlib.ExitStack() as attempt:
        attempt.callback(own.unlink, missing_ok=True)
        for other in set(_claims(path)) - {own}:
            if _may_be_held(other):
                return False
            with contextlib.suppress(OSError):
                other.unlink()
        stack.push(attempt.pop_all())
    return True


def _claims(path: Path) -> list[Path]:
    return list(path.parent.glob(f"{glob.escape(path.name)}@*@[0-9]*@*@*"))


def _holder(claim: Path) -> list[str]:
    """Return the host, process id and start time in a claim's name."""
    return claim.name.split("@")[-4:-1]


def _this_host() -> str:
    """Return the host's name and PID namespace, as containers may share the name alone."""
    return f"{socket.gethostname()}-{proc.pid_namespace()}"


def _may_be_held(claim: Path) -> bool:
    host, pid, start = _holder(claim)
    return host != _this_host() or proc.may_be_alive(int(pid), start)
