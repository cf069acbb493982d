"""The rules of a search that was stored before trials were compared in rounds, for resuming it.

This is Bayesian optimisation with an upper confidence bound (GP-UCB). A Gaussian process predicts
the logarithm of throughput. Its kernel falls with the number of settings in which two trials
differ (their Hamming distance), so one slow launch with oneDNN off counts against every trial that
has it off. The next launch goes to the trial with the highest upper bound. Unlike in GP-UCB, the
bound's width and the kernel's length scale are fixed.
"""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from expt.analysis.scheduling.latency import is_eligible
from expt.analysis.scheduling.schedule import History, is_hopeless, phase, throughputs
from expt.search.budget import total_seconds
from expt.store.records import LaunchKey, Sweep

_PRIOR_DEVIATION = 0.5
"""The least standard deviation of log throughput between unrelated settings."""
_CORRELATION = 0.7
"""The kernel's value for two trials that differ in one setting."""
_PRIOR_NOISE = 0.08
"""The standard deviation between launches, until repeated launches give a better one."""
_BOUND_DEVIATIONS = 2.0
"""How many standard deviations the upper bound lies above the mean."""
_LEAST_GAIN = 0.03
"""How far a trial's upper bound must exceed the best mean for the trial to be launched."""
_MOST_LAUNCHES_A_TRIAL = 3
_MOST_LAUNCHES = 400


@dataclass(frozen=True)
class _Posterior:
    """The predicted log throughput of every trial, in arrays by trial index."""

    mean: Any
    deviation: Any
    eligible: list[int]
    """The trials that ran well and within the latency limit."""
    ruled_out: list[int]
    """The trials that only failed, or missed the latency limit."""


def _best_found(sweep: Sweep, history: History) -> int | None:
    """Return the eligible trial with the highest lower bound."""
    posterior = _fit_posterior(sweep, phase(history, "search"))
    return max(
        posterior.eligible, key=lambda n: posterior.mean[n] - posterior.deviation[n], default=None
    )


def next_launches(
    sweep: Sweep, history: History, winner: int | None, width: int
) -> tuple[list[LaunchKey], int | None]:
    """Return the search's next launches, else the confirmation's, and the winner once it is known.

    There are no launches once both are over.
    """
    assert sweep.stock is not None
    settings, searched = sweep.settings, phase(history, "search")
    confirmed, repeats = phase(history, "confirm"), max(settings.repeats, 2)
    done = [record for records in history.values() for record in records]
    total = total_seconds(sweep, history)
    left = total - sum(record.seconds for record in done) / width
    times = [record.seconds - record.import_seconds for record in done]
    usual = statistics.median_low(times) / width if times else 0.0
    reserve = 0.0
    if _reserves_confirmation(sweep, searched):
        reserve = min(2 * repeats * usual, total / 2)
    if (
        not confirmed
        and winner is None
        and left > reserve + usual
        and (picks := _suggest_trials(sweep, searched, width))
    ):
        return [_next_key(history, n, "search") for n in picks], None
    best = _best_found(sweep, history) if winner is None else winner
    counts = {n: len(confirmed.get(n, ())) for n in (() if best is None else (sweep.stock, best))}
    counts = {n: count for n, count in counts.items() if not is_hopeless(history.get(n, ()))}
    fewest = min(counts.values(), default=repeats)
    # An interval needs two launches of each, even past the budget.
    if fewest >= repeats or (fewest >= 2 and left < 2 * usual and fewest == max(counts.values())):
        return [], best
    due = [n for n, count in counts.items() if count == fewest]
    return [_next_key(history, n, "confirm") for n in due], best


def _reserves_confirmation(sweep: Sweep, searched: History) -> bool:
    """Return whether to reserve part of the budget for re-measuring the winner.

    That needs a trial that may win, except in a sweep that began under the first search rules.
    """
    return sweep.search_rules == 1 or any(is_eligible(sweep, r) for r in searched.values())


def _next_key(history: History, trial: int, name: Any) -> LaunchKey:
    repeats = [record.key.repeat for record in history.get(trial, ())]
    return LaunchKey(trial, max(repeats, default=-1) + 1, name)


def _suggest_trials(sweep: Sweep, searched: History, width: int) -> list[int]:
    """Return up to `width` trials with the highest upper bounds; none ends the search."""
    assert sweep.stock is not None
    size, repeats = len(sweep.trials), sweep.settings.repeats
    # With the confirmation, a third of the full grid's launches; small spaces get a little more.
    allowed = min(max(size * repeats // 3 - 2 * repeats, min(2 * size, size + 8)), _MOST_LAUNCHES)
    room = min(allowed - sum(map(len, searched.values())), width)
    posterior = _fit_posterior(sweep, searched)
    if room <= 0 or (size == 1 and searched) or (not posterior.eligible and len(searched) >= 24):
        return []
    if sweep.stock not in searched:
        return [sweep.stock]
    upper_bound = posterior.mean + _BOUND_DEVIATIONS * posterior.deviation
    exhausted = [n for n, runs in searched.items() if len(runs) >= _MOST_LAUNCHES_A_TRIAL]
    upper_bound[posterior.ruled_out + exhausted] = -np.inf
    threshold = max((posterior.mean[n] for n in posterior.eligible), default=-np.inf) + _LEAST_GAIN
    return [
        int(n) for n in np.argsort(-upper_bound, kind="stable")[:room] if upper_bound[n] > threshold
    ]


def _fit_posterior(sweep: Sweep, searched: History) -> _Posterior:
    """Return the Gaussian process's prediction for every trial, given the search's launches."""
    size = len(sweep.trials)
    eligible = [n for n, records in searched.items() if is_eligible(sweep, records)]
    ruled_out = [n for n in searched if n not in eligible]
    if not searched:
        return _Posterior(np.zeros(size), np.full(size, _PRIOR_DEVIATION), [], [])
    logs = {n: np.log(throughputs(searched[n])) for n in eligible}
    # What failed, or is too slow to answer, counts as the worst seen, to steer away from its kind.
    worst = min((values.mean() for values in logs.values()), default=0.0) - 0.1
    logs |= {n: np.array([worst]) for n in ruled_out}
    seen, means = list(logs), np.array([values.mean() for values in logs.values()])
    counts = np.array([len(values) for values in logs.values()])
    scatter = sum(values.var() * len(values) for values in logs.values())
    noise = (scatter + 2 * _PRIOR_NOISE**2) / (counts.sum() - len(counts) + 2)

    distance = np.zeros((size, len(seen)))
    for key in dict.fromkeys(key for trial in sweep.trials for key in trial.varied):
        values = np.array([trial.varied.get(key, "") for trial in sweep.trials])
        distance += values[:, None] != values[seen]
    kernel, offsets = _CORRELATION**distance, means - means.mean()
    # Where the settings seen differ by more than was assumed, so may those not yet seen.
    fitted = offsets @ np.linalg.solve(
        kernel[seen] + np.diag(noise / counts / _PRIOR_DEVIATION**2), offsets
    )
    prior = max(_PRIOR_DEVIATION**2, fitted / max(len(seen) - 1, 1))
    covariance = prior * kernel
    weights = np.linalg.solve(covariance[seen] + np.diag(noise / counts), covariance.T).T
    variance = prior - np.sum(weights * covariance, axis=1)
    mean = means.mean() + weights @ offsets
    return _Posterior(mean, np.sqrt(np.maximum(variance, 0)), eligible, ruled_out)
