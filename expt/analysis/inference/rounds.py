"""Comparisons within rounds. A round is the launches with the same repeat number.

A round's launches share the machine's drift, which cancels in their ratio. The paired t-test on
that ratio holds its level however much they share, and however unequal their noise is.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from expt.analysis.inference import statistics
from expt.analysis.inference.statistics import Estimate, Interval, Noise
from expt.store.records import LaunchRecord

DECIDED_LOSS = 0.1
"""The loss that an interval must rule out for a trial to read as tied, and not as undecided."""


@dataclass(frozen=True)
class Sample:
    """A trial's successful launches, by round."""

    launches: Mapping[int, LaunchRecord]
    is_sequential: bool = False
    """Whether the number of launches depended on their results."""
    is_paired: bool = True
    """False if its launches are in no round, and so are taken as independent."""
    anchor: "Sample | None" = None
    """If the trial was added later, an older one that has both its rounds and earlier ones."""

    @classmethod
    def from_records(
        cls, records: Iterable[LaunchRecord], *, is_sequential: bool = False
    ) -> "Sample":
        launches = {record.key.repeat: record for record in records if record.throughput}
        is_paired = all(record.is_in_round for record in launches.values())
        return cls(dict(sorted(launches.items())), is_sequential, is_paired)

    @cached_property
    def values(self) -> dict[int, float]:
        """Each round's throughput."""
        return {n: launch.throughput or 0.0 for n, launch in self.launches.items()}

    @cached_property
    def mean(self) -> float:
        return fmean(self.values.values())

    @cached_property
    def rounding(self) -> float:
        """The share by which the mean may be off. The launches may all round the same way."""
        error = sum(self.values[n] * launch.rounding for n, launch in self.launches.items())
        return error / sum(self.values.values()) if error else 0.0

    @cached_property
    def estimate(self) -> Estimate:
        """Its log throughput, which takes two launches."""
        values = list(self.values.values())
        return Estimate.from_launches(values, self.rounding, is_sequential=self.is_sequential)

    def within(self, rounds: Collection[int]) -> "Sample":
        """Return the launches of those rounds."""
        kept = {n: launch for n, launch in self.launches.items() if n in rounds}
        return self if len(kept) == len(self.launches) else replace(self, launches=kept)


Terms = Sequence[tuple[float, Sample]]
"""A weighted sum of trials' log throughputs. Each trial has two launches or more."""


def contrast(terms: Terms) -> Estimate:
    """Return the sum's estimate, from the rounds that all of its trials took part in.

    Other launches are left out: the machine may have been faster or slower in their rounds. With
    fewer than two common rounds, added trials go through their anchors. Any others are taken as
    independent.
    """
    common = _common_rounds([sample for _, sample in terms])
    if len(common) >= 2:
        return _paired([(weight, sample.within(common)) for weight, sample in terms])
    if parts := _split_at_anchor(terms):
        return statistics.weighted([(1, contrast(part)) for part in parts])
    return statistics.weighted([(weight, sample.estimate) for weight, sample in terms])


def _split_at_anchor(terms: Terms) -> list[Terms]:
    """Return two sums that add up to this one: the latest trials less their anchor, and the earlier
    ones with it. Empty if there is no anchor to go through."""
    latest = max((sample for _, sample in terms), key=_first_round)
    if not (anchor := latest.anchor):
        return []
    late, early = list[tuple[float, Sample]](), list[tuple[float, Sample]]()
    for weight, sample in terms:
        is_late = sample.anchor is anchor and len(_common_rounds([sample, latest])) >= 2
        (late if is_late else early).append((weight, sample))
    if abs(total := sum(weight for weight, _ in late)) > 1e-9:
        late.append((-total, anchor))
        early.append((total, anchor))
    is_usable = early and late and len(_common_rounds([sample for _, sample in late])) >= 2
    return [late, early] if is_usable else []


def difference(first: Sample, second: Sample) -> Estimate:
    """Return the logarithm of the ratio of `first` to `second`."""
    return contrast([(1, first), (-1, second)])


def mean_terms(pairs: Sequence[tuple[Sample, Sample]], sign: int = 1) -> list[tuple[float, Sample]]:
    """Return the terms of the pairs' mean log ratio."""
    weight = sign / len(pairs)
    return [term for first, second in pairs for term in ((weight, first), (-weight, second))]


def mean_difference(pairs: Sequence[tuple[Sample, Sample]]) -> Estimate:
    """Return the mean log ratio of pairs of trials, from the rounds that all of them ran.

    One trial that stopped early leaves few of those. The other pairs' further rounds then say more
    about the noise: they may raise its variance, never lower it, and lend it degrees of freedom.
    """
    weight = 1 / len(pairs)
    estimate = contrast(mean_terms(pairs))
    common = len(_common_rounds([sample for pair in pairs for sample in pair]))
    counts = [len(_common_rounds(pair)) for pair in pairs]
    if common < 2 or max(counts) == common:
        return estimate
    (noise,) = estimate.noise
    of_one_round = sum(
        difference(*pair).noise[0].variance * count * weight**2
        for pair, count in zip(pairs, counts, strict=True)
    )
    borrowed = min(sum(counts) - common * len(pairs), statistics.BORROWED_DEGREES)
    variance = max(noise.variance, of_one_round / common)
    noise = replace(noise, variance=variance, degrees=noise.degrees + borrowed)
    return replace(estimate, noise=(noise,))


def _first_round(sample: Sample) -> float:
    return min(sample.launches, default=math.inf)


def _common_rounds(samples: Sequence[Sample]) -> set[int]:
    if not all(sample.is_paired for sample in samples):
        return set()
    return set(samples[0].launches).intersection(*(sample.launches for sample in samples[1:]))


def _paired(terms: Terms) -> Estimate:
    """Return the paired estimate for trials that have the same rounds."""
    rounds = list(terms[0][1].launches)
    sums = [sum(weight * math.log(x.values[n]) for weight, x in terms) for n in rounds]
    # A ratio of means gives fast rounds more weight, which leaves fewer effective ones (Kish).
    weights = [fmean([x.values[n] / x.mean for _, x in terms]) for n in rounds]
    effective_rounds = sum(weights) ** 2 / sum(weight**2 for weight in weights)
    is_sequential = any(sample.is_sequential for _, sample in terms)
    noise = Noise(statistics.variance(sums) / effective_rounds, len(rounds) - 1, is_sequential)
    return replace(statistics.weighted([(w, x.estimate) for w, x in terms]), noise=(noise,))


def ratio(first: Sample, second: Sample) -> float:
    """Return the ratio that `difference` estimates. One launch of each is enough."""
    common = _common_rounds([first, second])
    if len(common) >= min(2, len(first.launches), len(second.launches)):
        return first.within(common).mean / second.within(common).mean
    later = max(first, second, key=_first_round)
    anchor = later.anchor
    if anchor and anchor not in (first, second) and _first_round(anchor) < _first_round(later):
        return ratio(first, anchor) * ratio(anchor, second)
    return first.mean / second.mean


def scores(samples: Sequence[Sample]) -> list[float]:
    """Return the throughputs to rank by: the means, corrected for the rounds that a trial missed.

    Each is scaled from its ratio to the fastest of the trials with the most launches.
    """
    if not samples:
        return []
    reference = max(samples, key=lambda sample: (len(sample.launches), sample.mean))
    return [
        sample.mean
        if not sample.is_paired or sample.launches.keys() == reference.launches.keys()
        else reference.mean * ratio(sample, reference)
        for sample in samples
    ]


@dataclass(frozen=True)
class Standing:
    """How a trial compares with the best."""

    interval: Interval
    """The interval of its ratio to the best. Those of a ranking all hold together."""
    margin: float
    """The half-width, in logarithms, that noise gives the interval."""
    is_slower: bool
    is_slower_if_exact: bool
    """Whether it would be slower if the printed figures were exact."""


def standings(samples: Sequence[Sample], best: int) -> list[Standing]:
    """Return each trial's standing against `samples[best]`. Each has two launches or more."""
    gaps = {n: difference(x, samples[best]) for n, x in enumerate(samples) if n != best}
    estimates = [sample.estimate for sample in samples]
    margins = statistics.margins_to_best(estimates, best, gaps)
    # A trial that stopped early leaves its pair few rounds to judge the noise by.
    cut_short = {n: count for n in gaps if (count := _rounds_if_cut(samples[n], samples[best]))}
    for n, margin in statistics.margins_from_all_launches(estimates, best, cut_short).items():
        margins[n] = min(margins[n], margin)
    for n, gap in gaps.items():
        if len(gap.noise) > 1 and (samples[n].anchor or samples[best].anchor):
            margins[n] = gap.margin(statistics.ALPHA / math.comb(len(samples), 2))
    found = {best: Standing((1.0, 1.0), 0.0, is_slower=False, is_slower_if_exact=False)}
    for n, gap in gaps.items():
        found[n] = Standing(
            gap.bounds(margins[n]),
            margins[n],
            is_slower=gap.value < 0 and gap.exceeds(margins[n]),
            is_slower_if_exact=gap.value < 0 and gap.without_rounding().exceeds(margins[n]),
        )
    return [found[n] for n in range(len(samples))]


def _rounds_if_cut(first: Sample, second: Sample) -> int | None:
    """Return how many rounds pair two trials, if `measure.tolerance` stopped one of them sooner."""
    count = len(_common_rounds([first, second]))
    is_cut = 2 <= count < max(len(first.launches), len(second.launches))
    return count if is_cut and first.is_sequential and second.is_sequential else None
