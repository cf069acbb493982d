"""Killing a rank's processes even if their supervisor is killed before it can.

The kernel signals the owner of a pipe's end when the other end is closed (`F_SETOWN` and `F_SETSIG`
in fcntl(2)). The supervisor holds both ends, the owner is a process group, and the signal is
SIGKILL. So no process has to survive for this to work.
"""

import contextlib
import fcntl
import os
import signal
import time

from expt.hardware import proc, syscalls

CHECK_SECONDS = 0.5
"""How long a process that has left the rank's group can go unnoticed."""

_Pipe = tuple[int, int]


class Tripwire:
    """Made by a supervisor before it forks its rank."""

    def __init__(self) -> None:
        self._for_rank = os.pipe()
        self._for_groups: dict[int, _Pipe] = {}
        self._next_check = time.monotonic() + CHECK_SECONDS

    def start_session(self) -> None:
        """In the rank: lead a new session, whose processes die with the supervisor."""
        os.setsid()
        syscalls.die_with_parent()
        _arm(self._for_rank, os.getpid())
        _close(self._for_rank)

    def cover_new_groups(self) -> None:
        """In the supervisor, as often as it likes: cover what the rank has started elsewhere."""
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + CHECK_SECONDS
        for group in [group for group in self._for_groups if not proc.has_members(group)]:
            _close(self._for_groups.pop(group))
        for group in _groups_below() - self._for_groups.keys():
            with contextlib.suppress(OSError):  # it has ended, or no descriptor is left
                self._for_groups[group] = os.pipe()
                _arm(self._for_groups[group], group)


def _groups_below() -> set[int]:
    """Return the descendants' process groups. The caller's may hold mpiexec, and is left out."""
    pids, groups = proc.main_thread_children(os.getpid()), set()
    for pid in pids:
        pids.extend(proc.main_thread_children(pid))
        with contextlib.suppress(ProcessLookupError):
            groups.add(os.getpgid(pid))
    return groups - {os.getpgrp()}


def _arm(pipe: _Pipe, group: int) -> None:
    for end in pipe:  # both, as either may be closed first
        fcntl.fcntl(end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, fcntl.fcntl(end, fcntl.F_GETFL) | os.O_ASYNC)


def _close(pipe: _Pipe) -> None:
    for end in pipe:
        os.close(end)
