"""What a sweep comes to: the trial to use, and its gain over the baseline."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from expt.analysis.decision import choosing
from expt.analysis.findings import program
from expt.analysis.findings.evidence import Finding
from expt.analysis.inference.statistics import Interval
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult, nearest_defaults
from expt.store.explanations import Explanation
from expt.store.records import Status

_DOUBTS = ("busy_machine", "unsteady", "binding_lost", "left_running", "shared_gpu")
"""The findings that say a figure may be wrong. The others say why it is what it is."""
_DOUBTS_OF_THE_BEST = ("no_effect", "throttled")
"""The findings that say the best trial did not run as its settings would elsewhere."""


class Outcome(enum.StrEnum):
    """How the best trial stands to the baseline."""

    GAIN = "gain"
    """It is faster, by more than noise, rounding and the luck of being the best can explain."""
    TIE = "tie"
    """The launches show no gain, and leave room for only a small one."""
    UNDECIDED = "undecided"
    """The launches show no gain, and do not rule out a large one."""
    BASELINE_IS_BEST = "baseline_is_best"
    BASELINE_UNUSABLE = "baseline_unusable"
    """The baseline failed, has not run, or is over the latency limit."""
    NO_BEST = "no_best"


@dataclass(frozen=True)
class Conclusion:
    """What one ranking comes to."""

    outcome: Outcome
    ranking: list[TrialResult]
    baseline: TrialResult
    best: TrialResult | None = None
    gain: float | None = None
    """The best's throughput over the baseline's in the same rounds, significant or not.
    In an undecided search, where the baseline stays the best, it is that of the search's winner."""
    interval: Interval | None = None
    """The 95% interval of `gain`. It allows for the best being the luckiest of many."""

    @property
    def use(self) -> TrialResult | None:
        """The trial to use. A tie is no reason to leave the baseline."""
        return self.baseline if self.outcome == Outcome.TIE else self.best

    @property
    def slower(self) -> TrialResult | None:
        """The clearly slower trial to explain the result by: the baseline, else the nearest."""
        if self.outcome == Outcome.GAIN:
            return self.baseline
        if self.outcome != Outcome.BASELINE_IS_BEST or self.best is not self.ranking[0]:
            return None
        return next((one for one in self.ranking if one.tied_with_best is False), None)

    def causes(self) -> list[Finding]:
        """Return the findings of `slower` that no trial as fast as the best has."""
        fast = [one for one in self.ranking if one is self.best or _is_a_tie(one)]
        harmless = {*_DOUBTS, *program.CODES, "no_effect"}  # the others may lack a profile
        harmless |= {finding.code for one in fast for finding in one.findings}
        found = self.slower.findings if self.slower else ()
        return [finding for finding in found if finding.code not in harmless]

    def profile(self, explanations: Sequence[Explanation]) -> Explanation | None:
        """Return the first explanation that compares `use` with `slower`.

        If no trial is slower, it is the first of `use` alone.
        """
        wanted = {one.trial.index for one in (self.use, self.slower) if one}
        same = (x for x in explanations if {trial.index for trial in x.trials} == wanted)
        return next((x for x in same if x.differences or x.comparison or not self.slower), None)


def conclude(result: SweepResult) -> list[Conclusion]:
    """Return a conclusion for each ranking, first the one that has the sweep's best trial.

    A search has one, as it chooses one trial.
    """
    rankings, baseline = result.rankings(), choosing.baseline(result)
    leading = next(group for group in rankings if any(one is baseline for one in group))
    found = [_conclusion(result, leading, baseline, result.best())]
    for group in [] if result.tuning else rankings:
        if group is not leading:
            best = group[0] if group[0].is_usable else None
            found.append(_conclusion(result, group, nearest_defaults(group), best))
    return found


def casts_doubt(finding: Finding, *, of_the_best: bool) -> bool:
    """Return whether a finding is a reason to distrust the sweep."""
    return finding.code in _DOUBTS or (of_the_best and finding.code in _DOUBTS_OF_THE_BEST)


def _is_a_tie(one: TrialResult) -> bool:
    return bool(one.tied_with_best) and not one.undecided


def _conclusion(
    result: SweepResult, ranking: list[TrialResult], baseline: TrialResult, best: TrialResult | None
) -> Conclusion:
    if not best or not best.throughput:
        return Conclusion(Outcome.NO_BEST, ranking, baseline)
    if best is baseline:
        if (tuning := result.tuning) and tuning.is_undecided:
            lead = tuning.lead, tuning.interval
            return Conclusion(Outcome.UNDECIDED, ranking, baseline, best, *lead)
        return Conclusion(Outcome.BASELINE_IS_BEST, ranking, baseline, best, 1.0, (1.0, 1.0))
    if not baseline.throughput or baseline.status == Status.FAILED or baseline.unit != best.unit:
        return Conclusion(Outcome.BASELINE_UNUSABLE, ranking, baseline, best)
    gain, interval = _gain(result, best, baseline)
    is_slower = result.tuning.beats_stock if result.tuning else baseline.tied_with_best is False
    if baseline.is_over_limit:
        outcome = Outcome.BASELINE_UNUSABLE
    elif interval and interval[0] > 1 and is_slower:
        outcome = Outcome.GAIN
    elif _is_a_tie(baseline) and interval:
        outcome = Outcome.TIE
    else:
        outcome = Outcome.UNDECIDED
    return Conclusion(outcome, ranking, baseline, best, gain, interval)


def lead_over(one: TrialResult) -> tuple[float, Interval | None]:
    """Return the ratio of its ranking's best to a trial: the inverse of what its row shows."""
    assert one.ratio_to_best
    bounds = one.ratio_interval
    return 1 / one.ratio_to_best, (1 / bounds[1], 1 / bounds[0]) if bounds else None


def _gain(
    result: SweepResult, best: TrialResult, baseline: TrialResult
) -> tuple[float, Interval | None]:
    """Return the best's ratio to the baseline, as the rest of the report has it."""
    if result.tuning and result.tuning.gain:  # measured anew, so the pick's luck is not in it
        return result.tuning.gain, result.tuning.interval
    if best.ratio_to_best == 1:
        return lead_over(baseline)
    # The leader has one launch so far, and the ranking's ratios are to another trial.
    ratio = best.ratio_to(baseline)
    assert ratio
    return ratio.value, None
