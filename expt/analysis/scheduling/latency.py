"""The rule for `tune.max_latency_ms`, which rankings and the tuning search share."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from expt.store.records import LaunchRecord, Sweep


def p99_ms(records: Iterable[LaunchRecord]) -> float | None:
    """Return the mean p99 step time of the successful launches, or None if any of them lacks it."""
    found = [record.metrics.get("step_ms_p99") for record in records if record.throughput]
    known = [value for value in found if value is not None]
    return fmean(known) if known and len(known) == len(found) else None


def meets_limit(sweep: Sweep, records: Iterable[LaunchRecord]) -> bool:
    """Return whether the launches are within the limit. A p99 that was not measured is not."""
    limit = sweep.settings.tune.max_latency_ms
    if limit is None:
        return True
    p99 = p99_ms(records)
    return p99 is not None and p99 <= limit


def is_eligible(sweep: Sweep, records: Sequence[LaunchRecord]) -> bool:
    """Return whether a trial with these launches may win: it ran, within the latency limit."""
    return any(record.throughput for record in records) and meets_limit(sweep, records)
