"""The processes that a command leaves running when it ends, as `sh -c 'work &'` does."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Collection
from pathlib import Path

from expt.hardware import proc
from expt.hardware.sysfs import text_of
from expt.workloads.programs import Leftovers

# How long leftover processes get to end by themselves, if they are idle and if they are busy.
_IDLE_GRACE_SECONDS, _BUSY_GRACE_SECONDS = 0.2, 2.0
_BUSY_SHARE = 0.2
"""The share of one core from which they count as busy."""


def wait_for(outputs: Collection[int], wait: Callable[[float], None]) -> Leftovers | None:
    """Give this process's remaining descendants a moment to end, and describe them.

    `outputs` are the descriptors through which the command's output comes. `wait(seconds)` sleeps
    for at most that long. Returns None if there were no descendants.
    """
    start, pids = time.monotonic(), _living()
    if not pids:
        return None
    names = tuple(dict.fromkeys(map(proc.name_of, pids)))
    checked_at, demand, is_busy = start, _cpu_demand(pids), True
    while pids and is_busy and time.monotonic() - start < _BUSY_GRACE_SECONDS:
        wait(0.005)
        pids, now = _living(), time.monotonic()
        if now - checked_at >= _IDLE_GRACE_SECONDS:
            earlier, demand = demand, _cpu_demand(pids)
            spent = sum(seconds - earlier.get(tid, 0.0) for tid, seconds in demand.items())
            is_busy = spent > _BUSY_SHARE * (now - checked_at)
            checked_at = now
    return Leftovers(
        names=names[:5],
        seconds=time.monotonic() - start,
        killed=len(pids),
        were_busy=bool(pids) and is_busy,
        were_printing=any(_has_printed(pid, outputs) for pid in pids),
        cpu_seconds=sum(proc.usage(pid).cpu_seconds for pid in pids),
    )


def _living() -> list[int]:
    return [pid for pid in proc.descendants(os.getpid()) if proc.is_running(pid)]


def _cpu_demand(pids: list[int]) -> dict[int, float]:
    """Return each thread's seconds on a CPU or waiting for one, so that load hides no work."""
    threads = (thread for pid in pids for thread in proc.threads(pid))
    return {t.totals.tid: t.totals.cpu_seconds + (t.totals.wait_seconds or 0) for t in threads}


def _has_printed(pid: int, outputs: Collection[int]) -> bool:
    """Whether a process has written anything, and its standard output is the command's."""
    written = re.search(r"wchar: (\d+)", text_of(Path(f"/proc/{pid}/io")))
    with contextlib.suppress(OSError):
        shares_output = os.stat(f"/proc/{pid}/fd/1").st_ino in (os.fstat(n).st_ino for n in outputs)
        return shares_output and bool(written and int(written[1]))
    return False
