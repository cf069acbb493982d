"""Which trials may win: those whose figures compare, within the limits on latency and memory."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from expt.config.schema import Config
from expt.store.records import LaunchRecord, Sweep


def kind_of_figure(config: Config, unit: str | None) -> tuple[object, ...]:
    """Return what trials must share to be ranked together: for steps a second, a step's work."""
    step = config.workload.step_identity() if unit == "steps/s" else None
    work = () if step is None else (step, config.placement.ranks, config.placement.nodes)
    return config.workload.name, unit, *work


def p99_ms(records: Iterable[LaunchRecord]) -> float | None:
    """Return the mean p99 step time of the successful launches, or None if any of them lacks it."""
    found = [record.metrics.get("step_ms_p99") for record in records if record.throughput]
    known = [value for value in found if value is not None]
    return fmean(known) if known and len(known) == len(found) else None


def meets_latency_limit(sweep: Sweep, records: Iterable[LaunchRecord]) -> bool:
    """Return whether the launches are within the limit. A p99 that was not measured is not."""
    limit = sweep.settings.tune.max_latency_ms
    if limit is None:
        return True
    p99 = p99_ms(records)
    return p99 is not None and p99 <= limit


def peak_bytes(records: Iterable[LaunchRecord]) -> int | None:
    """Return the most that one node's ranks held in any successful launch; None if unmeasured."""
    peaks: list[int] = []
    for record in (record for record in records if record.throughput):
        by_host = Counter[str]()
        for rank in record.ranks:
            if not (rank.observation and rank.observation.peak_memory_bytes):
                return None
            by_host[rank.host] += rank.observation.peak_memory_bytes
        peaks += by_host.values()
    return max(peaks, default=None)


def meets_memory_limit(sweep: Sweep, records: Iterable[LaunchRecord]) -> bool:
    """Return whether the launches are within the limit. Memory that was not measured is not."""
    if (limit := sweep.settings.tune.max_memory_bytes) is None:
        return True
    peak = peak_bytes(records)
    return peak is not None and peak <= limit


def is_eligible(sweep: Sweep, records: Sequence[LaunchRecord]) -> bool:
    """Return whether a trial with these launches may win: it ran, within both limits."""
    has_run = any(record.throughput for record in records)
    return has_run and meets_latency_limit(sweep, records) and meets_memory_limit(sweep, records)
