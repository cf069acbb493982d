"""A launch's metrics from its GPUs' sensors and its CPUs' counters of traffic and energy."""

from collections.abc import Callable, Sequence
from statistics import fmean

from expt.hardware.topology import grouped
from expt.store.records import LaunchRecord, RankRecord
from expt.workloads.base import BaseWorkload

_Readings = Sequence[float | None]


def metrics(launch: LaunchRecord, workload: BaseWorkload) -> dict[str, float]:
    """Return the metrics that every GPU, or every machine, gave. Partial sums are left out."""
    found = _of_gpus(launch.ranks) | _of_cpus(launch.ranks)
    # A figure that a command prints may be of any part of the time in which power was measured.
    is_of_same_time = workload.TIMES_STEPS or workload.whole_run() is not None
    if is_of_same_time and launch.throughput and (launch.unit or "").endswith("/s"):
        in_window = launch.metrics.get("step_throughput", launch.throughput)
        for device in ("gpu", "cpu"):
            if watts := found.get(f"{device}_watts"):
                found[f"{device}_joules_per_item"] = watts / in_window
    return found


def _of_gpus(ranks: Sequence[RankRecord]) -> dict[str, float]:
    """Return the GPUs' metrics. Each counts once, however many ranks have it."""
    planned = {(rank.host, gpu.id) for rank in ranks for gpu in rank.gpus}
    seen = {(r.host, use.id): use for r in ranks if r.observation for use in r.observation.gpus}
    uses = list(seen.values()) if seen.keys() == planned else []
    return (
        _combined("gpu_utilization", fmean, [use.utilization for use in uses])
        | _combined("gpu_memory_mb", lambda x: max(x) / 1e6, [u.peak_memory_bytes for u in uses])
        | _combined("gpu_watts", sum, [use.watts for use in uses])
    )


def _of_cpus(ranks: Sequence[RankRecord]) -> dict[str, float]:
    firsts = [group[0].observation for group in grouped(ranks, lambda rank: rank.host)]
    found: dict[str, float] = {}
    for name in ("read_gb_per_s", "write_gb_per_s", "cpu_watts", "dram_watts"):
        found |= _combined(name, sum, [getattr(seen, name, None) for seen in firsts])
    return found


def _combined(
    name: str, combine: Callable[[list[float]], float], readings: _Readings
) -> dict[str, float]:
    known = [value for value in readings if value is not None]
    return {name: combine(known)} if known and len(known) == len(readings) else {}
