"""A Slurm allocation, in which ranks are started as srun steps."""

import contextlib
import math
import os
import re
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from expt.config import deferred
from expt.config.schema import Config, Launcher
from expt.errors import LaunchError
from expt.execution import network
from expt.execution.allocation import Allocation, SchedulerDown, Starter
from expt.execution.messages import Probed
from expt.hardware import gpus
from expt.placement.spec import LaunchSpec
from expt.schedulers.slurm import commands, probe, queue
from expt.schedulers.slurm import options as slurm_options
from expt.schedulers.slurm.commands import SlurmError, ask, ask_patiently

# srun reads these as options, and they describe the job, not the step.
_JOB_SHAPE = re.compile(
    r"SLURM_(NTASKS\w*|NPROCS|NNODES|CPUS_PER_TASK|TRES_PER_TASK|CPU_BIND\w*|MEM_BIND\w*|HINT"
    r"|GPUS|GPUS_PER_TASK|GPUS_PER_SOCKET|GPU_BIND|TRES_BIND"
    r"|THREADS_PER_CORE|DISTRIBUTION|EXPORT_ENV|EXACT|EXCLUSIVE|LABELIO|MPI_TYPE|KILL_BAD_EXIT)$|SRUN_"
)
_WHOLE_NODE = ("--mpi=none", "--cpu-bind=none")
_TEST_STEP_SECONDS = 60


class SlurmAllocation(Allocation):
    """The first `nodes` nodes of the job that this process belongs to. Raises LaunchError."""

    binds_ranks = True

    def __init__(self, launcher: Launcher, nodes: int) -> None:
        self._launcher, self._job = launcher, os.environ["SLURM_JOB_ID"]
        try:
            left = self._queued("%L", ask_patiently)
            self._deadline = time.monotonic() + (commands.seconds_in(left) or math.inf)
            job = self._description()
            settings = commands.configuration(None, ask_patiently)
            self.address = _address_towards(job, settings)
        except (SlurmError, OSError) as error:
            raise LaunchError(f"Slurm job {self._job} cannot be used: {error}") from None
        self.ports = slurm_options.ports(launcher) or _site_ports(settings)
        self._gpu_options = slurm_options.step_gpus(job, launcher)
        self._probes = self._probe(nodes)
        self.machines = [
            replace(one.machine, topology=gpus.restricted(one.machine.topology, launcher.gpus))
            for one in self._probes
        ]

    def allocator(self, name: str) -> str | None:
        return self._probes[0].allocators.get(name)

    def fork_server_starter(self) -> Starter:
        return self._srun(1, 1, f"--nodelist={self.machines[0].host}", "--unbuffered", *_WHOLE_NODE)

    def rank_starter(self, config: Config, spec: LaunchSpec) -> Starter:
        cpus = len(self.machines[0].topology.cpus)
        cpus = min(cpus, int(os.environ.get("SLURM_CPUS_ON_NODE", cpus)))  # it may count cores
        nodes, options = len(spec.hosts), slurm_options.for_step(spec, self._launcher, cpus)
        hosts = f"--nodelist={','.join(spec.hosts)}"
        srun = self._srun(nodes, len(spec.ranks) // nodes, hosts, *options)
        variables = slurm_options.mpi_variables(spec) | srun.environment
        if len(spec.ranks) > 1 and variables.get("SLURM_JOB_NAME") in ("bash", "interactive"):
            variables["SLURM_JOB_NAME"] = "expt"  # under those, Lightning starts ranks of its own
        return replace(srun, environment=variables)

    def is_held(self) -> bool:
        try:
            return not queue.has_lost_its_nodes(self._queued("%T", ask))
        except SlurmError:
            return True

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def wait_for_scheduler(self, cause: str, stop: threading.Event) -> bool:
        deadline = time.monotonic() + min(commands.OUTAGE_SECONDS, self.seconds_left())
        was_at_fault = commands.is_no_answer(cause)
        while (problem := self._try_a_step()) and self.is_held():
            was_at_fault = True
            if time.monotonic() > deadline:
                raise SchedulerDown(f"Slurm could not start steps in job {self._job}: {problem}")
            if stop.wait(commands.RETRY_SECONDS):
                break
        return was_at_fault

    def _try_a_step(self) -> str | None:
        """Run `true` as a step on every node. Return why that failed, if it did."""
        hosts = f"--nodelist={','.join(machine.host for machine in self.machines)}"
        srun = self._srun(len(self.machines), 1, hosts, *_WHOLE_NODE)
        try:
            done = subprocess.run(
                [*srun.argv, "true"],
                env=srun.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_TEST_STEP_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"srun gave no answer in {_TEST_STEP_SECONDS} s"
        if done.returncode:
            return " ".join(done.stderr.split())[-400:] or f"srun's status was {done.returncode}"
        return None

    def _srun(self, nodes: int, each: int, *options: str) -> Starter:
        shape = [f"--nodes={nodes}", f"--ntasks={nodes * each}", f"--ntasks-per-node={each}"]
        # A supervisor reports its rank's death and signal, which --kill-on-bad-exit would hide.
        argv = ["srun", "--overlap", "--export=ALL", "--kill-on-bad-exit=0", *shape]
        extra = deferred.filled(self._launcher.srun, {}, os.environ)
        inherited = {k: v for k, v in os.environ.items() if not _JOB_SHAPE.match(k)}
        return Starter([*argv, *self._gpu_options, *extra, *options], ("SLURM_PROCID",), inherited)

    def _probe(self, nodes: int) -> list[Probed]:
        """Run one task on each node, which Slurm gives all that the job holds there."""
        srun = self._srun(nodes, 1, *_WHOLE_NODE)
        deadline = time.monotonic() + commands.OUTAGE_SECONDS
        while True:
            try:
                return probe.collect(srun, self.address, self.ports, nodes)
            except (OSError, probe.ProbeFailed) as error:
                if not commands.is_no_answer(str(error)) or time.monotonic() > deadline:
                    problem = f"srun could not start expt on {nodes} nodes: {error}"
                    raise LaunchError(problem) from None
            time.sleep(commands.RETRY_SECONDS)

    def _description(self) -> str:
        """Return what scontrol says of this job. An array's own id lists all of its elements."""
        listing = ask_patiently("scontrol", "--details", "show", "job", self._job)
        records = re.split(r"^(?=JobId=)", listing, flags=re.MULTILINE)
        return next((text for text in records if text.startswith(f"JobId={self._job} ")), listing)

    def _queued(self, column: str, run: Callable[..., str]) -> str:
        """Return one of squeue's columns for this job, or nothing if it is not listed."""
        options = ["--noheader", "--states=all", f"--jobs={self._job}", f"--format=%A|{column}"]
        return dict(commands.rows(run("squeue", *options), 2)).get(self._job, "")


def _address_towards(job: str, settings: dict[str, str]) -> str:
    """Return the address at which the nodes of a job, as scontrol describes it, can reach us."""
    nodes = re.search(r"\sNodeList=([^\s(]+)", job)
    if not nodes:
        raise SlurmError("it holds no nodes")
    hosts = ask_patiently(
        "sinfo", "--all", "--noheader", "--Node", f"--nodes={nodes[1]}", "--format=%N|%o"
    )
    families = [socket.AF_INET, socket.AF_INET6]
    if "disableipv4" in settings.get("CommunicationParameters", "").lower():
        families = [socket.AF_INET6]
    return network.address_towards((address for _, address in commands.rows(hosts, 2)), families)


def _site_ports(settings: dict[str, str]) -> range:
    """Return SrunPortRange. A firewall lets it through, because nodes call srun back on it."""
    with contextlib.suppress(ValueError):  # `0-0` means any port
        return network.parse_ports(settings.get("SrunPortRange", ""))
    return range(0)
