"""An interval for a gain that holds however often it is looked at, so that a race can stop early.

Its margin is the narrower of two. One is Lai's confidence sequence for a mean with unknown
variance, which needs three rounds. The other takes the noise to be the worst that is usual, and so
confirms a large gain from two. tests/search/test_racing.py simulates their false gains.
"""

import math
from collections.abc import Sequence
from statistics import fmean

from expt.analysis.inference import statistics
from expt.analysis.inference.statistics import Estimate
from expt.store.records import LaunchRecord

Round = tuple[LaunchRecord, LaunchRecord]
"""A trial's launch, and that of the one which it is compared with."""

_LEVEL, _PRECISION = 0.1, 0.1
"""The sequence's bound on missing either way, and the precision of its prior on the effect."""
_WORST_NOISE, _WORST_NOISE_IN_TURNS, _DEVIATIONS = 0.25, 0.1, 2.5


def estimate(rounds: Sequence[Round]) -> tuple[Estimate, float]:
    """Return the mean log ratio, and its margin. That is infinite before the second round."""
    logs = [math.log((a.throughput or 0.0) / (b.throughput or 0.0)) for a, b in rounds]
    rounding = fmean(math.log1p(a.rounding) + math.log1p(b.rounding) for a, b in rounds)
    gain, count = Estimate(fmean(logs), (), (rounding, rounding)), len(logs)
    if count < 2:
        return gain, math.inf
    variance = statistics.variance(logs)
    in_turns = (a.interleaving.turns and b.interleaving.turns for a, b in rounds)
    worst = fmean((_WORST_NOISE_IN_TURNS if x else _WORST_NOISE) ** 2 for x in in_turns)
    worst += fmean(_pause_share(a) ** 2 + _pause_share(b) ** 2 for a, b in rounds)
    at_worst = _DEVIATIONS * math.sqrt(max(worst, variance) / count) if count < 5 else math.inf
    return gain, min(_lai_margin(count, variance), at_worst)


def _pause_share(launch: LaunchRecord) -> float:
    """A launch sees only one or two changes of epoch, and their length can vary tenfold."""
    parts = launch.forecast.parts if launch.forecast else {}
    return parts.get("epoch change", 0.0) / (sum(parts.values()) - parts.get("start-up", 0.0) or 1)


def _lai_margin(count: int, variance: float) -> float:
    total = count + _PRECISION
    bound = (_LEVEL**2 * _PRECISION / total) ** (1 / count)
    if (room := bound * total - _PRECISION) <= 0:
        return math.inf
    return math.sqrt(total * (1 - bound) / room * variance * (count - 1) / count)
