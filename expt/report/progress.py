"""Progress while a sweep runs: a bar in a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Sequence
from statistics import fmean

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from expt.analysis import schedule
from expt.report.console import console, tell
from expt.report.words import duration, number
from expt.store.records import LaunchKey, LaunchRecord, Sweep


class Ticker:
    """It draws only when it is told to, so nothing runs in the background during a window."""

    def __init__(
        self, sweep: Sweep, done: Sequence[LaunchRecord], estimate: float | None, width: int
    ) -> None:
        self._sweep, self._width = sweep, width
        self._seen: set[LaunchKey] = {record.key for record in done}
        self._left, self._since, self._said = estimate, time.monotonic(), ""
        self._total = self._count(done)
        self._bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("launches  {task.description}", markup=False),
            console=console(stderr=True),
            auto_refresh=False,
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task("", total=self._total)
        self._drawn = 0.0
        if not self._bar.disable:
            self._bar.start()

    def update(self, records: Sequence[LaunchRecord], waiting: str = "") -> None:
        fresh = sorted((r for r in records if r.key not in self._seen), key=lambda r: r.started)
        if fresh:
            self._total, self._since = self._count(records), time.monotonic()
            self._left = self._seconds_left(records)
        left = self._left and max(self._left - (time.monotonic() - self._since), 1)
        outlook = waiting or (f"about {duration(left)} left" if left else "")
        for record in fresh:
            self._seen.add(record.key)
            if self._bar.disable:
                tell(self._line(record, outlook))
        if self._bar.disable and waiting and waiting != self._said:
            tell(waiting)
        self._said = waiting
        if fresh or time.monotonic() > self._drawn + 1:
            self._drawn = time.monotonic()
            self._bar.update(
                self._task,
                completed=len(records),
                total=self._total,
                description=outlook,
                refresh=True,
            )

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _count(self, records: Sequence[LaunchRecord]) -> int | None:
        if self._sweep.stock is not None:
            return None
        history = schedule.by_trial(records)
        return sum(
            len(done)
            if schedule.is_hopeless(done)
            else max(trial.config.measure.repeats, len(done))
            for trial in self._sweep.trials
            for done in [history[trial.index]]
        )

    def _seconds_left(self, records: Sequence[LaunchRecord]) -> float:
        times = [record.seconds / self._width for record in records]
        if self._total is None:
            return max(self._sweep.trials[0].config.tune.budget - sum(times), 0)
        return (self._total - len(records)) * fmean(times)

    def _line(self, record: LaunchRecord, outlook: str) -> str:
        has_end = self._total and not self._sweep.trials[record.key.trial].config.measure.tolerance
        position = f"{len(self._seen)}/{self._total}" if has_end else len(self._seen)
        cause = (record.error or "").partition("; its last lines")[0]
        found = (
            f"{number(record.throughput)} {record.unit}"
            if record.throughput
            else f"failed: {cause}"
        )
        name = self._sweep.trials[record.key.trial].name
        return f"[{position}] {name}: {found}" + (f" ({outlook})" if outlook else "")
