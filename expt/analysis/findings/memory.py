"""Ranks that ran out of memory while they were bound to only a part of it."""

from expt import cpulist
from expt.analysis.findings.evidence import Evidence, Finding
from expt.errors import FailureKind
from expt.placement.plan import binds_strictly


def memory_confined(evidence: Evidence) -> Finding | None:
    """Find a rank that was killed as its own NUMA nodes were full, whatever the others had free."""
    config, failure = evidence.config, evidence.launch.failure
    if failure is None or failure.kind != FailureKind.OUT_OF_MEMORY or failure.rank is None:
        return None
    rank = evidence.launch.ranks[failure.rank]
    machine = evidence.machines.get(rank.host)
    if machine is None or rank.memory_binding_error:
        return None
    policy = (rank.observation and rank.observation.memory_policy) or ""
    if not (binds_strictly(config) or policy.startswith("bind")):
        return None
    topology, bound = machine.topology, cpulist.parse(rank.memory_nodes)
    sizes = {node.id: node.memory_bytes or 0 for node in topology.nodes}
    allowed = sum(sizes.get(node, 0) for node in bound)
    total = sum(sizes[node] for node in topology.memory_nodes)
    if not 0 < allowed < total:
        return None
    message = (
        f"rank {rank.rank} ran out of memory while bound to NUMA node {rank.memory_nodes}, "
        f"with {allowed / 1e9:,.1f} of the machine's {total / 1e9:,.1f} GB"
    )
    if rank.gpus:
        message += "; that matters unless it was its GPU's memory that ran out"
    confining = [
        key for key in ("numa_node", "socket") if getattr(config.placement, key) is not None
    ]
    advice = ["placement.memory=none", *(f"placement.{key}=null" for key in confining)]
    return Finding(
        "memory_confined", message, " ".join(advice), {"bound_bytes": allowed, "total_bytes": total}
    )
