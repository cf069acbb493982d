"""When to wait for a device that runs behind Python and has no events, as TensorFlow's GPUs."""

from __future__ import annotations

import math

_LEAST_SECONDS = 0.25
_MOST_LOSS = 0.01


class Syncs:
    """A wait empties the device's queue, so that it may idle for the host's part of the next call.

    Waits are spaced so that this costs 1%, or else come only at a window's ends. They are spaced
    in calls, since the host's clock does not show how much work it has queued.
    """

    def __init__(self, window_seconds: float) -> None:
        self._window_seconds = window_seconds
        self._calls, self._due_calls = 0, 1
        self._last = self._host_seconds = 0.0

    def is_due(self, now: float) -> bool:
        """Asked at the end of each call."""
        self._calls += 1
        if self._calls == 1:
            self._host_seconds = now - self._last
        return self._calls >= self._due_calls or now - self._last >= self._window_seconds

    def note_wait(self, end: float) -> None:
        seconds = min(max(self._host_seconds / _MOST_LOSS, _LEAST_SECONDS), self._window_seconds)
        self._due_calls = math.ceil(self._calls * seconds / (end - self._last))
        self._calls, self._last = 0, end
