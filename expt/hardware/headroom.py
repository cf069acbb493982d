"""The memory and threads that are still free, which limit how many launches can be alive."""

import re
import resource
from pathlib import Path

from expt.hardware.load import cgroups
from expt.hardware.sysfs import text_of

_NO_LIMIT = 1 << 60
_CACHE = re.compile(r"^(?:total_)?(?:in)?active_file (\d+)$", re.MULTILINE)
_FREE_ON_NODE = re.compile(r"(?:MemFree|Active\(file\)|Inactive\(file\)): +(\d+) kB")


def node_bytes(root: Path = Path("/")) -> dict[int, int]:
    """Return each NUMA node's free memory, with the cached files that the kernel would drop."""
    files = root.glob("sys/devices/system/node/node[0-9]*/meminfo")
    return {
        int(file.parent.name[4:]): 1024 * sum(map(int, _FREE_ON_NODE.findall(text_of(file))))
        for file in files
    }


def memory_bytes(root: Path = Path("/")) -> int:
    """Return the memory that the machine and every cgroup above this process would still give."""
    available = re.search(r"MemAvailable: +(\d+) kB", text_of(root / "proc/meminfo"))
    found = [1024 * int(available[1]) if available else _NO_LIMIT]
    for folder in cgroups("memory", root):
        stat = text_of(folder / "memory.stat")
        # Version 1 lists the group's own pages first, and then those with its descendants'.
        cached = sum(map(int, _CACHE.findall(stat)[-2:]))
        used = _number(folder, "memory.current", "memory.usage_in_bytes") or 0
        for names in (("memory.max", "memory.limit_in_bytes"), ("memory.high",)):
            if limit := _number(folder, *names):
                found.append(limit - used + cached)
    return min(found)


def threads(root: Path = Path("/")) -> int:
    """Return how many more threads may start. All of the machine's count against `ulimit -u`."""
    limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    running = re.search(r"/(\d+)", text_of(root / "proc/loadavg"))
    found = [limit - int(running[1]) if running and limit > 0 else _NO_LIMIT]
    for folder in cgroups("pids", root):
        if most := _number(folder, "pids.max"):
            found.append(most - (_number(folder, "pids.current") or 0))
    return min(found)


def _number(folder: Path, *names: str) -> int | None:
    texts = (text_of(folder / name) for name in names)
    return next((int(text) for text in texts if text.isdigit()), None)
