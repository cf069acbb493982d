"""The outcome of a tuning search: its winner, and whether that beat the default settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from expt.analysis.inference import rounds, statistics
from expt.analysis.inference.statistics import Interval
from expt.analysis.scheduling import eligibility, schedule
from expt.analysis.summary.trial import TrialResult, allows_gain, ranking_scores
from expt.store.records import SearchState, Status, Sweep


@dataclass(frozen=True)
class Tuning:
    """The outcome of a tuning search. `stock` is the trial with the default settings."""

    stock: TrialResult
    tried: int
    """How many settings the search launched."""
    space: int
    """How many settings it could choose from."""
    winner: TrialResult | None = None
    """The best trial that the search found. None while it goes on, or if no settings worked."""
    chosen: TrialResult | None = None
    """The trial to use: the winner if it beat the defaults or they are unusable, else the
    defaults. None if both are unusable."""
    gain: float | None = None
    interval: Interval | None = None
    beats_stock: bool = False
    gain_within_rounding: bool = False
    """Whether the winner would have beaten the defaults if the printed figures were exact."""
    is_stock_usable: bool = True
    """Whether the default settings ran, and met the latency limit."""
    is_over: bool = True
    budget: float | None = None
    """The seconds that `tune.budget` came to."""
    dropped: int = 0
    """How many of `space` it left out, since they vary keys that do not reach the workload."""
    is_undecided: bool = False
    """Whether the defaults were chosen only for want of launches that could show a gain."""

    def with_trials(self, trials: Mapping[int, TrialResult]) -> "Tuning":
        """Return a copy that refers to these results of the same trials, given by index."""
        return replace(
            self,
            stock=trials[self.stock.trial.index],
            winner=self.winner and trials[self.winner.trial.index],
            chosen=self.chosen and trials[self.chosen.trial.index],
        )

    @property
    def lead(self) -> float | None:
        """The winner's throughput over the defaults', by the search's launches if by no others."""
        if self.gain or not (self.winner and self.winner.throughput and self.stock.throughput):
            return self.gain
        return self.winner.throughput / self.stock.throughput

    @property
    def rounds(self) -> int:
        """How many rounds the winner has been given since the search picked it."""
        launches = self.winner.every_launch if self.winner else ()
        return sum(launch.key.phase == "confirm" for launch in launches)


def search_outcome(
    sweep: Sweep, history: schedule.History, trials: Sequence[TrialResult], search: SearchState
) -> Tuning:
    """Return a search's outcome. It stands while an extension is unfinished."""
    assert sweep.stock is not None
    results = {result.trial.index: result for result in trials}
    is_over = search.is_over and not schedule.unfinished(search, history)
    stock, best = results[sweep.stock], search.winner
    tuning = Tuning(
        stock,
        tried=len(schedule.phase(history, "search")),
        space=sum(not sweep.is_added_trial(x.index) for x in sweep.trials),
        is_over=is_over,
        budget=search.budget,
        dropped=search.dropped,
    )
    if best is None or not is_over:
        return tuning
    candidates = _candidates(sweep, results, best)
    scores = ranking_scores(sweep, [stock, *candidates])
    winner = max(candidates, key=lambda one: scores[one.trial.index], default=results[best])
    best, alpha = winner.trial.index, statistics.ALPHA / max(len(candidates), 1)
    is_stock_usable, is_winner_usable = _may_be_chosen(sweep, stock), _may_be_chosen(sweep, winner)
    if best != sweep.stock and winner.estimate and stock.estimate:
        change = rounds.difference(winner.sample, stock.sample)
        gain, bounds = change.ratio(alpha)
        is_ahead = change.value > 0 and is_winner_usable
        tuning = replace(
            tuning,
            gain=gain,
            interval=bounds,
            beats_stock=is_ahead and change.is_nonzero(alpha),
            gain_within_rounding=is_ahead and change.is_hidden_by_rounding(alpha),
        )
    chosen = None
    if tuning.beats_stock or (is_winner_usable and not is_stock_usable):
        chosen = winner
    elif is_stock_usable:
        chosen = stock
        is_open = not tuning.interval or allows_gain(tuning.interval[1])
        is_rival = winner is not stock and is_winner_usable and not tuning.gain_within_rounding
        tuning = replace(tuning, is_undecided=is_rival and is_open)
    return replace(tuning, winner=winner, chosen=chosen, is_stock_usable=is_stock_usable)


def _candidates(sweep: Sweep, results: dict[int, TrialResult], winner: int) -> list[TrialResult]:
    """Return those of an extended search's winner and added trials that could be chosen."""
    added = {index for extension in sweep.extensions for index in extension.anchors}
    found = (results[n] for n in sorted({winner, *added} - {sweep.stock}) if added)
    return [result for result in found if result.estimate and _may_be_chosen(sweep, result)]


def _may_be_chosen(sweep: Sweep, result: TrialResult) -> bool:
    """Return whether a search may choose a trial: it has a whole result, within the limits."""
    is_whole = result.status == Status.OK or result.is_finished
    return is_whole and eligibility.is_eligible(sweep, result.counted)
