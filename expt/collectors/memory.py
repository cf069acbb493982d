"""Where a rank's pages are, which allocator gave them, and under which variables."""

import time
from collections import Counter, defaultdict

from expt import frameworks, knobs
from expt.collectors.base import Collector, Subject
from expt.frameworks.base import Facts
from expt.hardware import allocators, proc


class MemoryCollector(Collector):
    """The kernel walks the page tables for each reading, so they are taken ever more seldom."""

    slows_program = True  # tens of milliseconds a gigabyte, during which it cannot map memory

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._pages: Counter[int] = Counter()
        self._at_peak: Facts = {}
        self._by_process: dict[int, Facts] = {}

    def start(self) -> None:
        self._start, self._next_age = time.monotonic(), 0.0
        self._peak_bytes = 0

    def sample(self) -> None:
        age = time.monotonic() - self._start
        if age >= self._next_age:
            self._read()
            self._next_age = 1.5 * age

    def facts(self, earlier: Facts) -> Facts:
        self._read()
        # A wrapper may have settings that it does not pass on to the process that works.
        used = defaultdict[int, float](float)
        for thread in earlier["threads"]:
            used[thread.pid] += thread.cpu_seconds
        busiest = max(used, key=used.__getitem__, default=0)
        own_pages = {"bytes_by_node": dict(self._pages - self._subject.inherited_pages)}
        return own_pages | self._at_peak | self._by_process.get(busiest, {})

    def _read(self) -> None:
        started = self._subject.started_pids()
        living = {pid: maps for pid in started if (maps := proc.libraries(pid))}
        for pid, maps in living.items():
            self._by_process[pid] = {"allocator": allocators.named_in(maps)} | _started_with(pid)
        found = [proc.anonymous_pages(pid) for pid in living]
        pages = sum((sizes for sizes, _ in found), Counter[int]())
        if living and pages.total() >= self._peak_bytes:
            huge = [size for size in map(proc.huge_page_bytes, living) if size is not None]
            self._pages, self._peak_bytes = pages, pages.total()
            self._at_peak["memory_policy"] = found[0][1]
            self._at_peak["huge_page_bytes"] = sum(huge) if huge else None


def _started_with(pid: int) -> Facts:
    """Leave out the variables that a forked rank sets itself, since /proc shows its server's."""
    if (entries := proc.first_environment(pid)) is None:
        return {}
    found = dict(entry.partition("=")[::2] for entry in entries)
    names = knobs.variable_names().difference(*(x.read_after_import for x in frameworks.every()))
    return {
        "asks_for_huge_pages": any(allocators.HUGE_PAGES in entry for entry in entries),
        "variables": {name: found.get(name, "") for name in sorted(names)},
    }


COLLECTOR = MemoryCollector
