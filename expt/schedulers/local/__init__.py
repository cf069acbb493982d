"""Running a sweep on this machine, or in the allocation that this shell holds."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Generator, Iterator, Sequence

from expt.config.schema import Config, Launcher
from expt.errors import BadInput, BadKey, LaunchError
from expt.execution.allocation import Allocation
from expt.execution.plans import SweepPlan, Target
from expt.execution.rank import binding
from expt.execution.start import mpi
from expt.placement.spec import LaunchSpec
from expt.schedulers import shell
from expt.schedulers.base import Callbacks, Scheduler, refuse_keys
from expt.schedulers.local import allocation, leases
from expt.schedulers.local.job import INTERRUPTED, LocalJob
from expt.store import locks
from expt.store.folder import SweepStore
from expt.store.records import JobRecord, JobState, Status

# Inside an allocation its ranks are started with srun, so it takes `mpi` and `srun` too.
_OWN_KEYS = ("name", "parallel", "gpus", "mpiexec", "mpi", "srun")
_POLL_SECONDS = 0.2


class LocalScheduler(Scheduler):
    is_remote = False

    def validate(self, launcher: Launcher) -> None:
        others = [key.name for key in dataclasses.fields(Launcher) if key.name not in _OWN_KEYS]
        refuse_keys(launcher, others, "Add launcher=slurm")

    def describe(self, launcher: Launcher, nodes: int) -> Target:
        try:
            held = allocation.current(launcher, nodes)
        except LaunchError as error:
            raise BadInput(f"This shell's Slurm allocation cannot be used: {error}") from None
        if nodes > len(held.machines):
            raise BadKey("placement.nodes", "several machines need launcher=slurm. Add it.")
        return Target(
            [machine.topology for machine in held.machines],
            [machine.host for machine in held.machines],
            "this machine",
            is_here=True,
            binds_ranks=held.binds_ranks,
        )

    def most_nodes(self, launcher: Launcher) -> int:
        return int(os.environ.get("SLURM_JOB_NUM_NODES", 1))

    @contextlib.contextmanager
    def submit(
        self, store: SweepStore, plan: SweepPlan, callbacks: Callbacks
    ) -> Iterator[Iterator[str]]:
        leases.require_file()  # before a job is on record
        (cpus, wanted), job = leases.needed(plan), LocalJob(store)

        def on_wait(busy: list[leases.Lease]) -> None:
            if job.is_cancelled():
                raise KeyboardInterrupt
            callbacks.announce(
                f"Another expt is measuring on {leases.listed(busy)}; waiting for it."
            )

        def while_starting() -> None:
            """Do the caller's work on the cores that a fork server's import leaves idle."""
            if any(trial.spec.fork_server for trial in plan.trials):
                with binding.confined(cpus):
                    callbacks.while_starting()

        def wait() -> Generator[str, None, None]:
            with job.running(cpus, while_starting):
                while not job.is_done():
                    time.sleep(_POLL_SECONDS)
                    yield ""
            stack.enter_context(binding.confined(cpus))  # the others may be another sweep's

        # Held to the end: drawing and importing MLflow would disturb the next sweep's first launch.
        with leases.held(wanted, on_wait), contextlib.ExitStack() as stack:
            yield stack.enter_context(contextlib.closing(wait()))

    def poll(self, store: SweepStore, jobs: Sequence[JobRecord]) -> dict[str, JobState]:
        """Only the latest job can run, and only while the command that started it lives."""
        running = store.jobs()[-1] if locks.is_held(store.lock) else None
        return {job.id: JobState(Status.RUNNING) if job == running else INTERRUPTED for job in jobs}

    def cancel(self, store: SweepStore, jobs: Sequence[JobRecord]) -> None:
        try:
            for job in jobs:
                store.cancel_request(job.id).touch()
        except OSError as error:
            raise BadInput(f"The sweep could not be cancelled: {error}") from None

    def shell_line(self, spec: LaunchSpec, config: Config) -> str:
        program = mpi.find_mpiexec(config.launcher) if spec.rendezvous == "mpi" else None
        mpiexec = [program, *mpi.unbinding_options(program)] if program else ["mpiexec"]
        return shell.with_launch_folder(spec, lambda spec: shell.on_this_machine(spec, mpiexec))

    @contextlib.contextmanager
    def hold(self, spec: LaunchSpec, launcher: Launcher) -> Iterator[Allocation]:
        nodes = len(spec.hosts)
        held = allocation.current(launcher, nodes)
        if len(held.machines) < nodes:
            raise BadInput(f"This trial ran on {nodes} nodes. Run this inside `salloc -N {nodes}`.")
        yield held


SCHEDULER = LocalScheduler()
