"""Checking findings' advice against what was measured: by other trials, or by `explain --try`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from expt.analysis.findings import overrides
from expt.analysis.findings.evidence import Finding
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.config.schema import flattened, to_tree
from expt.store.explanations import Advice
from expt.store.records import Status

_NOT_FOR_SPEED = ("measure.", "launcher.")
_NOT_A_SETTING = ("tracking.", "threading.name")
_RESOLVED = ("placement.ranks", "placement.cpus_per_rank", "threading.intra_op")


def is_for_speed(advice: str) -> bool:
    """Return whether advice is overrides that should speed up a trial, not steady its figure."""
    keys = overrides.parse(advice)
    return bool(keys) and not any(key.startswith(_NOT_FOR_SPEED) for key in keys)


def checked(result: SweepResult, tried: Sequence[Advice] = ()) -> SweepResult:
    """Return the result without the advice that was followed and was no faster.

    Either another trial followed it, or it was `tried`, which lists the oldest attempt first.
    """
    if not any(is_for_speed(finding.advice) for one in result.trials for finding in one.findings):
        return result
    ran = [one for one in result.trials if one.values or one.status == Status.FAILED]
    checker = _AdviceChecker(ran, tried)
    return replace_findings(result, lambda one: [checker.check(one, f) for f in one.findings])


def replace_findings(
    result: SweepResult, findings_of: Callable[[TrialResult], Sequence[Finding]]
) -> SweepResult:
    """Return the result with each trial's findings replaced."""
    trials = {x.trial.index: replace(x, findings=tuple(findings_of(x))) for x in result.trials}
    tuning = result.tuning and result.tuning.with_trials(trials)
    return replace(result, trials=tuple(trials.values()), tuning=tuning)


class _AdviceChecker:
    def __init__(self, results: Sequence[TrialResult], tried: Sequence[Advice]) -> None:
        self._results = results
        self._ratios = {(x.trial, x.overrides): x.ratio for x in tried if x.ratio is not None}
        self._keys = {one.trial.index: _keys(one) for one in results}
        self._indexes: dict[tuple[str, ...], dict[str, list[TrialResult]]] = {}

    def check(self, one: TrialResult, finding: Finding) -> Finding:
        if not (is_for_speed(finding.advice) and one.throughput):
            return finding
        if kept := [advice for advice in finding.choices if self._may_help(one, advice)]:
            return finding.advising(kept)
        message = f"{finding.message}; {finding.advice} was measured, and was no faster"
        return replace(finding.advising([]), message=message)

    def _may_help(self, one: TrialResult, advice: str) -> bool:
        ratio = self._ratios.get((one.trial.name, advice))
        return not self._is_refuted(one, advice) if ratio is None else ratio > 1

    def _is_refuted(self, one: TrialResult, advice: str) -> bool:
        """Whether the trials nearest to this one that follow the advice all failed or were slower.

        They may differ in other keys of the advised keys' sections, as `threading=omp1` does.
        """
        wanted, own = overrides.parse(advice), self._keys[one.trial.index]
        by_distance = defaultdict[int, list[TrialResult]](list)
        for other in self._index(tuple(wanted)).get(_signature(own | wanted, wanted), ()):
            if other is not one:
                theirs = self._keys[other.trial.index]
                by_distance[sum(own[k] != theirs.get(k) for k in own.keys() - wanted)].append(other)
        return bool(by_distance) and not any(
            other.status != Status.FAILED and (other.throughput or 0) > (one.throughput or 0)
            for other in by_distance[min(by_distance)]
        )

    def _index(self, advised: tuple[str, ...]) -> dict[str, list[TrialResult]]:
        if advised not in self._indexes:
            index = self._indexes[advised] = defaultdict(list)
            for one in self._results:
                index[_signature(self._keys[one.trial.index], dict.fromkeys(advised))].append(one)
        return self._indexes[advised]


def _keys(one: TrialResult) -> dict[str, Any]:
    """Return a trial's settings, with the numbers that `auto`, `fill` and 0 came to."""
    keys = flattened(to_tree(one.trial.config))
    for key in _RESOLVED:
        if keys[key] in ("auto", "fill", 0):
            keys[key] = one.resolved.get(key.partition(".")[2], keys[key])
    return {k: v for k, v in keys.items() if not k.startswith(_NOT_FOR_SPEED + _NOT_A_SETTING)}


def _signature(keys: dict[str, Any], advised: dict[str, Any]) -> str:
    """Return a text that is equal where the advised keys, and all other sections, are."""
    sections = {key.partition(".")[0] for key in advised}
    if sections & {"placement", "threading"}:  # each is sized by the other
        sections |= {"placement", "threading"}
    return repr(
        [(k, v) for k, v in keys.items() if k in advised or k.split(".")[0] not in sections]
    )
