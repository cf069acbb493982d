"""Progress while a sweep runs: a bar in a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Sequence

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from expt.analysis.scheduling import schedule
from expt.report.console import console, print_status
from expt.report.words import duration, number
from expt.search import budget
from expt.store.records import LaunchKey, LaunchRecord, Status, Sweep
from expt.workloads.base import LONG_RUN_SECONDS


class ProgressDisplay:
    """Shows the launches done and the time left.

    It draws only in `update`, so that no thread of its own runs during a timed window.
    """

    def __init__(
        self, sweep: Sweep, done: Sequence[LaunchRecord], estimate: float | None, width: int
    ) -> None:
        """`estimate` is the sweep's expected seconds, and `width` how many launches run at once."""
        self._sweep, self._width = sweep, width
        self._seen: set[LaunchKey] = set()
        self._succeeded: set[int] = set()
        self._history = schedule.by_trial(())
        self._seconds = 0.0
        self._left, self._estimated_at, self._last_reason = estimate, time.monotonic(), ""
        self._hints = {trial.config.workload.long_run_hint() or "" for trial in sweep.trials} - {""}
        self._running_since = time.monotonic()
        self._total = None
        if not sweep.is_search:
            self._total = sum(sweep.planned_launches(trial.index) for trial in sweep.trials)
        for record in done:
            self._add(record)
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
        self._drawn_at = 0.0
        if not self._bar.disable:
            self._bar.start()

    def update(self, records: Sequence[LaunchRecord], waiting: str = "") -> None:
        """Count the new ones of `records`, and redraw. `waiting` is why no job runs yet, if so."""
        unseen = {record.key: record for record in records if record.key not in self._seen}
        fresh, before = sorted(unseen.values(), key=lambda r: r.started), len(self._seen)
        for record in fresh:
            self._add(record)
        if fresh:
            self._left, self._estimated_at = self._seconds_left(), time.monotonic()
        left = self._left and max(self._left - (time.monotonic() - self._estimated_at), 1)
        outlook = waiting or (f"about {duration(left)} left" if left else "")
        if self._bar.disable:
            for done, record in enumerate(fresh, before + 1):
                print_status(self._line(record, done, outlook))
        if self._bar.disable and waiting and waiting != self._last_reason:
            print_status(waiting)
        self._last_reason = waiting
        if fresh or waiting:
            self._running_since = time.monotonic()
        while self._hints and time.monotonic() > self._running_since + LONG_RUN_SECONDS:
            print_status(self._hints.pop(), "yellow")
        if fresh or time.monotonic() > self._drawn_at + 1:
            self._drawn_at = time.monotonic()
            self._bar.update(
                self._task,
                completed=len(self._seen),
                total=self._total,
                description=outlook,
                refresh=True,
            )

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def _add(self, record: LaunchRecord) -> None:
        trial = record.key.trial
        expected = self._expected(trial)
        self._seen.add(record.key)
        self._history[trial].append(record)
        self._seconds += record.seconds / self._width
        if record.throughput:
            self._succeeded.add(trial)
        if self._total is not None:
            self._total += self._expected(trial) - expected

    def _expected(self, trial: int) -> int:
        """How many launches a trial will have had in the end, as far as is known."""
        done = self._history[trial]
        if trial not in self._succeeded and schedule.is_hopeless(done):
            return len(done)
        return max(self._sweep.planned_launches(trial), len(done))

    def _seconds_left(self) -> float:
        if self._total is None:
            return max(budget.total_seconds(self._sweep, self._history) - self._seconds, 0)
        return (self._total - len(self._seen)) * self._seconds / len(self._seen)

    def _line(self, record: LaunchRecord, done: int, outlook: str) -> str:
        has_end = self._total and not self._sweep.trials[record.key.trial].config.measure.tolerance
        position = f"{done}/{self._total}" if has_end else done
        found = (
            f"{number(record.throughput)} {record.unit}"
            if record.throughput
            else f"failed: {record.cause}"
        )
        if record.status == Status.CANCELLED:
            found = record.cause or found
        name = self._sweep.short_name(record.key.trial)
        return f"[{position}] {name}: {found}" + (f" ({outlook})" if outlook else "")
