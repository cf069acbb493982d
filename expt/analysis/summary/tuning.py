"""The outcome of a tuning search: its winner, and whether that beat the default settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from expt.analysis.inference import rounds, statistics
from expt.analysis.inference.statistics import Interval
from expt.analysis.scheduling import eligibility, schedule
from expt.analysis.summary.trial import TrialResult, allows_gain, ranking_scores
from expt.store.records import Race, SearchState, Status, Sweep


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
    is_raced: bool = False
    """Whether `gain` and `interval` are those of a race."""
    contributions: dict[str, float] = field(default_factory=dict)
    """By key, the winner's throughput over its own without that change, in one round."""
    offers: dict[int, float] = field(default_factory=dict)
    """By trial, the ratio to the leader of the same settings in a lower precision."""

    def raced_standings(self) -> dict[int, tuple[float, rounds.Standing]]:
        """Return how the side that was not chosen stands to the other, as the race found it."""
        if not (self.is_raced and self.winner and self.chosen and self.gain and self.interval):
            return {}
        ratio, (low, high), other = self.gain, self.interval, self.winner
        if self.chosen is self.winner:
            ratio, low, high, other = 1 / ratio, 1 / high, 1 / low, self.stock
        standing = rounds.Standing((low, high), math.log(high / ratio), high < 1, high < 1)
        own = rounds.Standing((1.0, 1.0), 0.0, False, False)
        return {other.trial.index: (ratio, standing), self.chosen.trial.index: (1.0, own)}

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
    stock, best = results[sweep.stock], search.banked or search.winner
    tuning = Tuning(
        stock,
        tried=len(schedule.phase(history, "search")),
        space=sum(not sweep.is_added_trial(x.index) for x in sweep.trials),
        is_over=is_over,
        budget=search.budget,
        dropped=search.dropped,
    )
    if best is None or not (is_over or search.banked):
        return tuning
    tuning = _weighed(sweep, tuning, history, search, results[best])
    race = next((x for x in search.races if x.trial == best and not sweep.extensions), None)
    if race and race.verdict == "faster":  # it stands even if the search was cut short
        raced, winner = _raced(tuning, race), results[best]
        return replace(raced, winner=winner, chosen=winner, beats_stock=True)
    candidates = _candidates(sweep, results, best)
    scores = ranking_scores([stock, *candidates])
    winner = max(candidates, key=lambda one: scores[one.trial.index], default=results[best])
    best, alpha = winner.trial.index, statistics.ALPHA / max(len(candidates), 1)
    is_stock_usable, is_winner_usable = _may_be_chosen(sweep, stock), _may_be_chosen(sweep, winner)
    if race:
        tuning = _raced(tuning, race)
    elif best != sweep.stock and winner.estimate and stock.estimate:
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
        had_no_chance = search.was_busy or tuning.tried == 1 < tuning.space - tuning.dropped
        is_unopposed = winner is stock and had_no_chance and not sweep.extensions
        tuning = replace(tuning, is_undecided=(is_rival and is_open) or is_unopposed)
    return replace(tuning, winner=winner, chosen=chosen, is_stock_usable=is_stock_usable)


def _raced(tuning: Tuning, race: Race) -> Tuning:
    gain, is_rounding = race.gain if race.interval else None, race.verdict == "rounding"
    return replace(
        tuning, is_raced=True, gain=gain, interval=race.interval, gain_within_rounding=is_rounding
    )


def _weighed(
    sweep: Sweep,
    tuning: Tuning,
    history: schedule.History,
    search: SearchState,
    winner: TrialResult,
) -> Tuning:
    if not search.weighings:
        return tuning
    weighing = next(x for x in search.weighings if x.trial == search.weighings[-1].trial)
    typed = {knob.KEY: knob.value for knob in tuning.stock.trial.config.knobs()}
    kept = {knob.KEY for knob in winner.trial.config.knobs() if knob.value != typed[knob.KEY]}
    found = schedule.weighed(sweep, history, weighing)
    pairs = ([index, weighing.trial] for index in weighing.offers)
    offers = {pair[0]: schedule.ratio_in(history, pair, [weighing.round]) for pair in pairs}
    return replace(
        tuning,
        contributions={key: ratio for key, ratio in found.items() if key in kept},
        offers={index: ratio for index, ratio in offers.items() if ratio},
    )


def _candidates(sweep: Sweep, results: dict[int, TrialResult], winner: int) -> list[TrialResult]:
    """Return those of an extended search's winner and added trials that could be chosen."""
    added = {index for extension in sweep.extensions for index in extension.anchors}
    found = (results[n] for n in sorted({winner, *added} - {sweep.stock}) if added)
    return [result for result in found if result.estimate and _may_be_chosen(sweep, result)]


def _may_be_chosen(sweep: Sweep, result: TrialResult) -> bool:
    """Return whether a search may choose a trial: it has a whole result, within the limits."""
    is_whole = result.status == Status.OK or result.is_finished
    return is_whole and not result.is_barred and eligibility.is_eligible(sweep, result.counted)
