"""What a scheduler is: something that finds machines for a sweep, and runs jobs on them.

A job calls `execution.job.dispatch.run` with an `Allocation`, which says how ranks are started.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from expt.config.schema import Config, Launcher
from expt.errors import BadKey
from expt.execution.allocation import Allocation
from expt.execution.plans import SweepPlan, Target
from expt.placement.spec import LaunchSpec
from expt.store.folder import SweepStore
from expt.store.records import JobRecord, JobState


@dataclass(frozen=True)
class JobScript:
    """A job as it would be submitted."""

    trials: list[tuple[int, ...]]
    """The trials of the job, or of each element of an array."""
    minutes: int | None
    minutes_from: str
    script: str


@dataclass(frozen=True)
class Needs:
    """What a real job is to be given. All but `nodes` and `minutes` is for each node."""

    nodes: int
    tasks: int
    cpus_per_task: int
    gpus: int
    megabytes: int | None
    minutes: int | None
    directory: str


@dataclass(frozen=True)
class Callbacks:
    announce: Callable[[str], None]
    """Tells the user something, once."""
    while_starting: Callable[[], None]
    """Work that may use the sweep's cores before its first launch."""


class Scheduler(Protocol):
    """Each method raises BadInput where the user must act."""

    is_remote: bool
    """Whether its jobs run on other machines, and outlive the command that submitted them."""

    def validate(self, launcher: Launcher) -> None:
        """Refuse `launcher.*` keys that it cannot honour. It must not need the scheduler itself."""

    def describe(self, launcher: Launcher, nodes: int) -> Target:
        """Return the machines that a job of so many nodes would get."""

    def dry_run(self, plan: SweepPlan, folder: Path) -> list[JobScript]:
        """Return what `submit` would submit for a sweep in `folder`. Nothing is created."""
        return []

    def require_available(self) -> None:
        """Refuse to go on if jobs cannot be submitted from this machine."""
        return

    def submit(
        self, store: SweepStore, plan: SweepPlan, callbacks: Callbacks
    ) -> AbstractContextManager[Iterator[str]]:
        """Start jobs for the plan's trials, and add each to the store.

        The iterator waits for the sweep's jobs: it yields every now and then, with the reason if
        none runs yet, and ends when all have. What the sweep holds on this machine is released,
        and a job that is not remote is ended, on leaving the context.
        """

    def poll(self, store: SweepStore, jobs: Sequence[JobRecord]) -> dict[str, JobState]:
        """Return the states of jobs that have recorded no end, by id. Nothing is written."""

    def cancel(self, store: SweepStore, jobs: Sequence[JobRecord]) -> None:
        """Ask these jobs to stop, without waiting. Some may have ended already."""

    def shell_line(self, spec: LaunchSpec, config: Config) -> str:
        """Return a POSIX shell line that starts the same ranks without expt."""

    def hold(self, spec: LaunchSpec, launcher: Launcher) -> AbstractContextManager[Allocation]:
        """Wait for machines on which this process can start the spec's ranks as a real job.

        It may change this process's environment to the job's. The machines are given back on
        leaving the context.
        """

    def most_nodes(self, launcher: Launcher) -> int:
        """Return how many machines a job could have."""
        return 1

    def gpus_asked(self, launcher: Launcher) -> int | None:
        """Return the GPUs of each node that the launcher's own options ask for, if they do."""
        return None

    def batch_script(self, launcher: Launcher, needs: Needs, command: Sequence[str]) -> str | None:
        """Return a script that asks for what a real job needs, and runs its command."""
        return None

    def tags(self, jobs: Iterable[str]) -> dict[str, str]:
        """Return the MLflow tags of a trial that ran in these jobs."""
        return {}


def refuse_keys(launcher: Launcher, names: Collection[str], advice: str) -> None:
    """Raise BadInput if one of these keys is set away from its default."""
    for name in names:
        if getattr(launcher, name) != getattr(Launcher(), name):
            raise BadKey(f"launcher.{name}", f"does nothing with {launcher.name}. {advice}.")
