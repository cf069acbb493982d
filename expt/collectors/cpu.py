"""A rank's threads, the CPUs that they were allowed, and the time that they used."""

import os
import resource
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from expt import cpulist, frameworks
from expt.collectors.base import SHORTEST_STRETCH, Collector, Subject
from expt.frameworks.base import Facts
from expt.hardware import proc
from expt.hardware.proc import ThreadRecord

_MOST_THREADS = 8192
_MOST_WAITS = 16
_LOOKS_FOR_IDLE_POOLS = 10
_PARENTS_ASKED = 4
"""How many processes, from the top of the tree, a pause asks for their new children."""


class CpuCollector(Collector):
    """Reading every thread at each pause would cost too much, so only the processes' CPU clocks
    are read. Each thread's own figures therefore include what it did during pauses."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._threads: dict[int, proc.Thread] = {}
        self._waits = defaultdict[int, set[proc.Blocked]](set)
        self._masks: set[str] = set()
        self._peak_cores = 0.0
        self._pids: list[int] = []
        self._pause: tuple[float, dict[int, float]] | None = None
        """When the current pause began, and each process's CPU clock then."""
        self._paused_seconds = self._used_while_paused = 0.0

    def start(self) -> None:
        self._at_start = {thread.totals.tid: thread.totals for thread in self._read_threads()}
        self._usage = self._read_usage()
        self._stretch_start, self._used_before_stretch = time.monotonic(), 0.0

    def sample(self) -> None:
        threads = self._read_threads()
        for thread in threads:
            self._masks.add(thread.totals.cpus)
            if len(self._threads) < _MOST_THREADS or thread.totals.tid in self._threads:
                self._threads[thread.totals.tid] = thread
        now = time.monotonic() - self._paused_seconds
        if self._pause is None and now - self._stretch_start >= SHORTEST_STRETCH:
            used = sum(self._in_window(thread).cpu_seconds for thread in self._threads.values())
            used -= self._used_while_paused
            cores = (used - self._used_before_stretch) / (now - self._stretch_start)
            self._peak_cores = max(self._peak_cores, cores)
            self._stretch_start, self._used_before_stretch = now, used

    def pause(self) -> None:
        parents = dict.fromkeys([self._subject.pid, *self._pids[:_PARENTS_ASKED]])
        born = [child for pid in parents for child in proc.main_thread_children(pid)]
        clocks = _read_clocks(dict.fromkeys([*self._pids, *born]))
        self._pids, self._pause = list(clocks), (time.monotonic(), clocks)

    def resume(self) -> None:
        if self._pause is not None:
            (began, before), self._pause = self._pause, None
            after = _read_clocks(before)
            self._used_while_paused += sum(after[pid] - before[pid] for pid in after)
            self._paused_seconds += time.monotonic() - began

    def stop(self, seconds: float) -> None:
        ends = zip(self._read_usage(), self._usage, strict=True)
        whole = proc.Usage(*(max(after - before, 0) for after, before in ends))
        # The clocks give only a total, so pauses are taken to have had their share of each part.
        paused_share = self._used_while_paused / whole.cpu_seconds if whole.cpu_seconds else 0
        self._usage = proc.Usage(*(part * max(1 - paused_share, 0) for part in whole))
        self._peak_cores = max(self._peak_cores, self._usage.cpu_seconds / seconds)
        self.sample()

    def facts(self, earlier: Facts) -> Facts:
        facts = self._framework_facts()
        if self._paused_seconds:
            facts |= {"cpu_seconds_while_paused": self._used_while_paused}
        return facts | {
            "cpus": cpulist.render(set().union(*map(cpulist.parse, self._masks))),
            "user_seconds": self._usage.user_seconds,
            "system_seconds": self._usage.system_seconds,
            "minor_faults": int(self._usage.minor_faults),
            "major_faults": int(self._usage.major_faults),
            "peak_cores": self._peak_cores,
            "threads": tuple(map(self._in_window, self._threads.values())),
        }

    def _framework_facts(self) -> Facts:
        """Return the pools' sizes. Only an idle pool can be counted, so retry for a moment."""
        subject, framework = self._subject, frameworks.for_trial(self._subject.config)
        threads = [t for tid, t in self._threads.items() if tid not in subject.older_threads]
        for _ in range(_LOOKS_FOR_IDLE_POOLS):
            is_alive = self._read_threads()
            facts = framework.read_threads(threads, self._waits, bool(subject.gpus))
            if facts["intra_op"] or not facts["inter_op"] or not is_alive:
                break
            time.sleep(0.01)
        return facts

    def _read_threads(self) -> list[proc.Thread]:
        self._pids = self._subject.pids()
        threads = [thread for pid in self._pids for thread in proc.threads(pid)]
        for thread in threads if len(self._waits) < _MOST_THREADS else ():
            if thread.blocked_at and len(self._waits[thread.totals.tid]) < _MOST_WAITS:
                self._waits[thread.totals.tid].add(thread.blocked_at)
        return threads

    def _in_window(self, thread: proc.Thread) -> ThreadRecord:
        now, then = thread.totals, self._at_start.get(thread.totals.tid)
        if then is None:
            return now
        return replace(
            now,
            cpu_seconds=now.cpu_seconds - then.cpu_seconds,
            wait_seconds=now.wait_seconds and now.wait_seconds - (then.wait_seconds or 0),
            voluntary_switches=now.voluntary_switches - then.voluntary_switches,
            involuntary_switches=now.involuntary_switches - then.involuntary_switches,
        )

    def _read_usage(self) -> proc.Usage:
        """Sum over the tree: the kernel adds a child's usage to its parent's only at its end."""
        pid, includes_pid = self._subject.pid, self._subject.includes_pid
        if pid == os.getpid():  # getrusage is finer than /proc's ticks
            whose = [resource.RUSAGE_CHILDREN, *([resource.RUSAGE_SELF] if includes_pid else [])]
            usages = map(resource.getrusage, whose)
            rows = [proc.Usage(u.ru_utime, u.ru_stime, u.ru_minflt, u.ru_majflt) for u in usages]
        else:
            rows = [proc.usage(pid)]
        rows += map(proc.usage, proc.descendants(pid))
        return proc.Usage(*map(sum, zip(*rows, strict=True)))


def _read_clocks(pids: Iterable[int]) -> dict[int, float]:
    return {pid: used for pid in pids if (used := proc.cpu_clock(pid)) is not None}


COLLECTOR = CpuCollector
