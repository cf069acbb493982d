"""`expt tune`: which settings to try next, and when to stop and confirm.

A Gaussian process over the settings predicts the logarithm of throughput. Two trials are alike
to the degree that their settings are, so one slow launch with oneDNN off counts against every
trial that has it off. The next launch goes to the trial that could plausibly be fastest.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from expt.analysis.schedule import History, is_hopeless, throughputs
from expt.store.records import LaunchKey, LaunchRecord, Sweep

_SPREAD = 0.5  # of the logarithm, between unrelated settings, at least
_LIKENESS = 0.7  # the correlation that is left when one setting differs
_NOISE = 0.08  # launch to launch, until repeated launches say otherwise
_OPTIMISM = 2.0  # standard deviations
_WORTHWHILE = 0.03
_ENOUGH = 3  # launches of one trial
_MOST_LAUNCHES = 400


@dataclass(frozen=True)
class _Belief:
    mean: Any
    deviation: Any
    tried: list[int]
    """The trials that ran well and within the latency limit."""
    ruled_out: list[int]


def is_within_latency(sweep: Sweep, records: Sequence[LaunchRecord]) -> bool:
    limit = sweep.trials[0].config.tune.max_latency_ms
    found = [record.metrics.get("step_ms_p99", math.inf) for record in records if record.throughput]
    return bool(found) and (limit is None or statistics.fmean(found) <= limit)


def phase(history: History, name: str) -> dict[int, list[LaunchRecord]]:
    found = {n: [r for r in records if r.key.phase == name] for n, records in history.items()}
    return {n: records for n, records in sorted(found.items()) if records}


def winner(sweep: Sweep, history: History) -> int | None:
    """The best that the search found. Its own launches flatter it, so it is measured afresh."""
    if confirmed := [n for n in phase(history, "confirm") if n != sweep.stock]:
        return confirmed[0]
    belief = _believe(sweep, phase(history, "search"))
    return max(belief.tried, key=lambda n: belief.mean[n] - belief.deviation[n], default=None)


def next_launches(sweep: Sweep, history: History, width: int) -> list[LaunchKey]:
    assert sweep.stock is not None
    config, searched = sweep.trials[0].config, phase(history, "search")
    confirmed, repeats = phase(history, "confirm"), max(config.measure.repeats, 2)
    done = [record for records in history.values() for record in records]
    left = config.tune.budget - sum(record.seconds for record in done) / width
    times = [record.seconds - record.import_seconds for record in done]
    usual = statistics.median_low(times) / width if times else 0.0
    reserve = min(2 * repeats * usual, config.tune.budget / 2) * _holds_time_back(sweep, searched)
    if not confirmed and left > reserve + usual and (picks := _picks(sweep, searched, width)):
        return [_after(history, n, "search") for n in picks]
    best = winner(sweep, history)
    counts = {n: len(confirmed.get(n, ())) for n in (() if best is None else (sweep.stock, best))}
    counts = {n: count for n, count in counts.items() if not is_hopeless(history.get(n, ()))}
    fewest = min(counts.values(), default=repeats)
    # An interval needs two launches of each, even past the budget.
    if fewest >= repeats or (fewest >= 2 and left < 2 * usual and fewest == max(counts.values())):
        return []
    return [_after(history, n, "confirm") for n, count in counts.items() if count == fewest]


def _holds_time_back(sweep: Sweep, searched: History) -> bool:
    """For the confirmation: once there is something to confirm, or under the first rules always."""
    return sweep.search_rules == 1 or any(is_within_latency(sweep, r) for r in searched.values())


def _after(history: History, trial: int, name: Any) -> LaunchKey:
    repeats = [record.key.repeat for record in history.get(trial, ())]
    return LaunchKey(trial, max(repeats, default=-1) + 1, name)


def _picks(sweep: Sweep, searched: History, width: int) -> list[int]:
    assert sweep.stock is not None
    size, repeats = len(sweep.trials), sweep.trials[0].config.measure.repeats
    # With the confirmation, a third of the full grid's launches; small spaces get a little more.
    allowed = min(max(size * repeats // 3 - 2 * repeats, min(2 * size, size + 8)), _MOST_LAUNCHES)
    room = min(allowed - sum(map(len, searched.values())), width)
    belief = _believe(sweep, searched)
    if room <= 0 or (size == 1 and searched) or (not belief.tried and len(searched) >= 24):
        return []
    if sweep.stock not in searched:
        return [sweep.stock]
    hope = belief.mean + _OPTIMISM * belief.deviation
    hope[belief.ruled_out + [n for n, runs in searched.items() if len(runs) >= _ENOUGH]] = -np.inf
    bar = max((belief.mean[n] for n in belief.tried), default=-np.inf) + _WORTHWHILE
    return [int(n) for n in np.argsort(-hope, kind="stable")[:room] if hope[n] > bar]


def _believe(sweep: Sweep, searched: History) -> _Belief:
    size = len(sweep.trials)
    tried = [n for n, records in searched.items() if is_within_latency(sweep, records)]
    ruled_out = [n for n in searched if n not in tried]
    if not searched:
        return _Belief(np.zeros(size), np.full(size, _SPREAD), [], [])
    logs = {n: np.log(throughputs(searched[n])) for n in tried}
    # What failed, or is too slow to answer, counts as the worst seen, to steer away from its kind.
    worst = min((values.mean() for values in logs.values()), default=0.0) - 0.1
    logs |= {n: np.array([worst]) for n in ruled_out}
    seen, means = list(logs), np.array([values.mean() for values in logs.values()])
    counts = np.array([len(values) for values in logs.values()])
    scatter = sum(values.var() * len(values) for values in logs.values())
    noise = (scatter + 2 * _NOISE**2) / (counts.sum() - len(counts) + 2)

    differing = np.zeros((size, len(seen)))
    for key in dict.fromkeys(key for trial in sweep.trials for key in trial.varied):
        values = np.array([trial.varied.get(key, "") for trial in sweep.trials])
        differing += values[:, None] != values[seen]
    likeness, offsets = _LIKENESS**differing, means - means.mean()
    # Where the settings seen differ by more than was assumed, so may those not yet seen.
    fitted = offsets @ np.linalg.solve(
        likeness[seen] + np.diag(noise / counts / _SPREAD**2), offsets
    )
    prior = max(_SPREAD**2, fitted / max(len(seen) - 1, 1))
    covariance = prior * likeness
    weights = np.linalg.solve(covariance[seen] + np.diag(noise / counts), covariance.T).T
    variance = prior - np.sum(weights * covariance, axis=1)
    mean = means.mean() + weights @ offsets
    return _Belief(mean, np.sqrt(np.maximum(variance, 0)), tried, ruled_out)
