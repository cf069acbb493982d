"""Reading a rank's figures from its output while it runs, and ending it when that is enough."""

import math
import time
from collections.abc import Callable, Mapping, Sequence

from expt.errors import LaunchError
from expt.workloads.command.averages import RateReader
from expt.workloads.command.expressions import ExtraReader
from expt.workloads.loop import ProgramLoop
from expt.workloads.readings import Reading


class OutputLoop(ProgramLoop):
    """A command's loop. Without `stop_after` it is never warm, so it runs to its end."""

    def __init__(
        self,
        rate: RateReader | None,
        items: float,
        extras: Sequence[ExtraReader],
        stop_after: float | None = None,
        sets_pace: bool = True,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        """Only a rank that `sets_pace` can open and close the window."""
        self._rate, self._items, self._extras = rate, items, extras
        self._stop_after, self._sets_pace = stop_after, sets_pace
        self.needs_terminal = stop_after is not None
        self._readers: list[RateReader | ExtraReader] = [rate, *extras] if rate else [*extras]
        self._error: str | None = None
        self._now = now
        self._opened_at: float | None = None

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        # A terminal is not enough for a Python whose output goes through a wrapper's pipe.
        return {"PYTHONUNBUFFERED": "1"} if self._stop_after else {}

    def read_line(self, line: str) -> None:
        try:
            for reader in self._readers:
                reader.feed(line)
        except LaunchError as error:
            self._error, self._readers = str(error), []
        if not self.first_figure_at and self.warm_up():
            self.first_figure_at = self._now()

    def warm_up(self) -> bool:
        return bool(self._stop_after and self._sets_pace and self._rate and self._rate.has_begun)

    def run(self, share: float) -> bool:
        if self._opened_at is None:  # a rank that had printed nothing by then never closes it
            self._opened_at = self._now() if self.warm_up() else math.inf
        return self._now() >= self._opened_at + share * (self._stop_after or 0)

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
