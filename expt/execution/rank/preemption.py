"""The time that a supervisor takes from its script, where no core is free for it."""

import time

from expt.hardware import proc


class Preemption:
    def __init__(self) -> None:
        self._before: tuple[int, float, float] | None = None

    def take_seconds(self, thread: int) -> float:
        """Return what the thread has lost since this was last asked: no more than it has queued
        for a CPU, and no more than this process has run."""
        before, queued, used = self._before, proc.queued_seconds(thread), time.thread_time()
        self._before = thread, queued, used
        if before is None or before[0] != thread:
            return 0.0
        return max(min(queued - before[1], used - before[2]), 0.0)
