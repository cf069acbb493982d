"""The most memory that a rank's processes held at once."""

import os
import re
import resource
from collections import Counter
from pathlib import Path

from expt.collectors.base import Collector, Subject
from expt.frameworks.base import Facts
from expt.hardware.sysfs import text_of

_SIZES = re.compile(r"^Vm(HWM|RSS):\s*(\d+)", re.MULTILINE)
_FORK_GROWTH = 1.2


class PeakMemory(Collector):
    """A program that ends within milliseconds has no figure, as it may have been seen while it was
    still a copy of its supervisor, or half loaded."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._bytes, self._looks = subject, 0, Counter[int]()

    def start(self) -> None:
        self.sample()

    def sample(self) -> None:
        sizes = {pid: found for pid in self._subject.started_pids() if (found := _sizes(pid))}
        self._looks.update(sizes.keys())
        together = sum(one["RSS"] for one in sizes.values())
        self._bytes = max(self._bytes, together, *(one["HWM"] for one in sizes.values()))

    def stop(self, seconds: float) -> None:
        self.sample()

    def facts(self, earlier: Facts) -> Facts:
        seen = self._bytes if max(self._looks.values(), default=0) > 1 else 0
        return {"peak_memory_bytes": max(seen, self._largest_ended()) or None}

    def _largest_ended(self) -> int:
        """The kernel's figure is exact, unless it is only that of the fork before the program."""
        if not self._subject.is_seen_by_supervisor:
            return 0
        ended = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10
        return ended if ended > _FORK_GROWTH * _sizes(os.getpid())["HWM"] else 0


def _sizes(pid: int) -> dict[str, int]:
    status = text_of(Path(f"/proc/{pid}/status"))
    return {name: int(kib) << 10 for name, kib in _SIZES.findall(status)}


COLLECTOR = PeakMemory
