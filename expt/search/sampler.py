"""`expt tune`: which settings to try next.

This is Bayesian optimisation by expected improvement, with constraints. One Gaussian process
predicts throughput, and others the chance that a setting runs and meets the limits. The setting
that is expected to gain most over the best so far challenges it, and whichever of the two is less
well known is launched.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean, median_low
from typing import Any

import numpy as np

from expt import cpulist
from expt.analysis import training
from expt.analysis.scheduling import eligibility, load
from expt.analysis.scheduling.schedule import is_hopeless, throughputs
from expt.config.overrides import spell
from expt.config.schema import Trial
from expt.search import grid, model, pruning, variants
from expt.search.budget import (
    FEWEST_ROUNDS,
    OPENING,
    Budget,
    most_launches,
    own_seconds,
)
from expt.store.records import LaunchRecord, Status, Sweep

_LIKELY_GAINS = {("placement", "gpu"): 0.05}
"""What is assumed of a value before it is measured, beside what the knobs assume of theirs."""
_FEWEST_THREADS = -0.25
"""What is assumed of the smallest intra-op pool, beside a thread for each CPU."""
_IDLE_SHARE = 0.7
_LEAST_IMPROVEMENT = 0.002
"""The search ends when no setting is expected to gain this share over the best."""
_MOST_LAUNCHES_A_TRIAL, _MOST_LAUNCHES_OF_A_SCRIPT = 4, 2
"""A script's launches are long, and rounds in turns tell more than further ones by themselves."""
LARGE_LEAD, _LASTING_LEAD, _LAUNCHES_TO_LAST = 1.25, 1.08, 8
_MOST_FRUITLESS_TRIALS = 24
_PROGRESS, _LEAST_PATIENCE = 1.05, 6
_GIVEN_UP_SHARE = 0.4
"""The share of the best throughput that stands for a launch that was given up."""
_POWER = 0.5


class Search:
    """What the launches so far say of every setting. Its `sweep` has the variants that it could
    try too, after the stored trials."""

    def __init__(self, budget: Budget, idle: tuple[str, ...], barred: Collection[int] = ()) -> None:
        self.budget, self.idle = budget, idle
        self.searched = {n: load.undisturbed(runs) for n, runs in budget.searched.items()}
        latest = sorted((x for runs in budget.history.values() for x in runs), key=_start)[-2:]
        self.is_busy = any(map(load.is_disturbed, latest))
        self.eligible = [n for n in budget.eligible if n not in barred and self._is_trusted(n)]
        self.sweep, self.proposed = budget.sweep, variants.Proposals()
        self._use(budget.sweep)
        if self.best is not None and (new := self._variants(self.best)):
            self._use(replace(self.sweep, trials=(*self.sweep.trials, *new)))

    def _use(self, sweep: Sweep) -> None:
        self.sweep, self.size = sweep, len(sweep.trials)
        self.axes = grid.axes_of(sweep.trials, self.searched.get(0, ()), self.idle)
        self.counts = np.zeros(self.size, dtype=int)
        self.counts[list(self.searched)] = list(map(len, self.budget.searched.values()))
        for name in ("likely_gains", "speed", "best", "is_dropped"):
            vars(self).pop(name, None)

    def _is_trusted(self, trial: int) -> bool:
        """Fewer threads may lead only because others were using the cores."""
        is_in_doubt = self.is_busy or self._met_load(trial) or self._met_load(0)
        return not (is_in_doubt and load.changes_use_of_cores(self.budget.sweep, trial))

    def _met_load(self, trial: int) -> bool:
        return any(map(load.is_disturbed, self.searched.get(trial, ())))

    def _may_have_lost_to_load(self, trial: int) -> bool:
        return self._met_load(trial) and not self.is_busy

    def _variants(self, leader: int) -> list[Trial]:
        sweep = self.sweep
        for n in dict.fromkeys([0, leader]):
            self.proposed |= variants.proposals(sweep, sweep.trials[n], self.searched.get(n, ()))
        allows_precision = sweep.settings.tune.allow == "precision"
        self.proposed = {
            (key, value): gain
            for (key, value), gain in self.proposed.items()
            if key not in self.idle and (allows_precision or key not in variants.PRECISIONS)
        }
        if not self.proposed:
            return []
        plain = (x for x in sweep.trials if not variants.edits_of(sweep, x))
        others = [trial for trial in plain if not self.is_dropped[trial.index]]
        is_opening = len(self.searched) == 1
        return variants.candidates(sweep, sweep.trials[leader], self.proposed, others, is_opening)

    def _fit(self, observed: model.Observations, expected: Any = None) -> model.Posterior:
        expected = np.zeros(self.size) if expected is None else expected
        return model.fit(self.axes, observed, expected, self.sweep.settings.measure.seed)

    @cached_property
    def likely_gains(self) -> Any:
        ranks = (rank for record in self.searched.get(0, ()) for rank in record.ranks)
        config = self.sweep.trials[0].config
        gains = {
            (knob.KEY, spell(value)): gain
            for knob in config.knobs(gpus=max((len(x.gpus) for x in ranks), default=0) or None)
            for value, gain in knob.likely_gains().items()
        } | _LIKELY_GAINS
        gains |= {(variants.label(key), spell(x)): gain for (key, x), gain in self.proposed.items()}
        labels = {axis.key: axis.labels for axis in self.axes}
        each = (gain * (labels[key] == x) for (key, x), gain in gains.items() if key in labels)
        pools = (x for x in self.axes if x.key == "threading.intra_op" and x.is_ordered)
        fewest = 0.0 if self._leaves_cores_idle else _FEWEST_THREADS
        return sum([*each, *(fewest * (1 - x.positions) ** 2 for x in pools)], np.zeros(self.size))

    @property
    def _leaves_cores_idle(self) -> bool:
        """Whether the default settings do, so that fewer threads may well lose nothing."""
        calm = (x for x in self.searched.get(0, ()) if x.forecast and not load.is_disturbed(x))
        seen = (rank.observation for x in calm for rank in x.ranks if rank.observation)
        return any(x.cores_used < _IDLE_SHARE * len(cpulist.parse(x.cpus)) for x in seen)

    @cached_property
    def speed(self) -> model.Posterior:
        """The model of throughput, on a scale on which 0.01 is 1% near the best.

        The scale is Box and Cox's, which squeezes the slow settings together: how slow they are
        matters little, and would otherwise pass for uncertainty among the fast ones.
        """
        values = {n: found for n, runs in self.searched.items() if (found := throughputs(runs))}
        values = {n: found for n, found in values.items() if self._is_trusted(n)}
        top = max(fmean(values[n]) for n in self.eligible)
        for n, records in self.searched.items():
            if n not in values and _was_given_up(records) and not self._may_have_lost_to_load(n):
                values[n] = [_GIVEN_UP_SHARE * top]
        shares = {n: np.array(found) / top for n, found in values.items()}
        scaled = {
            n: np.where(x < 1, (x**_POWER - 1) / _POWER, np.log(x)).tolist()
            for n, x in shares.items()
        }
        return self._fit(scaled, self.likely_gains)

    @cached_property
    def best(self) -> int | None:
        """The tried setting that may win and is predicted to be the fastest."""
        steady = [n for n in self.eligible if not _has_failed(self.searched[n])] or self.eligible
        return max(steady, key=lambda n: self.speed.mean[n]) if steady else None

    def lead(self, trial: int, over: int) -> float:
        """Return the ratio that one trial is predicted to have to another."""
        scaled = self.speed.mean[[trial, over]]
        shares = np.where(
            scaled < 0, np.maximum(1 + _POWER * scaled, 0.1) ** (1 / _POWER), np.exp(scaled)
        )
        return float(shares[0] / shares[1])

    @property
    def lead_to_race(self) -> float:
        """The lead that is confirmed at once, before the search goes on."""
        has_lasted = self.is_of_script and self.counts.sum() >= _LAUNCHES_TO_LAST
        return _LASTING_LEAD if has_lasted else LARGE_LEAD

    @property
    def is_of_script(self) -> bool:
        return any(launch.forecast for launch in self.searched.get(0, ()))

    @property
    def _most_launches_a_trial(self) -> int:
        return _MOST_LAUNCHES_OF_A_SCRIPT if self.is_of_script else _MOST_LAUNCHES_A_TRIAL

    @cached_property
    def runner_up(self) -> int | None:
        """The best setting other than the default ones."""
        others = (n for n in self.eligible if n and not _has_failed(self.searched[n]))
        return max(others, key=lambda n: self.speed.mean[n], default=None)

    @property
    def launches_left(self) -> int:
        allowed = most_launches(self.size, self.sweep.settings.measure.repeats)
        return max(allowed - int(self.counts.sum()), 0)

    def may_add(self, leader: int, key: str) -> bool:
        """Return whether a change inside the script is new to the leader, and has not failed."""
        edits = {n: variants.edits_of(self.sweep, self.sweep.trials[n]) for n in self.searched}
        outcomes = [self._is_unusable(n) for n, found in edits.items() if key in found]
        is_barred = key in (*variants.PRECISIONS, *self.idle) or (outcomes and all(outcomes))
        return key not in edits[leader] and not is_barred

    def due_again(self) -> int | None:
        """Return a trial whose launches so far leave another's, or its own, figure in doubt."""
        checks = (self.budget.training_check(n) for n in self.searched)
        if self.counts[0] < 2 and any(x and x.reason == training.NO_FLOOR for x in checks):
            return 0
        for n, records in () if self.is_busy else self.searched.items():
            may_run = self.counts[n] < 3 and not (_has_failed(records) or is_hopeless(records))
            if may_run and any(map(load.is_disturbed, records)):
                return n
        return None

    def _is_fruitless(self) -> bool:
        """Whether nothing has worked, and nothing is likely to: the program may be at fault."""
        if self.eligible or len(self.searched) < OPENING:
            return False
        is_broken = pruning.fails_alike(self.sweep, self.searched) and not self.untried()
        return is_broken or len(self.searched) >= _MOST_FRUITLESS_TRIALS

    def _has_levelled_off(self) -> bool:
        """Whether a script's latest launches, one for each key, have found nothing clearly better.

        Its launches are too noisy for the expected improvement to fall off. The weighing, which
        takes turns, looks for what small gains are left.
        """
        if not self.is_of_script or self.best is None or self.is_busy:
            return False
        launches = sorted((x for runs in self.budget.searched.values() for x in runs), key=_start)
        earlier = {x.key.trial for x in launches[: -max(len(self.axes), _LEAST_PATIENCE)]}
        leaders = earlier.intersection(self.eligible)
        return any(self.lead(self.best, n) < _PROGRESS for n in leaders)

    def picks(self) -> list[int]:
        """Return the trials to launch next; none ends the search."""
        room = min(self.launches_left, self.budget.width)
        if room <= 0 or self._is_fruitless():
            return []
        seconds = self._seconds()
        rounds = max(self.sweep.settings.measure.repeats, FEWEST_ROUNDS)
        is_affordable = seconds <= self.budget.left - self.budget.reserve(self.best, rounds)
        if (again := self.due_again()) is not None and seconds[again] <= self.budget.left:
            return [again]
        is_open = self._is_open() & is_affordable
        if self._has_levelled_off():
            is_open &= self._has_untried_choice()
        worth = np.where(is_open, self._worth(), -np.inf)
        picks: list[int] = []
        if len(self.searched) == 1 and np.isfinite(worth).any():
            picks.append(self._likeliest(np.isfinite(worth)))
        while len(picks) < room:
            if picks:  # launches that run side by side should not ask the same question
                worth[picks[-1]] = -np.inf
                worth *= 1 - 0.5 ** (1 + self._distances_from(picks[-1]))
            if not np.isfinite(worth).any():
                break
            pick = int(np.argmax(worth / np.sqrt(seconds)))
            picks.append(self._less_known(pick, picks, is_affordable))
        return picks

    @cached_property
    def is_dropped(self) -> Any:
        """A mask of the untried trials that differ from another only in keys without effect."""
        return pruning.repeats_another(self.sweep, self.idle) & (self.counts == 0)

    def _is_open(self) -> Any:
        """Return a mask of the trials that are still worth a launch."""
        closed = self.is_dropped | pruning.same_as_stock(self.axes, self.size)
        losers = [n for n, runs in self.searched.items() if self._has_clearly_lost(n, runs)]
        losers += filter(self._is_unusable, self.searched)
        good = [n for n, runs in self.searched.items() if throughputs(runs) and n not in losers]
        closed |= pruning.with_losing_value(self.axes, self.size, losers, good)
        closed |= pruning.too_large(self.sweep, self.axes, self.searched)
        closed |= self.counts >= self._most_launches_a_trial
        for n, records in self.searched.items():
            closed[n] |= n == self.best or n not in self.eligible or _has_failed(records)
        if self.is_busy:  # they cannot win now, so one is tried last, in case the others have left
            of_cores = np.array(
                [load.changes_use_of_cores(self.sweep, n) for n in range(self.size)]
            )
            closed |= of_cores & ((~closed & ~of_cores).any() or self.counts[of_cores].any())
        return ~closed

    def _has_clearly_lost(self, trial: int, records: Sequence[LaunchRecord]) -> bool:
        if self._may_have_lost_to_load(trial):
            return False
        if found := throughputs(records):
            return max(found) < (self.budget.losing_throughput(trial) or 0)
        return _was_given_up(records)

    def _is_unusable(self, trial: int) -> bool:
        """Whether a change inside the script crashed it, or failed the training check."""
        has_edits = bool(variants.edits_of(self.sweep, self.sweep.trials[trial]))
        is_bad = _has_failed(self.searched[trial]) or not self.budget.passes_check(trial)
        return has_edits and is_bad

    def _worth(self) -> Any:
        """Return each trial's expected gain if it were launched; minus infinity if too small."""
        chance = self._chance_of_qualifying()
        if self.best is None:
            return chance + 1e-9
        gains = self.speed.expected_improvement(self.best) * chance
        # Until every key may have been varied, the model's confidence is only its prior's.
        if len(self.searched) < max(OPENING, len(self.axes) + 3):
            untried = self.counts == 0
            if untried.any():
                return np.where(untried, gains + 1e-12, -np.inf)
        is_worth = (gains > _LEAST_IMPROVEMENT) | self._has_untried_choice()
        return np.where(is_worth, gains + 1e-12, -np.inf)

    def _has_untried_choice(self) -> Any:
        """Return a mask of the trials that change the best by one value that no launch has had.

        What is assumed of a value only puts it off. Along a range, its neighbours stand for it.
        """
        mask = np.zeros(self.size, dtype=bool)
        for _, has_untried in self._untried_by_key():
            mask |= has_untried
        if not mask.any():
            return mask
        distances = self._distances_from(self.best or 0)
        return mask & (distances == distances[mask].min())

    def _untried_by_key(self) -> list[tuple[grid.Axis, Any]]:
        """Return each key that is no range, with a mask of the trials whose value is untried."""
        # Where several new values failed together, none of them has been tried yet.
        best = self._distances_from(self.best or 0)
        tried = [n for n in self.searched if best[n] <= 1 or not self._is_unusable(n)]
        choices = (axis for axis in self.axes if not axis.has_range)
        return [(x, ~np.isin(x.positions, x.positions[tried])) for x in choices]

    def untried(self) -> tuple[str, ...]:
        """Return the choices that no launch has had, as overrides."""
        each = ((axis.key, axis.labels[mask]) for axis, mask in self._untried_by_key())
        offers = set(map(variants.label, variants.PRECISIONS)) - self.sweep.trials[0].varied.keys()
        each = (x for x in each if x[0] not in offers)
        each = (x for x in each if not (self.is_busy and x[0].startswith(load.SHARING_OF_CORES)))
        values = ((key, x) for key, labels in each for x in dict.fromkeys(labels))
        return tuple(f"{key}={x}" for key, x in values if x not in ("", spell(None)))

    def _chance_of_qualifying(self) -> Any:
        """Return each trial's probability of running, and of meeting the limits."""
        tune, chance = self.sweep.settings.tune, np.ones(self.size)
        failures = {
            n: [float(_has_failed(records) or not self.budget.passes_check(n))]
            for n, records in self.searched.items()
        }
        if any(failed for (failed,) in failures.values()):
            chance *= self._fit(failures).chance_below(0.5)
        limits: list[tuple[float | None, Callable[[Sequence[LaunchRecord]], float | None]]] = [
            (tune.max_latency_ms, eligibility.p99_ms),
            (tune.max_memory_bytes, eligibility.peak_bytes),
        ]
        for limit, measure in limits:
            found = {n: measure(records) for n, records in self.searched.items()} if limit else {}
            if limit and (logs := {n: [np.log(x)] for n, x in found.items() if x}):
                chance *= self._fit(logs).chance_below(np.log(limit))
        chance[self.eligible] = 1
        return chance

    def _seconds(self) -> Any:
        """Return the expected length of each trial's next launch, with any import that it needs."""
        lengths = {
            n: [max(own_seconds(record), 0.01) for record in records]
            for n, records in self.searched.items()
        }
        every = [length for some in lengths.values() for length in some]
        seconds = np.full(self.size, median_low(every))
        if max(every) > 1.5 * min(every):
            seconds = np.exp(self._fit({n: np.log(x).tolist() for n, x in lengths.items()}).mean)
        if importing := max(x.import_seconds for runs in self.searched.values() for x in runs):
            ready = {self.sweep.trials[n].config.runtime for n in self.searched}
            seconds += [importing * (t.config.runtime not in ready) for t in self.sweep.trials]
        return seconds

    def _distances_from(self, trial: int) -> Any:
        everyone = np.arange(self.size)
        return sum(
            (axis.distances([trial], everyone)[0] for axis in self.axes), np.zeros(self.size)
        )

    def _likeliest(self, is_open: Any) -> int:
        """Return the first alternative: all that usually helps, and every range at its middle."""
        merit = self.likely_gains.copy()
        for axis in self.axes:
            if axis.is_ordered and not axis.key.startswith("threading."):
                merit -= 0.01 * np.abs(axis.positions - 0.6)
        merit -= 1e-4 * self._distances_from(0)
        return int(np.argmax(np.where(is_open, merit, -np.inf)))

    def _less_known(self, challenger: int, taken: list[int], is_affordable: Any) -> int:
        """Return the best in place of a challenger that is better known than it."""
        best = self.best
        if best is None or best in taken or not is_affordable[best]:
            return challenger
        is_vaguer = self.speed.variance[best] > self.speed.variance[challenger]
        return best if is_vaguer and self.counts[best] < self._most_launches_a_trial else challenger


def _has_failed(records: Sequence[LaunchRecord]) -> bool:
    return any(record.status == Status.FAILED for record in records)


def _was_given_up(records: Sequence[LaunchRecord]) -> bool:
    return any(record.status == Status.CANCELLED for record in records)


def _start(record: LaunchRecord) -> float:
    return record.started
