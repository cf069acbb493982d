"""Progress while a sweep runs: a bar in a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Mapping, Sequence

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from expt.analysis.scheduling import schedule
from expt.report.console import console, print_status
from expt.report.words import duration, number
from expt.search import budget
from expt.store.records import LaunchKey, LaunchRecord, SearchState, Status, Sweep
from expt.workloads.base import LONG_RUN_SECONDS

_LOOK_SECONDS, _LONGEST_SILENCE = 1.0, 20.0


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
        self._drawn_at = self._looked_at = 0.0
        self._spoke_at, self._activity = time.monotonic(), ""
        self._news: list[str] = []
        self._said: set[str] = set()
        if not self._bar.disable:
            self._bar.start()

    def is_due_a_look(self) -> bool:
        return time.monotonic() > self._looked_at + _LOOK_SECONDS

    def look(self, sweep: Sweep, stages: Mapping[int, str], search: SearchState | None) -> None:
        """Take note of what the launches under way are doing, and of a gain that is banked."""
        self._sweep, self._looked_at = sweep, time.monotonic()
        doing = (x.partition(" the loop of ")[0].removesuffix(" around") for x in stages.values())
        who = self._sweep.short_name(*stages) if len(stages) == 1 else f"{len(stages)} launches"
        self._activity = f"{who}: {', '.join(dict.fromkeys(doing))}" if stages else ""
        for _, found, loop in (stage.partition(" the loop of ") for stage in stages.values()):
            self._announce(found and f"Found the loop: {loop}.")
        for race in search.races if search else ():
            if search and race.trial == search.banked and race.gain:
                name = sweep.short_name(race.trial)
                self._announce(f"Confirmed so far: {name}", f", ×{race.gain:.2f}.")

    def _announce(self, text: str, detail: str = "") -> None:
        if text and text not in self._said:
            self._said.add(text)
            self._news.append(text + detail)

    def update(self, records: Sequence[LaunchRecord], waiting: str = "") -> None:
        """Count the new ones of `records`, and redraw. `waiting` is why no job runs yet, if so."""
        unseen = {record.key: record for record in records if record.key not in self._seen}
        fresh, before = sorted(unseen.values(), key=lambda r: r.started), len(self._seen)
        for record in fresh:
            self._add(record)
            if record.key.trial == self._sweep.stock and record.failure:
                self._announce("It failed as typed: ", record.failure.describe())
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
        self._say_news(has_spoken=bool(fresh or waiting))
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
                description="  ".join(filter(None, [outlook, self._activity])),
                refresh=True,
            )

    def _say_news(self, has_spoken: bool) -> None:
        """A log, which has no bar, also hears what is going on before its silence gets long."""
        now = time.monotonic()
        if self._bar.disable and self._activity and now > self._spoke_at + _LONGEST_SILENCE:
            self._news += [] if has_spoken else [f"… {self._activity}"]
        self._spoke_at = now if has_spoken or self._news else self._spoke_at
        while self._news:
            print_status(self._news.pop(0))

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
