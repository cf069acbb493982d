"""Reading processes from /proc. Any of them may vanish between two reads."""

import contextlib
import os
import re
import signal
import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from stat import S_IWUSR
from typing import NamedTuple

from expt.hardware.load import TICK
from expt.hardware.sysfs import text_of

_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_FIRST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO
_STATUS = re.compile(
    r"^(Cpus_allowed_list|\w*voluntary_ctxt_switches|Vm\w+):\s*(\S+)", re.MULTILINE
)


@dataclass(frozen=True)
class ThreadRecord:
    pid: int
    tid: int
    name: str
    cpus: str
    cpu_seconds: float
    wait_seconds: float | None
    """Time spent ready to run, waiting for a CPU."""
    voluntary_switches: int
    involuntary_switches: int


@dataclass(frozen=True)
class Thread:
    totals: ThreadRecord
    """What it has used since it started."""
    started: float
    blocked_at: "Blocked | None" = None


@dataclass(frozen=True)
class Blocked:
    """Where a thread waits in the kernel."""

    place: tuple[int, int, int]
    """The system call, its caller's address and the stack's offset in its page. Threads that wait
    in the same function, called the same way, have the same."""
    address: int
    """The call's first argument: for a futex, what it waits on."""


Waits = Mapping[int, Collection[Blocked]]
"""By thread id, the places at which the thread was seen blocked."""


class Usage(NamedTuple):
    user_seconds: float = 0.0
    system_seconds: float = 0.0
    minor_faults: float = 0.0
    major_faults: float = 0.0

    @property
    def cpu_seconds(self) -> float:
        return self.user_seconds + self.system_seconds


def thread_ids(pid: int) -> list[int]:
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def threads(pid: int) -> list[Thread]:
    return list(filter(None, (_thread(pid, tid) for tid in thread_ids(pid))))


def queued_seconds(tid: int) -> float:
    """Return how long a thread has waited for a CPU, or 0 if the kernel does not say."""
    nanoseconds = text_of(Path(f"/proc/{tid}/task/{tid}/schedstat")).split()
    return int(nanoseconds[1]) / 1e9 if nanoseconds else 0.0


def _thread(pid: int, tid: int) -> Thread | None:
    folder = Path(f"/proc/{pid}/task/{tid}")
    name, _, rest = text_of(folder / "stat").partition("(")[2].rpartition(")")
    stat, status = rest.split(), dict(_STATUS.findall(text_of(folder / "status")))
    if not stat or "Cpus_allowed_list" not in status:
        return None
    nanoseconds = [int(word) for word in text_of(folder / "schedstat").split()] or [0]
    totals = ThreadRecord(
        pid=pid,
        tid=tid,
        name=name,
        cpus=status["Cpus_allowed_list"],
        cpu_seconds=nanoseconds[0] / 1e9 or (int(stat[11]) + int(stat[12])) * TICK,
        wait_seconds=nanoseconds[1] / 1e9 if nanoseconds[0] else None,
        voluntary_switches=int(status.get("voluntary_ctxt_switches", 0)),
        involuntary_switches=int(status.get("nonvoluntary_ctxt_switches", 0)),
    )
    blocked_at = _blocked_at(folder) if stat[0] == "S" else None
    return Thread(totals, int(stat[19]) * TICK, blocked_at)


def _blocked_at(folder: Path) -> Blocked | None:
    words = text_of(folder / "syscall").split()
    if len(words) != 9:
        return None
    call, first_argument, *_, stack, caller = (int(word, 0) for word in words)
    return Blocked((call, caller, stack % 4096), first_argument)


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on."""
    return text_of(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()


def name_of(pid: int) -> str:
    """The first 15 characters of a process's name, or nothing if it is not there."""
    return text_of(Path(f"/proc/{pid}/comm"))


def command_line(pid: int) -> str:
    """Return its words with a NUL after each. It is empty during an `exec`, and at the end."""
    return text_of(Path(f"/proc/{pid}/cmdline"))


def open_files(pid: int) -> list[tuple[str, bool]]:
    """Return the name of each file or socket that it has open, and whether it may write to it."""
    found = []
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):  # another thread may have closed it
                found.append((os.readlink(link), bool(link.lstat().st_mode & S_IWUSR)))
    return found


def parent_of(pid: int) -> int | None:
    """The id of a process's parent, or None if the process is gone."""
    return int(stat[1]) if (stat := _stat(pid)) else None


def has_hosts_pids() -> bool:
    """Whether processes have the numbers here that they have outside any container."""
    return pid_namespace() == _FIRST_PID_NAMESPACE


def pid_namespace() -> int | None:
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return None


def start_ticks(pid: int) -> str:
    """When a process started, which tells it from a later one with its number. Empty if unknown."""
    return "".join(_stat(pid)[19:20])


def may_be_alive(pid: int, started: str) -> bool:
    """Whether the process with these `start_ticks` runs. True for one that /proc hides."""
    if now := start_ticks(pid):
        return now == started and is_running(pid)
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def is_running(pid: int) -> bool:
    """Whether the process exists and is no zombie."""
    return _stat(pid)[:1] not in ([], ["Z"], ["X"])


def usage(pid: int) -> Usage:
    """What a process has used, with the children that it has waited for."""
    if not (stat := _stat(pid)):
        return Usage()
    minor, major, user, system = (
        int(stat[own]) + int(stat[below]) for own, below in ((7, 8), (9, 10), (11, 13), (12, 14))
    )
    return Usage(user * TICK, system * TICK, minor, major)


def cpu_clock(pid: int) -> float | None:
    """The CPU seconds of all of a process's threads, in one system call. None if it is gone."""
    try:
        return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid(3) gives
    except OSError:
        return None


def main_thread_children(pid: int) -> list[int]:
    """Most of a process's children, at a cost that does not grow with its threads."""
    return list(map(int, text_of(Path(f"/proc/{pid}/task/{pid}/children")).split()))


def children(pid: int) -> list[int]:
    if _LISTS_CHILDREN:
        lists = (text_of(Path(f"/proc/{pid}/task/{tid}/children")) for tid in thread_ids(pid))
        return [int(child) for text in lists for child in text.split()]
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))
    return [other for other in pids if parent_of(other) == pid]


def descendants(pid: int) -> list[int]:
    found = children(pid)
    for child in found:
        found.extend(children(child))
    return found


def has_members(group: int) -> bool:
    """Return whether any process is left in a process group."""
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def freeze_descendants() -> None:
    """Stop all descendants, parents first, so that none can react to another's death."""
    _signal_all(descendants(os.getpid()), signal.SIGSTOP)


def thaw_descendants() -> None:
    _signal_all(descendants(os.getpid())[::-1], signal.SIGCONT)


def _signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def kill_children(sparing: Collection[int] = (), patience: float = 5.0) -> None:
    """Kill and reap all descendants. Their orphans come to us: see `adopt_orphans`."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        mine = [pid for pid in children(os.getpid()) if pid not in sparing]
        if not mine:
            return
        for pid in [*mine, *(below for child in mine for below in descendants(child))]:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)
        for pid in mine:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)


def resident_bytes(pids: Collection[int]) -> int:
    """Their memory now. Pages that they share count once for each."""
    pages = (text_of(Path(f"/proc/{pid}/statm")).split()[1:2] for pid in pids)
    return os.sysconf("SC_PAGE_SIZE") * sum(int(count) for some in pages for count in some)


def proportional_bytes(pids: Collection[int]) -> int:
    """Their memory now, with each shared page counted once. The kernel walks all of their pages."""
    texts = (text_of(Path(f"/proc/{pid}/smaps_rollup")) for pid in pids)
    return sum(int(size) << 10 for text in texts for size in re.findall(r"\nPss:\s*(\d+)", text))


def anonymous_pages(pid: int) -> tuple[Counter[int], str | None]:
    """Bytes on each NUMA node, and the memory policy. Files' pages are shared, so not counted."""
    sizes: Counter[int] = Counter()
    lines = text_of(Path(f"/proc/{pid}/numa_maps")).splitlines()
    for line in (line for line in lines if " anon=" in line and " file=" not in line):
        page = re.search(r"kernelpagesize_kB=(\d+)", line)
        for node, count in re.findall(r" N(\d+)=(\d+)", line):
            sizes[int(node)] += int(count) * (int(page[1]) if page else 4) << 10
    return sizes, lines[0].split()[1] if lines else None


def huge_page_bytes(pid: int) -> int | None:
    found = re.search(r"AnonHugePages:\s*(\d+)", text_of(Path(f"/proc/{pid}/smaps_rollup")))
    return int(found[1]) << 10 if found else None


def libraries(pid: int) -> str:
    return text_of(Path(f"/proc/{pid}/maps"))


def first_environment(pid: int) -> list[str] | None:
    """The `NAME=VALUE` entries that it started with. None if they are hidden or were wiped."""
    try:
        block = Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return None
    return block.decode(errors="replace").split("\0") if b"=" in block or not block else None


def oom_kills() -> int:
    found = re.search(r"^oom_kill (\d+)", text_of(Path("/proc/vmstat")), re.MULTILINE)
    return int(found[1]) if found else 0
