"""What was measured and in force in each trial: the report's second table."""

from collections.abc import Sequence

from expt.analysis.summary.trial import TrialResult
from expt.hardware.topology import grouped
from expt.report.words import MISSING, clock_time, number
from expt.store.records import RankRecord

_MOST_MASKS = 4
_LABELS = {
    "gflops": "GFLOP/s",
    "step_throughput": "steps alone",
    "tokens_per_s": "tokens/s",
    "step_ms_mean": "step ms, mean",
    "step_ms_median": "step ms, median",
    "step_ms_p95": "step ms, p95",
    "step_ms_p99": "step ms, p99",
    "compute_ms": "computing, ms",
    "communication_ms": "communicating, ms",
    "read_gb_per_s": "read GB/s",
    "write_gb_per_s": "write GB/s",
    "modelled_gb_per_s": "GB/s, modelled",
    "warmup_seconds": "warm-up, s",
    "window_seconds": "window, s",
    "cores_used": "cores used",
    "peak_memory_mb": "peak MB",
    "gpu_utilization": "GPU busy, %",
    "gpu_memory_mb": "GPU MB",
    "gpu_watts": "GPU W",
    "gpu_joules_per_item": "GPU J an item",
    "cpu_watts": "CPU W",
    "dram_watts": "memory W",
    "cpu_joules_per_item": "CPU J an item",
    "output_drift": "outputs' drift",
}
_PERCENTILES = ("step_ms_median", "step_ms_p95", "step_ms_p99")
_HIDDEN = ("page_faults_per_s", "step_ms")
_LAYOUT = ("ranks", "world_size", "cpus_per_rank", "intra_op", "inter_op")


def cpus_by_rank(ranks: Sequence[RankRecord]) -> str:
    """Return the observed CPUs, such as `r0: 0-3; r1: 4-7`, with the hosts if there are several.

    Of many ranks it has the first few and the last.
    """
    has_hosts = len(grouped(ranks, lambda rank: rank.host)) > 1
    texts = [
        f"r{rank.rank}{f' on {rank.host}' if has_hosts else ''}: "
        f"{rank.observation.cpus if rank.observation and rank.observation.cpus else '?'}"
        for rank in ranks
    ]
    if len(texts) > _MOST_MASKS:
        texts = [*texts[: _MOST_MASKS - 2], "…", texts[-1]]
    return "; ".join(texts)


def facts(result: TrialResult) -> dict[str, str]:
    """Return a trial's row of the second table, by column title."""
    assert result.example and result.throughput
    ranks, config = result.example.ranks, result.trial.config
    workers = [rank for rank in ranks if not rank.is_master]
    found = {
        "affinity": result.verdict or MISSING,
        "CPUs observed": cpus_by_rank(ranks),
        **{name: number(value) for name, value in result.resolved.items() if name not in _LAYOUT},
    }
    if result.job and result.job.seconds:
        found["time to finish"] = clock_time(result.job.seconds)
    if result.samples_per_step:
        found["samples a step"] = f"{number(result.samples_per_step)}, from {result.samples_from}"
    if config.workload.adds_up_ranks(len(ranks)):
        found["per rank"] = number(result.throughput / len(workers))
    percentiles = _PERCENTILES if "step_ms_mean" in result.metrics else ()
    known = [name for name in _LABELS if name in (*result.metrics, *percentiles)]
    for name in (*known, *(n for n in result.metrics if n not in (*_LABELS, *_HIDDEN))):
        if name.startswith("left_out_") and not result.metrics[name]:
            continue
        label = _LABELS.get(name) or config.workload.metric_label(name)
        found[label] = number(result.metrics.get(name))
    if not result.observed_intra_op:
        asked = {"intra-op": config.threading.intra_op, "OpenMP": config.threading.omp}
        found |= {f"{pool} threads asked for": str(size) for pool, size in asked.items() if size}
    if seen := workers[0].observation:
        if seen.inter_op:
            found["intra/inter pools"] = f"{seen.intra_op or '?'}/{seen.inter_op}"
        found["working threads"] = str(seen.working_threads)
        if seen.onednn is not None:
            found["oneDNN"] = "on" if seen.onednn else "off"
        found["allocator"] = seen.allocator or MISSING
        if config.runtime.hugepages and seen.huge_page_bytes is not None:
            found["huge pages, MB"] = number(seen.huge_page_bytes / 1e6)
        if seen.quota_cores:
            found["quota, cores"] = number(seen.quota_cores)
    return found
