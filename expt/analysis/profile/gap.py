"""Whether two trials' steps differ at all, and whether their profiles can say why."""

import math
from typing import Literal

from expt.analysis.summary.trial import TrialResult
from expt.store.explanations import ExplainedTrial

Verdict = Literal["explained", "no_difference", "distorted"]
Pair = tuple[TrialResult, TrialResult]

_LEAST = math.log(1.03)
_BEYOND_NOISE = math.log(1.15)
"""A gap that counts with too few launches for an interval, if it is seen twice."""
_MOST_DISTORTION = 2.0


def unprofiled_ms(trial: ExplainedTrial, against: ExplainedTrial) -> tuple[float, float]:
    """Return what each takes without the profiler, for the work of one step of `trial`."""
    ours, theirs = (one.unprofiled_step_ms or one.step_ms for one in (trial, against))
    return ours, theirs * trial.work / against.work


def judge(trial: ExplainedTrial, against: ExplainedTrial, in_sweep: Pair, now: Pair) -> Verdict:
    """Return whether there is a difference to explain.

    `now` has the windows that were timed just before the profiler started. They must show the
    difference by themselves, or repeat at least half of one that the sweep showed.
    """
    ours, theirs = unprofiled_ms(trial, against)
    gap = math.log(theirs / ours)
    first, second = (x.metrics.get("step_throughput", x.throughput) or 1.0 for x in in_sweep)
    earlier = math.log(first / second) * math.copysign(1, gap)
    is_repeated = differ(in_sweep) and _LEAST <= earlier <= 2 * abs(gap)
    slow, fast = sorted((one.values for one in now), key=max)
    apart = math.log(min(fast) / max(slow)) if min(len(slow), len(fast)) > 1 else 0.0
    is_large = max(min(earlier, abs(gap)), apart) >= _BEYOND_NOISE
    if abs(gap) < _LEAST or not (differ(now) or is_repeated or is_large):
        return "no_difference"
    profiled = (against.step_ms * trial.work / against.work - trial.step_ms) / (theirs - ours)
    return "explained" if 1 / _MOST_DISTORTION <= profiled <= _MOST_DISTORTION else "distorted"


def differ(pair: Pair) -> bool:
    """Return whether neither noise nor rounding explains the gap between two throughputs."""
    ratio = pair[0].ratio_to(pair[1])
    return bool(ratio and ratio.differs)
