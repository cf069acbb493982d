"""The ratio of any two trials' throughputs, with its interval."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from expt.analysis.inference import rounds
from expt.analysis.inference.rounds import Sample
from expt.analysis.inference.statistics import ALPHA, Interval
from expt.analysis.scheduling import schedule
from expt.store.records import LaunchRecord, Status


@dataclass(frozen=True)
class Ratio:
    """One trial's throughput over another's."""

    value: float
    interval: Interval | None = None
    """None if either side has one launch, a failed one, or only those of a tuning search."""
    differs: bool = False
    """Whether neither noise nor rounding explains its distance from 1."""
    within_rounding: bool = False
    """Whether it would differ if the printed figures were exact."""


def paired_ratio(
    launches: Sequence[LaunchRecord],
    baseline: Sequence[LaunchRecord],
    alpha: float = ALPHA,
    *,
    is_sequential: bool = False,
    anchors: tuple[Sample | None, Sample | None] = (None, None),
) -> Ratio | None:
    """Return the ratio of one trial's launches to another's; None if either has no throughput.

    Launches with the same repeat number are compared with each other. The interval is for this
    pair alone: divide `alpha` by the number of pairs among which it was picked. `is_sequential`
    says that either trial ran under `measure.tolerance`. `TrialResult.ratio_to` sets the rest.
    """
    first, second = (
        Sample.from_records(schedule.counted(x), is_sequential=is_sequential)
        for x in (launches, baseline)
    )
    first, second = replace(first, anchor=anchors[0]), replace(second, anchor=anchors[1])
    if not (first.launches and second.launches):
        return None
    value = rounds.ratio(first, second)
    if not (_supports_verdict(launches) and _supports_verdict(baseline)):
        return Ratio(value)
    change = rounds.difference(first, second)
    return Ratio(
        value, change.ratio(alpha)[1], change.is_nonzero(alpha), change.is_hidden_by_rounding(alpha)
    )


def _supports_verdict(launches: Sequence[LaunchRecord]) -> bool:
    """Return whether there are two launches, and no reason to think that they are lucky ones."""
    fair = [launch for launch in schedule.counted(launches) if launch.key.phase != "search"]
    return len(schedule.throughputs(fair)) > 1 and all(x.status != Status.FAILED for x in launches)
