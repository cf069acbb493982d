"""Who may win: the rule for `tune.max_memory`, and its union with the latency limit."""

from collections import Counter
from collections.abc import Iterable, Sequence

from expt.analysis.scheduling import latency
from expt.store.records import LaunchRecord, Sweep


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
    return latency.is_eligible(sweep, records) and meets_memory_limit(sweep, records)
