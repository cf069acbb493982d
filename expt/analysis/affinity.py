"""Holding what was observed against what was planned."""

from collections.abc import Iterable

from expt import cpulist
from expt.store.records import RankRecord

VERDICTS = ("escaped", "remote_memory", "narrowed", "unobserved", "inherited", "match")
"""Worst first."""

REMOTE_SHARE = 0.1
_NEGLIGIBLE_BYTES = 8 << 20


def share_outside(rank: RankRecord, nodes: Iterable[int]) -> float:
    """Of the memory that the rank allocated."""
    sizes = rank.observation.bytes_by_node if rank.observation else {}
    outside = sum(sizes[node] for node in sizes.keys() - set(nodes))
    return outside / sum(sizes.values()) if outside > _NEGLIGIBLE_BYTES else 0.0


def verdict(rank: RankRecord) -> str:
    if not rank.observation or not rank.observation.cpus:
        return "unobserved"
    planned, observed = set(cpulist.parse(rank.cpus)), set(cpulist.parse(rank.observation.cpus))
    if observed - planned:
        return "escaped"
    if rank.memory_nodes and share_outside(rank, cpulist.parse(rank.memory_nodes)) > REMOTE_SHARE:
        return "remote_memory"
    if observed != planned:
        return "narrowed"
    return "match" if rank.bound else "inherited"


def worst(ranks: Iterable[RankRecord]) -> str:
    return min(map(verdict, ranks), key=VERDICTS.index, default="unobserved")
