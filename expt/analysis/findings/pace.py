"""Speed that differs between ranks, or within the window."""

import statistics
from collections.abc import Iterator

from expt.analysis.findings.evidence import Evidence, Finding


def straggler(evidence: Evidence) -> Iterator[Finding]:
    # Ranks in lockstep all keep the slowest one's pace: only their computing time tells them apart.
    times = {
        rank.rank: rank.metrics.get("task_ms")
        or rank.metrics.get("compute_ms")
        or 1 / rank.metrics.get("step_throughput", rank.throughput)
        for rank, _ in evidence.timed
        if rank.throughput
    }
    if len(times) < 2:
        return
    slowest = max(times, key=times.__getitem__)
    ratio = times.pop(slowest) / statistics.median(times.values())
    if ratio >= 1.3:
        # Only ranks that are packed together can be moved apart.
        spread = "placement=spread" if evidence.config.placement.name == "compact" else ""
        yield Finding(
            "straggler",
            f"rank {slowest} took {ratio:.2f} times as long as the others for its work",
            evidence.config.workload.straggler_advice() or spread,
            {"rank": slowest, "slowdown": ratio},
            str(slowest),
        )


def unsteady(evidence: Evidence) -> Iterator[Finding]:
    for rank, seen in evidence.timed:
        half = len(rank.step_ms) // 2
        if half < 5:
            continue
        early, late = (statistics.median(x) for x in (rank.step_ms[:half], rank.step_ms[half:]))
        if max(early, late) >= 1.2 * min(early, late) > 0:
            longer = "warmup" if late < early else "seconds"
            before = evidence.config.measure.warmup if late < early else 0
            yield Finding(
                "unsteady",
                f"rank {rank.rank}'s step took {early:.3g} ms in the first half of the window "
                f"and {late:.3g} ms in the second",
                f"measure.{longer}={max(round(before + 2 * seen.seconds), 2)}",
                {"early_ms": early, "late_ms": late},
                longer,
            )


RULES = (straggler, unsteady)
