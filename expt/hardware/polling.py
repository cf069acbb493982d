"""Reading a sensor at intervals, beside the work that it measures."""

import threading
from collections.abc import Callable


class Poller:
    """A thread that calls `read` now, then every so many seconds, and once more when stopped."""

    def __init__(self, read: Callable[[], None], seconds: float) -> None:
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(read, seconds), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Ask for the last call, without waiting for it."""
        self._is_over.set()

    def wait(self, seconds: float) -> bool:
        """Return whether the last call has ended within this time."""
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _run(self, read: Callable[[], None], seconds: float) -> None:
        read()
        while not self._is_over.wait(seconds):
            read()
        read()
