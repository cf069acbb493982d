"""Searches that draw their launches from a recorded grid: `tune`'s, Optuna's TPE and chance."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from benchmarks.grids import Setting
from expt.analysis.scheduling import schedule
from expt.config.schema import Config, Trial
from expt.execution.job.screening import Screening
from expt.search import course
from expt.search.budget import Budget
from expt.store.records import (
    LaunchKey,
    LaunchRecord,
    Observation,
    RankRecord,
    SearchState,
    Status,
    Sweep,
)

Launch = Callable[[int], tuple[float, float]]
"""Launches the setting with this index, and returns the throughput and the seconds it took."""

_ALIKE = 1.15
"""Settings whose means are within this factor of each other share their noise."""


class HeldOut:
    """A grid's own launches, of which each setting keeps some at random from every search."""

    def __init__(self, settings: Sequence[Setting], seed: int) -> None:
        chance, kept = random.Random(seed), len(settings[0].throughputs) // 2
        each = [list(zip(x.throughputs, x.seconds, strict=True)) for x in settings]
        shuffled = [chance.sample(launches, len(launches)) for launches in each]
        self._open = [launches[kept:] for launches in shuffled]
        self.scores = [fmean(x for x, _ in launches[:kept]) for launches in shuffled]
        """Each setting's mean over the launches that no search sees."""
        self.most_launches = len(self._open[0])

    def launcher(self) -> Launch:
        """Return one search's launches. Those of a setting start over when they are used up."""
        draws = [itertools.cycle(launches) for launches in self._open]
        return lambda index: next(draws[index])


class Resampled:
    """A grid's means taken as the truth, with its own scatter drawn afresh for each launch."""

    most_launches = 5

    def __init__(self, settings: Sequence[Setting], seed: int) -> None:
        self._settings, self._seed = settings, seed
        self.scores = [fmean(setting.throughputs) for setting in settings]

    def launcher(self) -> Launch:
        """Return one search's launches. Every search gets the same ones of a setting, in order."""
        draws = [self._launches(index) for index in range(len(self.scores))]
        return lambda index: next(draws[index])

    def _launches(self, index: int) -> Iterator[tuple[float, float]]:
        own, mean = self._settings[index], self.scores[index]
        errors = [
            throughput / score
            for setting, score in zip(self._settings, self.scores, strict=True)
            for throughput in setting.throughputs
            if 1 / _ALIKE < score / mean < _ALIKE
        ]
        # Launches lie closer to their own mean than to the true one (Bessel's correction).
        widening = math.sqrt(len(own.throughputs) / (len(own.throughputs) - 1))
        chance = random.Random(f"{self._seed} {index}")
        while True:
            yield mean * chance.choice(errors) ** widening, chance.choice(own.seconds)


def tune(
    trials: tuple[Trial, ...], settings: Sequence[Setting], launch: Launch, allowed: int, seed: int
) -> int:
    """Return the real search's winner, if its budget ends after `allowed` launches.

    Those of a race that banks an early lead count too.
    """
    stock = trials[0].config
    stock = replace(stock, measure=replace(stock.measure, seed=seed))
    sweep = _search_of(trials, stock)
    history, state = schedule.by_trial(()), SearchState()
    while True:
        following = course.advance(sweep, history, state).state
        if following.winner is not None:
            return following.winner
        if len(following.launches) > allowed:
            break
        state = following
        for key in schedule.unfinished(state, history):
            started = sum(map(len, history.values()))
            record = _record(key, settings[key.trial], *launch(key.trial), started=started)
            if key.phase == "search":
                record = Screening.plan(Budget(sweep, history, 1), key.trial).conclude(record)
            history[key.trial].append(record)
    spent = _search_of(trials, replace(stock, tune=replace(stock.tune, budget=1e-9)))
    return course.advance(spent, history, state).state.winner


def _search_of(trials: tuple[Trial, ...], stock: Config) -> Sweep:
    return Sweep("replay", 0, (), ".", (replace(trials[0], config=stock), *trials[1:]), stock=0)


def _record(
    key: LaunchKey, setting: Setting, throughput: float, seconds: float, started: float
) -> LaunchRecord:
    seen = Observation(seconds, "0-1", **setting.seen)
    return LaunchRecord(
        key,
        Status.OK,
        started=started,
        seconds=seconds,
        throughput=throughput,
        resolved=setting.resolved,
        ranks=(RankRecord(0, "recorded", "0-1", "0", observation=seen),),
    )


def tpe(settings: Sequence[Setting], launch: Launch, allowed: int, seed: int) -> int:
    """Return the choice of Optuna's TPE sampler with its defaults. Every key is categorical."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    found = defaultdict(list)

    def objective(trial: optuna.Trial) -> float:
        matching = range(1, len(settings))  # the default setting is one of these, under other names
        for key in settings[0].varied:
            values = sorted({settings[n].varied[key] for n in matching})
            if len(values) > 1:  # else the keys before it leave no choice
                value = trial.suggest_categorical(key, values)
                matching = [n for n in matching if settings[n].varied[key] == value]
        (index,) = matching
        found[index].append(launch(index)[0])
        return found[index][-1]

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=allowed)
    return _highest_mean(found)


def at_random(settings: Sequence[Setting], launch: Launch, allowed: int, seed: int) -> int:
    """Return the fastest of so many different settings, each launched once."""
    picks = random.Random(f"picks {seed}").sample(range(len(settings)), allowed)
    return _highest_mean({index: [launch(index)[0]] for index in picks})


def full_grid(settings: Sequence[Setting], launch: Launch, repeats: int) -> int:
    """Return the fastest setting, after so many launches of each."""
    return _highest_mean({n: [launch(n)[0] for _ in range(repeats)] for n in range(len(settings))})


def _highest_mean(found: Mapping[int, Sequence[float]]) -> int:
    return max(found, key=lambda index: fmean(found[index]))
