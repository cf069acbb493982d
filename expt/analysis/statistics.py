"""Intervals and comparisons. Every value is one launch's throughput."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

ALPHA = 0.05
SEQUENTIAL_ALPHA = 0.02
"""Stopping when the interval looks tight favours launches that agree by chance. An interval at
this level, under that rule, covers the true mean about 95% of the time."""

_BORROWED_DEGREES = 4

Interval = tuple[float, float]


def critical(alpha: float, degrees: float) -> float:
    """Student's two-sided critical value."""
    from scipy import special

    return float(special.stdtrit(degrees, 1 - alpha / 2))


def interval(values: Sequence[float], alpha: float = ALPHA) -> Interval | None:
    if len(values) < 2:
        return None
    mean, error = statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))
    half = critical(alpha, len(values) - 1) * error
    return max(mean - half, 0.0), mean + half


def is_tight(values: Sequence[float], tolerance: float) -> bool:
    bounds = interval(values, SEQUENTIAL_ALPHA)
    return bounds is not None and bounds[1] <= statistics.fmean(values) * (1 + tolerance)


@dataclass(frozen=True)
class Estimate:
    """A logarithm of throughput, or of a ratio. Noise grows with speed, and ratios become sums."""

    value: float
    variance: float
    degrees: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        """From two launches or more."""
        spread = statistics.variance(map(math.log, values))
        return cls(math.log(statistics.fmean(values)), spread / len(values), len(values) - 1)

    def ratio(self, alpha: float = ALPHA) -> tuple[float, Interval]:
        half = min(critical(alpha, self.degrees) * math.sqrt(self.variance), 50)
        return math.exp(self.value), (math.exp(self.value - half), math.exp(self.value + half))

    def is_nonzero(self, alpha: float) -> bool:
        margin = critical(alpha, self.degrees) * math.sqrt(self.variance)
        return abs(self.value) > margin + 1e-12


def weighted(terms: Sequence[tuple[float, Estimate]]) -> Estimate:
    """A weighted sum of independent estimates, with Welch and Satterthwaite's degrees."""
    parts = [(weight**2 * term.variance, term.degrees) for weight, term in terms]
    variance = sum(part for part, _ in parts)
    spread = sum(part**2 / degrees for part, degrees in parts)
    degrees = variance**2 / spread if spread else sum(degrees for _, degrees in parts)
    return Estimate(sum(weight * term.value for weight, term in terms), variance, degrees)


def difference(first: Estimate, second: Estimate) -> Estimate:
    return weighted([(1, first), (-1, second)])


def tied_with_best(samples: Sequence[Sequence[float]]) -> list[bool]:
    """Welch's test, with Bonferroni's correction for all pairs. Each needs two launches."""
    estimates = _steadied(samples)
    best = max(estimates, key=lambda estimate: estimate.value)
    pairs = max(math.comb(len(samples), 2), 1)
    return [not difference(best, estimate).is_nonzero(ALPHA / pairs) for estimate in estimates]


def _steadied(samples: Sequence[Sequence[float]]) -> list[Estimate]:
    """A few launches say little about their own spread, so each trial borrows from the typical
    trial's. It never ends up looking quieter than its own launches were."""
    estimates = [Estimate.of(sample) for sample in samples]
    # The divisor is the median of chi-squared over its mean.
    typical = statistics.median(
        own.variance * (own.degrees + 1) / (1 - 2 / (9 * own.degrees)) ** 3 for own in estimates
    )
    total, steadied = sum(own.degrees for own in estimates), []
    for own in estimates:
        borrowed = min(_BORROWED_DEGREES, (total - own.degrees) / 4)
        degrees = own.degrees + borrowed
        blend = (own.degrees * own.variance + borrowed * typical / (own.degrees + 1)) / degrees
        steadied.append(Estimate(own.value, max(own.variance, blend), degrees))
    return steadied


def percentile(values: Sequence[float], percent: int) -> float | None:
    """None unless at least one value is expected beyond it: 2, 20 and 100 for 50, 95 and 99."""
    if len(values) * (100 - percent) < 100:
        return None
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]
