"""What a rule is given, and what it returns."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from expt import cpulist, frameworks
from expt.config.schema import Config
from expt.hardware.machine import Machine
from expt.hardware.topology import grouped
from expt.store.records import LaunchRecord, Observation, RankRecord

LONG_ENOUGH = 0.4
"""The shortest window, in seconds, whose CPU time is trusted. The kernel counts it in ticks."""

SIZED_PLACEMENTS = ("compact", "spread", "gpu")
"""The placements that follow `placement.cpus_per_rank`."""

Observed = tuple[RankRecord, Observation]


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    advice: str
    """Overrides to try, or what to change in words. Empty if nothing would help."""
    evidence: dict[str, float] = field(default_factory=dict)
    subject: str = ""
    """Tells apart findings of one code, such as two settings with no effect."""
    fallbacks: tuple[str, ...] = ()
    """Overrides to offer, in this order, if `advice` turns out to be of no use."""

    @property
    def choices(self) -> tuple[str, ...]:
        return (self.advice, *self.fallbacks)

    @property
    def sentence(self) -> str:
        """The message, and the advice if there is any."""
        return f"{self.message}. Try {self.advice}" if self.advice else f"{self.message}."

    def advising(self, choices: Iterable[str]) -> "Finding":
        """Return it with the first of the choices as its advice, and the rest as fallbacks."""
        advice, *fallbacks = [*choices] or [""]
        return replace(self, advice=advice, fallbacks=tuple(fallbacks))


@dataclass(frozen=True)
class Evidence:
    """One launch, with its trial's config and its machines by host."""

    config: Config
    launch: LaunchRecord
    machines: dict[str, Machine]

    @functools.cached_property
    def workers(self) -> list[Observed]:
        """The ranks that were observed, other than a master."""
        ranks = self.launch.ranks
        return [(r, r.observation) for r in ranks if r.observation and not r.is_master]

    @functools.cached_property
    def timed(self) -> list[Observed]:
        """The workers whose window was long enough to judge their CPU time."""
        return [(rank, seen) for rank, seen in self.workers if seen.seconds >= LONG_ENOUGH]

    def compact(self) -> str:
        """The overrides that give the launch's ranks separate CPUs under `placement=compact`."""
        placement = self.config.placement
        if placement.name == "compact" or not (placement.cpus or placement.ranks == "fill"):
            return "placement=compact"
        ranks = f"placement=compact placement.ranks={len(self.launch.ranks) // placement.nodes}"
        return f"{ranks} placement.cpus=[]" if placement.cpus else ranks

    def resized(self, cpus: int) -> str:
        """The overrides that give each rank so many CPUs."""
        size = f"placement.cpus_per_rank={cpus}"
        is_sized = self.config.placement.name in SIZED_PLACEMENTS
        return size if is_sized else f"{self.compact()} {size}"

    def sizes_pool(self, seen: Observation) -> bool:
        """Return whether `threading.intra_op` sizes this rank's pool, and not its own program."""
        asked = self.config.threading.intra_op
        if not (asked or frameworks.fills_cpus(self.config)):
            return True  # the key overrides the shell's variable and the library's default
        expected = asked or len(cpulist.parse(seen.cpus))
        return not self.config.workload.OWN_CODE or seen.intra_op == expected

    @staticmethod
    def by_mask(ranks: list[Observed]) -> list[tuple[int, list[Observed]]]:
        """Return the groups of ranks that have the same CPUs, each after its number of CPUs."""
        groups = grouped(ranks, lambda pair: (pair[0].host, pair[1].cpus))
        return [(len(cpulist.parse(group[0][1].cpus)), group) for group in groups]


def name_ranks(group: list[Observed]) -> str:
    """Return a group's name, such as `rank 0` or `ranks 0-3`."""
    noun = "rank" if len(group) == 1 else "ranks"
    return f"{noun} {cpulist.render(rank.rank for rank, _ in group)}"


def count_cpus(count: int) -> str:
    """Return a number of CPUs in words, such as `1 CPU` or `4 CPUs`."""
    return "1 CPU" if count == 1 else f"{count} CPUs"
