"""Measures what a rank's other threads and its children do while it waits for its turn."""

import contextlib
import os
import resource
import time
from collections.abc import Iterator

from expt.execution.messages import Waiting
from expt.hardware import proc

GRACE_MS = 3
"""How long a pool's threads may take to fall asleep after a step."""
_RESTLESS_CPU_SECONDS = 0.001


class Idleness:
    def __init__(self) -> None:
        self.children = proc.descendants(os.getpid())
        self.report = Waiting()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Add the block to the report, as one wait."""
        cpu_before, switches_before = self._read()
        yield
        cpu_after, switches_after = self._read()
        used = max(cpu_after - cpu_before, 0)
        is_restless = used > _RESTLESS_CPU_SECONDS or switches_after > switches_before
        so_far = self.report
        self.report = Waiting(
            so_far.waits + 1, so_far.restless_waits + is_restless, so_far.cpu_seconds + used
        )

    def _read(self) -> tuple[float, int]:
        whole, own = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_THREAD))
        children = sum(proc.cpu_clock(pid) or 0 for pid in self.children)
        return time.process_time() - time.thread_time() + children, whole.ru_nvcsw - own.ru_nvcsw
