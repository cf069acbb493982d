"""The machines that a job holds, and how processes are started on them."""

import math
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from expt.config.schema import Config
from expt.hardware.machine import Machine
from expt.placement.spec import LaunchSpec


class SchedulerDown(Exception):
    """The scheduler starts no more processes, so the job must end. No trial is to blame."""


@dataclass(frozen=True)
class Starter:
    """A program, such as mpiexec or srun, that runs the command after it once for each rank."""

    argv: list[str]
    rank_variables: tuple[str, ...]
    """The variables, any of which tells a process its rank."""
    environment: dict[str, str]

    def command(self, module: str, *arguments: str) -> list[str]:
        """Return the command that runs one of expt's modules under this starter."""
        return [*self.argv, sys.executable, "-P", "-m", module, *arguments]


class Allocation(Protocol):
    """What a job needs to know of its machines, whichever scheduler granted them."""

    machines: list[Machine]
    address: str | None
    """Where supervisors reach the job; None if they are all on its own machine."""
    ports: Sequence[int]
    """The ports that the job may listen on at `address`; any, if there are none."""
    binds_ranks: bool
    """Whether its starter chooses the CPUs of a rank that expt does not bind."""

    def allocator(self, name: str) -> str | None:
        """The path of an allocator's library on the machines, or None if it is not installed."""

    def fork_server_starter(self) -> Starter:
        """Return what starts one process on the first machine, with all of its CPUs."""

    def rank_starter(self, config: Config, spec: LaunchSpec) -> Starter | None:
        """Return what starts a process for each rank, or None if a fork server can."""

    def is_held(self) -> bool:
        """Return False once a scheduler has begun to take the machines away."""
        return True

    def wait_for_scheduler(self, cause: str, stop: threading.Event) -> bool:
        """After ranks failed to start for `cause`, wait until the scheduler can start processes.

        Return whether it was in trouble. Raises SchedulerDown if it does not recover.
        """
        return False

    def seconds_left(self) -> float:
        """Return the time until the job's limit; infinite if it has none."""
        return math.inf
