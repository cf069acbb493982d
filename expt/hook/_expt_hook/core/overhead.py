"""The time that the hook takes from a loop's thread, which the unobserved job would not spend."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator

from .. import protocol
from .link import Link
from .sources import Source

LEAST_REPORTED_SECONDS = 0.001


class Overhead(threading.local):
    seconds = reported = 0.0
    """Of this thread's CPU time: since the last report, and in all reports."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def report(self, source: Source, now: float) -> None:
        """A device that runs behind Python works on meanwhile, and so loses nothing."""
        if not source.device.is_asynchronous():
            self._link.add(protocol.Overhead(source.number, now, self.seconds))
            self.reported += self.seconds
        self.seconds = 0.0

    @contextlib.contextmanager
    def hurrying(self, source: int) -> Iterator[None]:
        """Around work that may take so long that any device runs dry."""
        start, used = time.monotonic(), time.thread_time()
        yield
        self._link.add(protocol.Overhead(source, start, time.monotonic() - start))
        self.seconds -= time.thread_time() - used
