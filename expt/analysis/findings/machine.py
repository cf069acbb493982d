"""Time that went to the kernel, a quota or other people's work."""

import math
from collections.abc import Iterator

from expt import cpulist
from expt.analysis.findings.evidence import Evidence, Finding, count_cpus, name_ranks
from expt.config.schema import Runtime

FAULTS_A_SECOND = 20_000
"""From this rate on, a rank's time in the kernel is put down to page faults."""


def page_faults(evidence: Evidence) -> Iterator[Finding]:
    for rank, seen in evidence.timed:
        share = seen.system_seconds / max(seen.user_seconds + seen.system_seconds, 1e-9)
        rate = (seen.minor_faults + seen.major_faults) / seen.seconds
        if share >= 0.2 and rate >= FAULTS_A_SECOND:
            yield Finding(
                "page_faults",
                f"{share:.0%} of rank {rank.rank}'s CPU time went to the kernel, "
                f"at {rate:,.0f} page faults a second",
                "",
                {"system_share": share, "faults_per_s": rate},
            ).advising(_fewer_faults(evidence.config.runtime))


def _fewer_faults(runtime: Runtime) -> list[str]:
    """Return the overrides to try. tcmalloc is the only allocator: it keeps freed pages longest."""
    if runtime.hugepages:
        return ["runtime.allocator=tcmalloc runtime.hugepages=false"]
    huge_pages = ["runtime.hugepages=true"] if runtime.allocator == "system" else []
    return ["runtime.allocator=tcmalloc", *huge_pages]


def throttled(evidence: Evidence) -> Iterator[Finding]:
    for _, seen in evidence.timed:
        if seen.quota_cores and (seen.throttled_seconds or 0) >= 0.02 * seen.seconds:
            held = seen.throttled_seconds or 0
            each = max(math.floor(seen.quota_cores / len(evidence.workers)), 1)
            yield Finding(
                "throttled",
                f"a cgroup quota of {seen.quota_cores:g} cores held threads back for {held:.2f} s "
                f"in a window of {seen.seconds:.2f} s",
                evidence.resized(each),
                {"quota_cores": seen.quota_cores, "throttled_seconds": held},
            )


def busy_machine(evidence: Evidence) -> Iterator[Finding]:
    everyone = [(rank, rank.observation) for rank in evidence.launch.ranks if rank.observation]
    masks = [
        (
            group[0][0].host,
            set(cpulist.parse(group[0][1].cpus)),
            sum(s.cores_used for _, s in group),
        )
        for _, group in evidence.by_mask(everyone)
    ]
    for cpus, group in evidence.by_mask([] if evidence.launch.shares_cores else evidence.timed):
        rank, seen = group[0]
        mine = set(cpulist.parse(seen.cpus))
        ours = sum(used for host, theirs, used in masks if host == rank.host and mine & theirs)
        others, stolen = max((seen.busy_cores or 0) - ours, 0), seen.stolen_cores or 0
        causes, advice = [], ""
        if others >= 0.15 * cpus:
            causes.append(f"other processes took {others:.2f}; stop them if you can")
        if stolen >= 0.08 * cpus:
            causes.append(f"the hypervisor took {stolen:.2f}, which nothing on this machine stops")
            advice = f"measure.repeats={2 * evidence.config.measure.repeats}"
        if cpus and causes:
            yield Finding(
                "busy_machine",
                f"of the {count_cpus(cpus)} of {name_ranks(group)}, {'; '.join(causes)}",
                advice,
                {"other_cores": others, "stolen_cores": stolen},
            )


RULES = (page_faults, throttled, busy_machine)
