"""What a sweep will do, as worked out before anything is created."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from expt.config.schema import Launcher, Trial
from expt.execution import estimate
from expt.hardware.topology import Topology
from expt.notes import Note
from expt.placement.spec import LaunchSpec


@dataclass(frozen=True)
class Target:
    """The machines that a sweep is planned for."""

    topologies: list[Topology]
    hosts: list[str]
    source: str
    """What described them, in words."""
    is_here: bool = False
    """Whether they have this machine's programs."""
    counts_only: bool = False
    """Whether only sockets and cores are known, and no L3 domains or NUMA nodes."""
    binds_ranks: bool = False
    """As `Allocation.binds_ranks` will be."""
    survey: Callable[[Path, bool, Callable[[str], None]], None] | None = None
    """Set if the topologies are too unsure to run on. It finds out the real ones, after which the
    scheduler describes those. It takes the outputs folder, whether trials use GPUs, and a function
    that tells the user something."""


@dataclass(frozen=True)
class TrialPlan:
    """How one trial will be launched, and how long that should take."""

    trial: Trial
    target: Target
    spec: LaunchSpec
    resolved: dict[str, int]
    one_core_seconds: float | None
    """The estimated length of one launch, if more cores did not speed it up."""
    measured_seconds: float | None = None
    """What a launch of it has taken before."""
    launches_done: int = 0
    launches_due: int | None = None
    """In an extended sweep, how many launches it lacks."""

    @functools.cached_property
    def seconds(self) -> float | None:
        """The estimated length of one launch on the target."""
        if self.measured_seconds:
            return self.measured_seconds
        config = self.trial.config
        cores = estimate.cores_per_step(config, self.spec, self.target.topologies[0])
        return estimate.launch_seconds(config, self.spec.fork_server is not None, cores)

    @property
    def launches_left(self) -> int:
        """The most launches that it may still take."""
        return self.launches_due or max(
            estimate.launches(self.trial.config) - self.launches_done, 1
        )


@dataclass(frozen=True)
class SweepPlan:
    """The trials that are to run, and what the user should know first."""

    trials: list[TrialPlan]
    lanes: int
    """How many launches run at once."""
    notes: list[Note]
    unused: list[Note] = field(default_factory=list)
    """Those of the notes that name a key that does nothing. They are stored with the sweep."""
    budget: float | None = None
    """The seconds that it may spend, if it is a search. Slow launches raise an `auto` one."""

    @property
    def launcher(self) -> Launcher:
        """The launcher's keys. They cannot be swept, so every trial has the same."""
        return self.trials[0].trial.config.launcher

    def seconds(self) -> float | None:
        return self.budget or sweep_seconds(self.trials, self.lanes)


def sweep_seconds(plans: Sequence[TrialPlan], lanes: int = 1) -> float | None:
    """The estimated length of all their launches. None if any is unknown."""
    each = ((seconds := plan.seconds) and seconds * plan.launches_left for plan in plans)
    imports = len({plan.spec.fork_server for plan in plans} - {None}) * estimate.IMPORT_SECONDS
    launching = estimate.total(each)
    return launching and launching / lanes + imports
