"""Which trials `measure.tolerance` stops repeating, or goes on with, because of their ratios.

The rounds are gone through in order, and a decision uses only those before it. So it never changes
as launches are added, and every job and every reader of a sweep comes to the same one.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from expt.analysis.inference import rounds
from expt.analysis.inference.rounds import Sample, Standing
from expt.analysis.scheduling import eligibility
from expt.config.schema import Trial
from expt.hardware.topology import grouped
from expt.store.records import LaunchKey, LaunchRecord, Status, Sweep

History = Mapping[int, Sequence[LaunchRecord]]
NeedsMore = Callable[[Trial, Sequence[LaunchRecord]], object]

_FEWEST_ROUNDS = 3
_EVERY_ROUND_UP_TO = 30


def paired_launches(
    unsettled: Sequence[Trial], history: History, due: Sequence[LaunchKey]
) -> list[LaunchKey]:
    """Return launches for the trials whose own interval is tight while a rival's is not.

    A ratio uses only the rounds that both trials ran. Each of these goes with one of `due`, so a
    sweep never lacks one, and the jobs of an array need not wait for each other.
    """
    names = {trial.index: trial.config.workload.name for trial in unsettled}
    open_rounds, busy = {(names[key.trial], key.repeat) for key in due}, {key.trial for key in due}
    keys = []
    for trial in unsettled:
        records = history.get(trial.index, ())
        if (
            trial.index not in busy
            and _stops_on_ratio(trial)
            and (names[trial.index], len(records)) in open_rounds
            and len(records) < trial.config.measure.max_repeats
            and all(record.throughput and record.key.repeat < len(records) for record in records)
        ):
            keys.append(LaunchKey(trial.index, len(records)))
    return keys


def settled(sweep: Sweep, history: History, needs_more: NeedsMore) -> set[int]:
    """Return the trials whose ratio to the best is known well enough.

    `needs_more` says whether a trial's own interval would call for another launch.
    """
    if not any(map(_stops_on_ratio, sweep.trials)):
        return set()
    groups = grouped(sweep.trials, lambda trial: trial.config.workload.name)
    return {n for group in groups for n in _settled_among(sweep, group, history, needs_more)}


def _stops_on_ratio(trial: Trial) -> bool:
    return bool(trial.config.measure.tolerance) and trial.config.measure.stop_on == "ratio"


def _looks() -> Iterator[int]:
    """Yield the numbers of rounds after which the ratios are looked at; later ones thin out."""
    count = _FEWEST_ROUNDS
    while True:
        yield count
        count += 1 if count < _EVERY_ROUND_UP_TO else count // 10


def _settled_among(
    sweep: Sweep, trials: Sequence[Trial], history: History, needs_more: NeedsMore
) -> set[int]:
    unsettled, found = {trial.index for trial in trials}, set[int]()
    samples: dict[int, Sample] = {}
    for count in _looks():
        for index in sorted(unsettled):
            trial = sweep.trials[index]
            records = [record for record in history.get(index, ()) if record.key.repeat < count]
            has_failed = any(record.status == Status.FAILED for record in records)
            if has_failed or len(records) < count:
                if not has_failed and needs_more(trial, records):
                    return found  # this round is unfinished
                unsettled.remove(index)
            samples.pop(index, None)
            if len(records) > 1 and not has_failed and eligibility.is_eligible(sweep, records):
                is_sequential = bool(trial.config.measure.tolerance)
                samples[index] = Sample.from_records(records, is_sequential=is_sequential)
        tolerances = {
            trial.index: trial.config.measure.tolerance or 0.0
            for trial in (sweep.trials[index] for index in unsettled)
            if _stops_on_ratio(trial) and count >= trial.config.measure.repeats
        }
        for ranking in grouped(sorted(samples), lambda n: samples[n].launches[0].unit):
            if len(ranking) > 1 and tolerances.keys() & ranking:
                ranked = {n: samples[n] for n in ranking}
                figures = tuple((n, _figures(sample)) for n, sample in ranked.items())
                look = _Look(ranked, figures, tuple(tolerances.items()), frozenset(found))
                found |= _stopping_now(look)
        if not (unsettled := unsettled - found):
            break
    return found


@dataclass(frozen=True)
class _Look:
    """One ranking after some round. It is hashable, as every later round goes through it again."""

    samples: Mapping[int, Sample] = field(compare=False)
    figures: object
    """All that the decision reads of the samples."""
    tolerances: tuple[tuple[int, float], ...]
    """The trials that may stop now, each with its tolerance."""
    earlier: frozenset[int]
    """The trials that have stopped on their ratios already."""


def _figures(sample: Sample) -> object:
    launches = sample.launches.items()
    return sample.is_sequential, *((n, x.throughput, x.rounding) for n, x in launches)


@functools.lru_cache(maxsize=128)
def _stopping_now(look: _Look) -> set[int]:
    """Return which trials of a ranking stop after this round."""
    samples, tolerances, earlier = look.samples, dict(look.tolerances), look.earlier
    indexes, ranked = list(samples), list(samples.values())
    scores = dict(zip(indexes, rounds.scores(ranked), strict=True))
    best = max(indexes, key=scores.__getitem__)
    rivals = set(indexes) - earlier - {best}
    standings = zip(indexes, rounds.standings(ranked, indexes.index(best)), strict=True)
    known = {
        n
        for n, standing in standings
        if n in rivals and n in tolerances and _is_known(standing, tolerances[n])
    }
    return known | {best} if best in tolerances and known == rivals else known


def _is_known(standing: Standing, tolerance: float) -> bool:
    """Return whether a ratio is within the tolerance, or the trial loses by more than that.

    More launches do not reduce rounding, so it is charged half of the tolerance at most.
    """
    low, high = standing.interval
    rounding = math.log(high / low) / 2 - standing.margin
    is_tight = standing.margin + min(rounding, tolerance / 2) <= math.log1p(tolerance)
    return is_tight or high < 1 - tolerance
