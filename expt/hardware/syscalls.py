"""The Linux calls that Python's standard library lacks."""

import ctypes
import errno
import os
import platform
import signal

_NUMBERS = {
    "x86_64": {"set_mempolicy": 238, "perf_event_open": 298},
    "aarch64": {"set_mempolicy": 237, "perf_event_open": 241},
    "riscv64": {"set_mempolicy": 237, "perf_event_open": 241},
    "ppc64le": {"set_mempolicy": 261, "perf_event_open": 319},
}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | bytes) -> int:
    """Make a system call. Raises OSError."""
    number = _NUMBERS.get(platform.machine(), {}).get(name)
    if number is None:
        raise OSError(errno.ENOSYS, f"{name} is not known on {platform.machine()}")
    values = [ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments)]
    result = int(_libc.syscall(*values))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def adopt_orphans() -> None:
    """Descendants whose parent dies become this process's children, so none slips away."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def die_with_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
