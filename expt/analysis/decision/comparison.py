"""Two sweeps, trial by trial.

Each pair's log ratio is tested by `Estimate.is_nonzero`, with Bonferroni's correction for the
number of pairs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from expt.analysis.inference.statistics import ALPHA, Estimate, Interval, difference
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.config.schema import flattened, to_tree
from expt.hardware import system_settings
from expt.store.records import Status

_HOW_IT_RAN = ("launcher.", "measure.")
_BOOKKEEPING = ("tracking.", "outputs", "tune.", "bandwidth.")
_METHOD = ("workload.average",)
"""The keys that say how a figure is taken. Trials that differ only in them still match."""


@dataclass(frozen=True)
class Match:
    """One trial's result in the earlier sweep, A, and in the later one, B."""

    name: str
    unit: str
    before: float | None
    after: float | None
    ratio: float | None
    interval: Interval | None
    verdict: str
    """`slower`, `faster` or `unclear`; `unknown` with too few launches; B's status if not `ok`."""
    regressed: bool
    config_changes: dict[str, tuple[object, object]]
    method_change: tuple[str, str] | None = None
    """How A's and B's figures were taken, if not in the same way."""
    within_rounding: bool = False
    """Whether the verdict is unclear only because a program rounded what it printed."""
    within_drift: bool = False
    """Whether it is slower by no more than the machine may have drifted between the sweeps."""


@dataclass(frozen=True)
class Comparison:
    """Two sweeps' matched trials, those without a match, and how their machines differ."""

    before: str
    after: str
    threshold: float
    trials: list[Match]
    only_before: list[str]
    only_after: list[str]
    environment_changes: dict[str, tuple[object, object]]


def compare(before: SweepResult, after: SweepResult, threshold: float) -> Comparison:
    """Return the comparison of two sweeps. A slowdown beyond the share `threshold` regresses.

    Trials match by their settings, else by name. Two sweeps of one trial each always match, if
    their workloads and units agree.
    """
    left, right = list(before.trials), list(after.trials)
    pairs: list[tuple[TrialResult, TrialResult]] = []
    match_keys: list[Callable[[TrialResult], str]] = [
        # Exact matches first, for sweeps that vary the method or the launcher themselves.
        lambda result: repr(_settings(result, _BOOKKEEPING)),
        lambda result: repr(_settings(result, _BOOKKEEPING + _METHOD)),
        lambda result: repr((_settings(result), sorted(result.trial.varied.items()))),
        lambda result: repr(_settings(result)),
        lambda result: result.trial.name,
    ]
    if len(left) == 1 and len(right) == 1:
        match_keys.append(lambda result: "")
    for key_of in match_keys:
        waiting = {(r.trial.config.workload.name, key_of(r)): r for r in reversed(right)}
        for result in left:
            other = waiting.pop((result.trial.config.workload.name, key_of(result)), None)
            if other and _units_agree(result, other):
                pairs.append((result, other))
        matched = {id(result) for pair in pairs for result in pair}
        left, right = ([r for r in side if id(r) not in matched] for side in (left, right))
    return Comparison(
        before=before.sweep.id,
        after=after.sweep.id,
        threshold=threshold,
        trials=[_match(a, b, threshold, ALPHA / len(pairs)) for a, b in pairs],
        only_before=[result.trial.name for result in left],
        only_after=[result.trial.name for result in right],
        environment_changes=_environment_changes(before.environment(), after.environment()),
    )


def _units_agree(a: TrialResult, b: TrialResult) -> bool:
    """Return whether two trials may share a unit. One that never ran has not named its own."""
    return a.unit == b.unit or not a.values or not b.values


def _settings(
    result: TrialResult, without: tuple[str, ...] = _HOW_IT_RAN + _BOOKKEEPING + _METHOD
) -> dict[str, object]:
    """Return a trial's keys and values, less the keys that start with one of `without`."""
    flat = flattened(to_tree(result.trial.config))
    return {name: value for name, value in sorted(flat.items()) if not name.startswith(without)}


def _changes(a: dict[str, object], b: dict[str, object]) -> dict[str, tuple[object, object]]:
    return {name: (a.get(name), b.get(name)) for name in a | b if a.get(name) != b.get(name)}


def _environment_changes(a: dict[str, str], b: dict[str, str]) -> dict[str, tuple[object, object]]:
    unrecorded = system_settings.unrecorded(a, b)
    changes = _changes(dict(a), dict(b))
    return {name: change for name, change in changes.items() if name not in unrecorded}


def _match(a: TrialResult, b: TrialResult, threshold: float, alpha: float) -> Match:
    """Return the comparison of two matched trials, with a verdict at the level `alpha`."""
    ratio = b.throughput / a.throughput if a.throughput and b.throughput else None
    bounds, within_rounding, within_drift = None, False, False
    verdict = "unknown" if b.status == Status.OK else str(b.status)
    if a.estimate and b.estimate and b.status == Status.OK:
        change = difference(b.estimate, a.estimate)
        bounds, within_rounding = change.ratio()[1], change.is_hidden_by_rounding(alpha)
        verdict = "unclear"
        if change.is_nonzero(alpha):
            verdict = "faster" if change.value > 0 else "slower"
        within_drift = verdict == "slower" and not change.exceeds(_with_drift(change, alpha))
    broke = a.status == Status.OK and b.status != Status.OK
    old_method, new_method = (
        trial.retired_method or trial.config.workload.measuring_method()
        for trial in (a.trial, b.trial)
    )
    return Match(
        name=b.trial.name,
        unit=a.unit,
        before=a.throughput,
        after=b.throughput,
        ratio=ratio,
        interval=bounds,
        verdict=verdict,
        regressed=broke
        or (verdict == "slower" and not within_drift and (ratio or 1) < 1 - threshold),
        config_changes=_changes(_settings(a, _BOOKKEEPING), _settings(b, _BOOKKEEPING)),
        method_change=None if old_method == new_method else (old_method, new_method),
        within_rounding=within_rounding,
        within_drift=within_drift,
    )


def _with_drift(change: Estimate, alpha: float) -> float:
    """Return a margin that lets each sweep's level be off by as much as its launches scatter.

    More launches do not average that out: they all share the minute in which they ran.
    """
    drift = math.sqrt(sum(part.variance * (part.degrees + 1) for part in change.noise))
    return math.hypot(change.margin(alpha), 2 * drift)
