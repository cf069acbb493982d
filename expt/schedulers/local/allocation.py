"""The machines of a local job: this one, or those of the allocation that the shell holds."""

import os
import shutil
from dataclasses import replace

from expt.config.schema import Config, Launcher
from expt.execution.allocation import Allocation, Starter
from expt.execution.start import mpi
from expt.hardware import allocators, gpus
from expt.hardware.machine import this_machine
from expt.placement.spec import LaunchSpec


def current(launcher: Launcher, nodes: int) -> Allocation:
    """Return the Slurm allocation that this shell holds, or else this machine.

    salloc's shell is not bound to its allocation, and may not even be on one of its nodes.
    """
    in_allocation = "SLURM_JOB_ID" in os.environ and shutil.which("srun")
    if in_allocation and (nodes > 1 or "SLURMD_NODENAME" not in os.environ):
        from expt.schedulers.slurm.allocation import SlurmAllocation

        return SlurmAllocation(launcher, nodes)
    return LocalAllocation(launcher)


class LocalAllocation(Allocation):
    """This machine, as far as this process may use it."""

    address = None
    ports = ()
    binds_ranks = False

    def __init__(self, launcher: Launcher) -> None:
        machine = this_machine()
        if launcher.gpus is not None:
            listed = gpus.listed(gpus.detect(), launcher.gpus)
            machine = replace(machine, topology=replace(machine.topology, gpus=listed))
        self.machines = [machine]

    def allocator(self, name: str) -> str | None:
        return allocators.find(name)

    def fork_server_starter(self) -> Starter:
        return Starter([], (), dict(os.environ))

    def rank_starter(self, config: Config, spec: LaunchSpec) -> Starter | None:
        return mpi.starter(config.launcher, len(spec.ranks)) if spec.rendezvous == "mpi" else None
