"""Reading a rank's figures from its output while it runs, and ending it when that is enough."""

import math
import time
from collections.abc import Mapping, Sequence

from expt.errors import LaunchError
from expt.workloads.command.averages import RateReader
from expt.workloads.command.expressions import ExtraReader
from expt.workloads.programs import Reading, Watcher


class OutputWatcher(Watcher):
    def __init__(
        self,
        rate: RateReader | None,
        items: float,
        extras: Sequence[ExtraReader],
        stop_after: float | None = None,
        sets_pace: bool = True,
    ) -> None:
        """Only a rank that `sets_pace` can open and close the window."""
        self._rate, self._items, self._extras = rate, items, extras
        self._stop_after, self._sets_pace = stop_after, sets_pace
        self.needs_terminal = stop_after is not None
        self._readers: list[RateReader | ExtraReader] = [rate, *extras] if rate else [*extras]
        self._error: str | None = None
        self._deadline = math.inf
        self._first_figure_at: float | None = None

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        # A terminal is not enough for a Python whose output goes through a wrapper's pipe.
        return {"PYTHONUNBUFFERED": "1"} if self._stop_after else {}

    def read_line(self, line: str) -> None:
        try:
            for reader in self._readers:
                reader.feed(line)
        except LaunchError as error:
            self._error, self._readers = str(error), []
        if not self._first_figure_at and self.is_ready():
            self._first_figure_at = time.monotonic()

    def first_figure_at(self) -> float | None:
        return self._first_figure_at

    def is_ready(self) -> bool:
        return bool(self._stop_after and self._sets_pace and self._rate and self._rate.has_begun)

    def open_window(self) -> None:
        if self._stop_after and self.is_ready():
            self._deadline = time.monotonic() + self._stop_after

    def is_timed(self) -> bool:
        return time.monotonic() >= self._deadline

    def has_failed(self) -> bool:
        return bool(self._stop_after and self._sets_pace and self._error)

    def finish(self) -> Reading:
        if self._error:
            return Reading(error=self._error)
        try:
            rate = self._rate.rate() if self._rate else None
        except LaunchError as error:
            return Reading(error=str(error))
        metrics: dict[str, float] = {}
        for extra in self._extras:
            metrics |= extra.metrics()
        if rate is None:
            return Reading(metrics=metrics)
        throughput = self._items * rate.value
        return Reading(throughput, rounding=rate.rounding, metrics=metrics, notes=rate.notes)
