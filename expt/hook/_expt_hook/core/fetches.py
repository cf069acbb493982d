"""The batches that a thread has taken from iterators, and that no call has used yet."""

from __future__ import annotations

import time


class Fetches:
    count = samples = 0
    seconds = 0.0
    start: float | None = None
    pipeline: int | None = None
    has_reached_end = False
    """Whether the data ran out, so that these may be the first part of a step."""
    is_left_over = False
    """Whether they were taken by a loop that has since stopped."""

    def add(self, start: float, samples: int, batches: int, pipeline: int | None) -> None:
        """Counts what Python has just taken from an iterator for the next call."""
        if self.is_left_over:
            self.count, self.samples, self.seconds, self.is_left_over = 0, 0, 0.0, False
        self.seconds += time.monotonic() - start
        self.start = self.start or start
        self.samples += samples
        self.count += batches
        self.pipeline = self.pipeline if pipeline is None else pipeline

    def stop_reading(self, pipeline: int | None) -> None:
        """A loop that ends with `break` has taken a batch too many, which is no step's.

        It still counts if a call comes before the next fetch, for then that call has used it.
        """
        is_unused = self.count and self.pipeline == pipeline and not self.has_reached_end
        if is_unused and not self.is_left_over:
            self.is_left_over, self.start = True, None
