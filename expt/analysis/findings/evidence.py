"""What a rule is given, and what it returns."""

import functools
from dataclasses import dataclass, field

from expt import cpulist
from expt.config.schema import Config
from expt.hardware.machine import Machine
from expt.hardware.topology import grouped
from expt.store.records import LaunchRecord, Observation, RankRecord

LONG_ENOUGH = 0.4
"""Seconds. The kernel counts CPU time in ticks, so shorter windows prove little."""

Observed = tuple[RankRecord, Observation]


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    advice: str
    """An override to try."""
    evidence: dict[str, float] = field(default_factory=dict)
    subject: str = ""
    """Tells apart findings of one code, such as two settings with no effect."""


@dataclass(frozen=True)
class Evidence:
    config: Config
    launch: LaunchRecord
    machines: dict[str, Machine]

    @functools.cached_property
    def workers(self) -> list[Observed]:
        ranks = self.launch.ranks
        return [(r, r.observation) for r in ranks if r.observation and not r.is_master]

    @functools.cached_property
    def timed(self) -> list[Observed]:
        return [(rank, seen) for rank, seen in self.workers if seen.seconds >= LONG_ENOUGH]

    @staticmethod
    def by_mask(ranks: list[Observed]) -> list[tuple[int, list[Observed]]]:
        """Ranks with the same CPUs, and how many CPUs those are."""
        groups = grouped(ranks, lambda pair: (pair[0].host, pair[1].cpus))
        return [(len(cpulist.parse(group[0][1].cpus)), group) for group in groups]


def who(group: list[Observed]) -> str:
    return f"rank{'s' * (len(group) > 1)} {cpulist.render(rank.rank for rank, _ in group)}"
