"""Confidence intervals and tests of difference. Every value is one launch's throughput.

docs/results.md names the methods and says where ours depart from them.
"""

import functools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

ALPHA = 0.05
SEQUENTIAL_ALPHA = 0.02
"""The level of an interval under `measure.tolerance`. Stopping when it looks tight favours
launches that agree by chance; at this level it still covers the true mean about 95% of the time."""

_SEQUENTIAL_SHARE = 0.3
"""The share of a test's level that is used for a trial that could stop early. Found by simulation,
and lower than an interval's, since either side of a comparison may have stopped by luck."""
_POOLING = 0.75
"""The share of Satterthwaite's degrees of freedom that is granted; all of them are too many."""
_MOST_POOLING = 1.5
"""The largest factor by which pooling may raise a trial's degrees of freedom."""
BORROWED_DEGREES = 4
"""The most degrees of freedom that a trial's variance borrows from the other trials."""
_WIDEST_LOG_RATIO = 50

Interval = tuple[float, float]


@functools.lru_cache(maxsize=4096)
def critical(alpha: float, degrees: float) -> float:
    """Return the two-sided critical value of Student's t."""
    from scipy import special

    return float(special.stdtrit(degrees, 1 - alpha / 2))


def rounding_factors(rounding: float) -> Interval:
    """Return the least and the most that a true throughput may be, as factors of the printed one.

    `rounding` is the share by which it may be off. A share near or above 1 comes from a time that
    may be far shorter than printed. It does not mean that the throughput may be 0: no number
    is rounded to more than twice itself.
    """
    return min(max(1 - rounding, 0.5), 1 / (1 + rounding)), 1 + rounding


def interval(values: Sequence[float], alpha: float = ALPHA, rounding: float = 0) -> Interval | None:
    """Return Student's t interval for the mean, widened by rounding; None for a single value."""
    if len(values) < 2:
        return None
    mean = statistics.fmean(values)
    half = critical(alpha, len(values) - 1) * math.sqrt(variance(values) / len(values))
    least, most = rounding_factors(rounding)
    return max(mean * least - half, 0.0), mean * most + half


def positive_interval(
    values: Sequence[float], alpha: float = ALPHA, rounding: float = 0
) -> Interval | None:
    """Return `interval`, with a lower end that never reaches 0.

    Far below the mean, Student's t forgets that throughputs are positive. So below half of the
    mean, the end is taken from the t interval of the logarithms.
    """
    if (bounds := interval(values, alpha, rounding)) is None:
        return None
    mean, (of_logs, _) = Estimate.from_launches(values, rounding).ratio(alpha)
    return (bounds[0] if bounds[0] >= mean / 2 else min(of_logs, mean / 2)), bounds[1]


def is_tight(values: Sequence[float], tolerance: float, rounding: float = 0) -> bool:
    """Return whether the interval is within `tolerance` of the mean, so that repeats can stop.

    More launches do not reduce rounding, so it is charged half of the tolerance at most.
    """
    bounds = interval(values, SEQUENTIAL_ALPHA, min(rounding, tolerance / 2))
    return bounds is not None and bounds[1] <= statistics.fmean(values) * (1 + tolerance)


def variance(values: Sequence[float]) -> float:
    """Return the sample variance, much faster than the standard library's exact fractions do."""
    offsets = [value - values[0] for value in values]
    mean = statistics.fmean(offsets)
    return math.fsum((offset - mean) ** 2 for offset in offsets) / (len(values) - 1)


@dataclass(frozen=True)
class Noise:
    """One trial's part in the variance of an estimate."""

    variance: float
    degrees: float
    is_sequential: bool = False
    """Whether the trial was repeated until its interval was tight."""

    def times(self, factor: float) -> "Noise":
        """Return it with its variance multiplied."""
        return replace(self, variance=self.variance * factor)

    def squared_margin(self, alpha: float, pooling: float) -> float:
        """Return its part of a squared margin, with `pooling` times its degrees of freedom."""
        level = alpha * _SEQUENTIAL_SHARE if self.is_sequential else alpha
        return critical(level, self.degrees * pooling) ** 2 * self.variance


@dataclass(frozen=True)
class Estimate:
    """The logarithm of a throughput or of a ratio, with its uncertainty.

    Logarithms are used because noise grows with speed, and because ratios become sums.
    """

    value: float
    noise: tuple[Noise, ...]
    rounding: Interval = (0.0, 0.0)
    """How far below and above `value` rounding alone may put the truth."""

    @classmethod
    def from_launches(
        cls, values: Sequence[float], rounding: float = 0, *, is_sequential: bool = False
    ) -> "Estimate":
        """Return the estimate from two launches or more of one trial."""
        of_mean = variance([math.log(value) for value in values]) / len(values)
        least, most = rounding_factors(rounding)
        return cls(
            math.log(statistics.fmean(values)),
            (Noise(of_mean, len(values) - 1, is_sequential),),
            (-math.log(least), math.log(most)),
        )

    def margin(self, alpha: float) -> float:
        """Return the half-width that noise gives the interval, by Banerjee's method.

        Each trial's standard error is multiplied by its own critical value, which holds the level
        whatever the variances are. Welch's test does not, with few launches. We depart from
        Banerjee where the trials have as many launches each and similar variances, by granting
        some of the degrees of freedom that pooling them would give.
        """
        variances = [part.variance for part in self.noise]
        squares = sum(part**2 for part in variances)
        if not squares:
            return 0.0
        effective_trials = sum(variances) ** 2 / squares
        pooling = min(max(_POOLING * effective_trials, 1), _MOST_POOLING)
        if len({part.degrees for part in self.noise}) > 1:
            pooling = 1
        return math.sqrt(sum(part.squared_margin(alpha, pooling) for part in self.noise))

    def ratio(self, alpha: float = ALPHA) -> tuple[float, Interval]:
        """Return the ratio and its interval, which allows for noise and for rounding."""
        return math.exp(self.value), self.bounds(self.margin(alpha))

    def bounds(self, margin: float) -> Interval:
        """Return the ratio's interval for that margin of noise, widened by rounding."""
        below, above = (min(margin + side, _WIDEST_LOG_RATIO) for side in self.rounding)
        return math.exp(self.value - below), math.exp(self.value + above)

    def exceeds(self, margin: float) -> bool:
        """Return whether the value is further from 0 than `margin` and rounding together."""
        below, above = self.rounding
        return max(self.value - below, -self.value - above) > margin + 1e-12

    def is_nonzero(self, alpha: float) -> bool:
        """Return whether neither noise, at the level `alpha`, nor rounding explains the value."""
        return self.exceeds(self.margin(alpha))

    def without_rounding(self) -> "Estimate":
        """Return the estimate as it would be if the printed figures were exact."""
        return replace(self, rounding=(0.0, 0.0))

    def is_hidden_by_rounding(self, alpha: float) -> bool:
        """Return whether only rounding keeps the value from being significant."""
        return self.without_rounding().is_nonzero(alpha) and not self.is_nonzero(alpha)


def weighted(terms: Sequence[tuple[float, Estimate]]) -> Estimate:
    """Return a weighted sum of independent estimates. Rounding is a bias, so it adds up in full."""
    value, below, above, noise = 0.0, 0.0, 0.0, list[Noise]()
    for weight, term in terms:
        down, up = term.rounding if weight > 0 else reversed(term.rounding)
        value += weight * term.value
        below += abs(weight) * down
        above += abs(weight) * up
        noise += [Noise(weight**2 * x.variance, x.degrees, x.is_sequential) for x in term.noise]
    return Estimate(value, tuple(noise), (below, above))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Return the logarithm of the ratio of `first` to `second`."""
    return weighted([(1, first), (-1, second)])


def margins_to_best(
    trials: Sequence[Estimate], best: int, gaps: Mapping[int, Estimate]
) -> dict[int, float]:
    """Return the margin of each other trial's gap to the best: the wider of two tests' margins.

    One has moderated variances and Bonferroni's correction for all pairs, which allows for the
    best being the luckiest. It is a paired t-test for a paired gap, and else Welch's. The other
    has the gap's own variance and is corrected for each comparison with the best. It allows for a
    trial that is far noisier than the others and looks quiet by chance.
    """
    alone = _moderated([trial.noise[0] for trial in trials])
    of_pairs = {n: gap.noise[0] for n, gap in gaps.items() if len(gap.noise) == 1}
    paired = dict(zip(of_pairs, _moderated(list(of_pairs.values())), strict=True))
    margins = {}
    for n, gap in gaps.items():
        level = ALPHA / math.comb(len(trials), 2)
        if n in paired:
            moderated = math.sqrt(paired[n].squared_margin(level, 1))
        else:
            moderated = _welch_margin(alone[best], alone[n], level)
        margins[n] = max(moderated, gap.margin(ALPHA / len(gaps)))
    return margins


def margins_from_all_launches(
    trials: Sequence[Estimate], best: int, common_rounds: Mapping[int, int]
) -> dict[int, float]:
    """Return margins for paired gaps of so many rounds, from the noise of all of the launches.

    The tests are the unpaired ones of `margins_to_best`. They hold for a paired gap, as the drift
    that two trials share can only make it steadier than their own noise suggests.
    """
    if not common_rounds:
        return {}
    own = [trial.noise[0] for trial in trials]
    moderated, margins = _moderated(own), {}
    for n, count in common_rounds.items():
        scales = {side: (own[side].degrees + 1) / count for side in (best, n)}
        first, second = (moderated[side].times(scale) for side, scale in scales.items())
        gap = Estimate(0.0, tuple(own[side].times(scale) for side, scale in scales.items()))
        margins[n] = max(
            _welch_margin(first, second, ALPHA / math.comb(len(trials), 2)),
            gap.margin(ALPHA / (len(trials) - 1)),
        )
    return margins


def _welch_margin(first: Noise, second: Noise, alpha: float) -> float:
    """Return the half-width of Welch's interval, with Satterthwaite's degrees of freedom."""
    spread = sum(part.variance**2 / part.degrees for part in (first, second))
    if not spread:
        return 0.0
    degrees = (first.variance + second.variance) ** 2 / spread
    parts = [replace(part, degrees=degrees) for part in (first, second)]
    return math.sqrt(sum(part.squared_margin(alpha, 1) for part in parts))


def _moderated(trials: Sequence[Noise]) -> list[Noise]:
    """Return each trial's variance blended with the median trial's, as in a moderated t-test.

    A few launches say little about their own spread. The weight of the median is not fitted: it
    is a quarter of the other trials' degrees of freedom, up to `BORROWED_DEGREES`. A variance is
    never lowered.
    """
    if not trials:
        return []
    # The divisor is the median of chi-squared over its mean, by Wilson and Hilferty's formula.
    typical = statistics.median(
        own.variance * (own.degrees + 1) / (1 - 2 / (9 * own.degrees)) ** 3 for own in trials
    )
    total, moderated = sum(own.degrees for own in trials), []
    for own in trials:
        borrowed = min(BORROWED_DEGREES, (total - own.degrees) / 4)
        degrees = own.degrees + borrowed
        blend = (own.degrees * own.variance + borrowed * typical / (own.degrees + 1)) / degrees
        moderated.append(replace(own, variance=max(own.variance, blend), degrees=degrees))
    return moderated


def percentile(values: Sequence[float], percent: int) -> float | None:
    """Return the percentile, or None with too few values: p50 needs 2, p95 20 and p99 100."""
    if len(values) * (100 - percent) < 100:
        return None
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]
