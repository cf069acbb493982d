"""Where a job's ranks start. This machine is one site; a Slurm allocation is the other."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from typing import Protocol

from expt.config.schema import Config, Launcher
from expt.errors import LaunchError
from expt.hardware import allocators, gpus
from expt.hardware.machine import Machine, this_machine
from expt.hardware.topology import Topology
from expt.placement.plan import RankPlan


@dataclass(frozen=True)
class Starter:
    """A program that starts all of a launch's keepers, given the keeper's command after it."""

    argv: list[str]
    rank_variables: tuple[str, ...]
    environment: dict[str, str]


class Site(Protocol):
    machines: list[Machine]
    address: str | None
    """Where keepers reach the job; None if they are all on its machine."""

    def allocator(self, name: str) -> str | None: ...

    def parent_starter(self) -> Starter:
        """Starts one process on the first machine."""

    def starter(self, config: Config, plans: Sequence[RankPlan]) -> Starter | None:
        """None if a parent can fork the keepers."""

    def is_ours(self) -> bool:
        """False once a scheduler has begun to take the site away."""

    def seconds_left(self) -> float: ...


class LocalSite:
    address: str | None = None

    def __init__(self, launcher: Launcher) -> None:
        machine = this_machine()
        if launcher.gpus is not None:
            whole = replace(machine.topology, gpus=gpus.detect())
            machine = replace(machine, topology=with_listed_gpus(whole, launcher))
        self.machines = [machine]

    def allocator(self, name: str) -> str | None:
        return allocators.find(name)

    def parent_starter(self) -> Starter:
        return Starter([], (), dict(os.environ))

    def starter(self, config: Config, plans: Sequence[RankPlan]) -> Starter | None:
        if not config.workload.needs_mpi(len(plans)):
            return None
        program = mpiexec(config.launcher)
        if program is None:
            raise LaunchError("mpiexec was not found; install mpich or set launcher.mpiexec")
        # Seeing these, mpiexec would start ranks through srun, outside our own CPUs.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM_", "PMI"))}
        argv = [program, *_unbinding_options(program), "-n", str(len(plans))]
        return Starter(argv, ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK"), inherited)

    def is_ours(self) -> bool:
        return True

    def seconds_left(self) -> float:
        return float("inf")


def with_listed_gpus(topology: Topology, launcher: Launcher) -> Topology:
    if launcher.gpus is None:
        return topology
    return replace(topology, gpus=gpus.listed(topology.gpus, launcher.gpus))


def mpiexec(launcher: Launcher) -> str | None:
    """The one installed beside this Python comes first: it matches the library mpi4py loads."""
    if launcher.mpiexec:
        return shutil.which(launcher.mpiexec)
    return shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or shutil.which("mpiexec")


def spans_nodes_on_the_wheel(config: Config) -> bool:
    """Whether a launch's MPI traffic goes between nodes through the library of the mpich wheel."""
    if config.placement.nodes == 1 or not config.workload.needs_mpi(config.placement.nodes):
        return False
    program = shutil.which(getattr(config.workload, "argv", [sys.executable])[0]) or ""
    is_ours = os.path.dirname(program) == os.path.dirname(sys.executable)
    is_replaced = "MPI4PY_LIBMPI" in os.environ or "MPI4PY_LIBMPI" in config.env
    return is_ours and not is_replaced and any(metadata.distributions(name="mpich"))


@cache
def _unbinding_options(program: str) -> list[str]:
    version = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    if "HYDRA" in version:
        return ["-launcher", "fork", "-hosts", "localhost", "-bind-to", "none"]
    return ["--bind-to", "none", "--oversubscribe"] if "Open" in version else []
