"""How a search spends `tune.budget`: its short launches, its reserve, and when it gives one up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median_low

from expt.analysis import training
from expt.analysis.scheduling import eligibility
from expt.analysis.scheduling.schedule import History, phase, throughputs
from expt.config.schema import Config
from expt.store.records import LaunchRecord, Sweep
from expt.workloads.base import ProgramWorkload

OPENING = 4
"""How many settings are tried, with the default ones, before any time is held back."""
FEWEST_ROUNDS = 2
"""The rounds without which a confirmation has no interval."""
AUTO_LAUNCHES = 32
LEAST_AUTO_SECONDS, MOST_AUTO_SECONDS = 300.0, 3600.0

USEFUL_ROUNDS = 3
_SHORTEST_WINDOW = 0.5
_LEAST_SAVING = 0.25
"""The share of a launch that a shorter window must save to be worth its noise."""
_WINDOWS_IN_A_REHEARSAL = 4
"""About how many windows' time it takes to time a script and hurry through its job."""
_LOSING_TIME, _LOSING_PACE = 2.0, 1 / 3
_GRACE_FACTOR, _GRACE_SECONDS = 1.25, 1.0


def total_seconds(sweep: Sweep, history: History) -> float:
    """Return `tune.budget`. For `auto` it follows from the first launch that worked."""
    if (asked := sweep.settings.tune.budget) != "auto":
        return asked
    first = min(_all(history), key=lambda x: (not x.throughput, x.started), default=None)
    wanted = AUTO_LAUNCHES * own_seconds(first) if first else 0.0
    return min(max(wanted, LEAST_AUTO_SECONDS), MOST_AUTO_SECONDS)


def most_launches(size: int, repeats: int) -> int:
    """Return the most launches of a search among `size` settings, less its confirmation.

    With that, they are a third of the full grid's. A small space gets a little more.
    """
    if size == 1:
        return 1
    return min(max(size * repeats // 3 - 2 * repeats, min(2 * size, size + 8)), 400)


def own_seconds(record: LaunchRecord) -> float:
    """Return a launch's length without the import, which later ones do not pay for."""
    return record.seconds - record.import_seconds


@dataclass(frozen=True)
class Budget:
    """A search's seconds, given its launches so far. `width` launches can run at once."""

    sweep: Sweep
    history: History
    width: int
    attempts: int = 1

    @cached_property
    def total(self) -> float:
        return self.attempts * total_seconds(self.sweep, self.history)

    @cached_property
    def left(self) -> float:
        return self.total - sum(record.seconds for record in _all(self.history)) / self.width

    @cached_property
    def searched(self) -> History:
        return phase(self.history, "search")

    def training_check(self, index: int) -> training.TrainingCheck | None:
        if index not in self._checks:
            stock = self.sweep.stock or 0
            self._checks[index] = training.check(self.sweep, self.history, index, stock)
        return self._checks[index]

    @cached_property
    def _checks(self) -> dict[int, training.TrainingCheck | None]:
        """One decision asks for each trial's several times."""
        return {}

    def passes_check(self, index: int) -> bool:
        found = self.training_check(index)
        return training.may_win(self.sweep, index, self.sweep.stock or 0, found)

    @cached_property
    def eligible(self) -> list[int]:
        """The searched trials that may win. Their figures are of the first one's kind."""
        kinds = {n: self._kind(n) for n, runs in sorted(self.searched.items()) if throughputs(runs)}
        alike = (n for n in self.searched if n in kinds and kinds[n] == kinds[min(kinds)])
        good = (n for n in alike if eligibility.is_eligible(self.sweep, self.searched[n]))
        return list(filter(self.passes_check, good))

    def _kind(self, index: int) -> tuple[object, ...]:
        unit = next(record.unit for record in self.searched[index] if record.throughput)
        return eligibility.kind_of_figure(self.sweep.trials[index].config, unit)

    @cached_property
    def _leader(self) -> int | None:
        """The trial that may win and has the highest mean so far."""
        return max(self.eligible, key=lambda n: fmean(throughputs(self.searched[n])), default=None)

    def next_round(self) -> int:
        """Return a repeat number that no launch has."""
        return max((record.key.repeat for record in _all(self.history)), default=-1) + 1

    def window(self, index: int) -> float:
        """Return `measure.seconds` for a search's launch of a trial.

        The first launch has the full window, and shows whether a shorter one would save much.
        """
        config, first = self.sweep.trials[index].config, self._first_launch()
        full = config.measure.seconds
        has_no_use = "measure.seconds" in config.workload.unused_keys()
        if not first or has_no_use or config.tune.max_latency_ms:
            return full
        short = max(full * config.tune.screen, min(full, _SHORTEST_WINDOW))
        saving = (full - short) * self._windows_a_launch()
        return short if saving >= _LEAST_SAVING * own_seconds(first) else full

    def _windows_a_launch(self) -> int:
        first = self._first_launch()
        return _WINDOWS_IN_A_REHEARSAL if first and first.forecast else 1

    def _first_launch(self) -> LaunchRecord | None:
        records = self.searched.get(self.sweep.stock or 0, ())
        return min(records, key=lambda record: record.key.repeat, default=None)

    def round_seconds(self, trials: Sequence[int]) -> float:
        """Return the expected length of one confirming launch of each of these trials."""
        each = [self._full_launch_seconds(index) for index in trials]
        return max(sum(each) / self.width, *each, 0.0)

    def _full_launch_seconds(self, index: int) -> float:
        records, first = self.history.get(index, ()), self._first_launch()
        if fresh := [own_seconds(x) for x in records if x.key.phase == "confirm"]:
            return fmean(fresh)
        shortened = self.sweep.trials[index].config.measure.seconds - self.window(index)
        longer = shortened * self._windows_a_launch()
        searched = [x for x in records if x.key.phase == "search"] or filter(None, [first])
        return fmean([own_seconds(x) + (0 if x is first else longer) for x in searched] or [0])

    def reserve(self, best: int | None, rounds: int) -> float:
        """Return the seconds held back for so many rounds of `best` and the default settings.

        That is half of the budget at most, or three rounds if those take longer. Nothing is held
        back before the opening is over, or for a confirmation that would not fit anyway.
        """
        stock = self.sweep.stock
        if stock is None or best is None or best == stock or len(self.searched) < OPENING:
            return 0.0
        each = self.round_seconds([stock, best])
        if self.left < FEWEST_ROUNDS * each:
            return 0.0
        least = min(rounds, USEFUL_ROUNDS) * each
        return max(min(rounds * each, self.total / 2), least)

    def patience(self, index: int) -> tuple[float, str] | None:
        """Return after how many seconds a search's launch of a trial is given up, and why."""
        if index == self.sweep.stock or not self.searched:
            return None
        best, known = self._leader, self.searched.get(index) or _all(self.searched)
        usual = _GRACE_FACTOR * median_low(map(own_seconds, known)) + _GRACE_SECONDS
        spare = self.left - self.reserve(best, FEWEST_ROUNDS)
        limits = [(max(spare, usual), "tune.budget had no more time for it")]
        configs = self.sweep.trials[index].config, self.sweep.trials[best or 0].config
        if best is not None and _race_each_other(*configs):
            losing = _LOSING_TIME * max(map(own_seconds, self.searched[best])) + _GRACE_SECONDS
            limits.append((losing, "it had taken over twice as long as the best so far"))
        return min(limits)

    def losing_throughput(self, index: int) -> float | None:
        """Return the throughput below which a search's launch of a trial has clearly lost."""
        if index == self.sweep.stock or self._leader is None:
            return None
        return _LOSING_PACE * fmean(throughputs(self.searched[self._leader]))

    def config(self, index: int) -> Config:
        """Return a trial's config with the window and the losing pace of a search's launch."""
        config = self.sweep.trials[index].config
        workload, floor = config.workload, self.losing_throughput(index)
        if floor and isinstance(workload, ProgramWorkload) and (ranks := _fixed_ranks(config)):
            workload = workload.giving_up_below(floor / ranks / config.placement.nodes)
        measure = replace(config.measure, seconds=self.window(index))
        return replace(config, workload=workload, measure=measure)


def _all(history: History) -> list[LaunchRecord]:
    return [record for records in history.values() for record in records]


def _fixed_ranks(config: Config) -> int | None:
    """Return the number of ranks on a node, or None if that depends on the machine."""
    placement = config.placement
    if placement.ranks == "auto" and placement.name in ("compact", "spread", "inherit"):
        return config.workload.RANKS if isinstance(config.workload.RANKS, int) else None
    return placement.ranks if isinstance(placement.ranks, int) else None


def _race_each_other(first: Config, second: Config) -> bool:
    """Return whether trials do the same work and are timed as a whole, so the longer one loses."""
    work, ranks = first.workload.whole_run(), _fixed_ranks(first)
    is_alike = first.placement == second.placement or (ranks and ranks == _fixed_ranks(second))
    return work is not None and work == second.workload.whole_run() and bool(is_alike)
