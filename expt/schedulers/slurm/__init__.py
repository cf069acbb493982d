"""Running a sweep on a Slurm cluster."""

import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from expt.config.schema import Config, Launcher
from expt.errors import BadInput, BadKey
from expt.execution.allocation import Allocation
from expt.execution.plans import SweepPlan, Target
from expt.placement.spec import LaunchSpec
from expt.schedulers import shell
from expt.schedulers.base import Callbacks, JobScript, Needs, Scheduler, refuse_keys
from expt.schedulers.slurm import cluster, earlier, limits, line, options, queue, requests
from expt.schedulers.slurm.commands import SlurmError, gpus_in
from expt.schedulers.slurm.watching import SlurmWatcher, pause
from expt.store.folder import SweepStore
from expt.store.records import JobRecord, JobState, Status


class SlurmScheduler(Scheduler):
    is_remote = True

    def validate(self, launcher: Launcher) -> None:
        refuse_keys(launcher, ("parallel", "gpus", "mpiexec"), "Leave it out")
        given = {f"sbatch.{name}": value for name, value in launcher.sbatch.items()}
        given |= {name: getattr(launcher, name) or "" for name in (*options.PASSED_ON, "mem")}
        for name, value in given.items():
            if not re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII) or not value.isprintable():
                raise BadKey(
                    f"launcher.{name}", "an sbatch option is one name and one line of text."
                )
        options.ports(launcher)

    def describe(self, launcher: Launcher, nodes: int) -> Target:
        candidates = cluster.candidates(launcher)
        node, hosts = cluster.smallest(candidates), [f"node{n}" for n in range(nodes)]
        gpus = cluster.most_gpus(candidates)
        guess = replace(node.declared, gpus=gpus).topology()
        if learnt := cluster.learnt(launcher, node):
            if len(learnt.gpus) != gpus:  # that job had not asked for all of them
                learnt = replace(learnt, gpus=guess.gpus)
            source = f"a node of partition {node.partition}, as an earlier job found it"
            return Target([learnt] * nodes, hosts, source, binds_ranks=True)
        source, survey = f"sinfo, partition {node.partition}", None
        if node.declared.is_unreliable:
            source += " (a guess, until a job has seen a node)"
            survey = functools.partial(_survey, launcher) if launcher.exclusive else None
        topologies = [guess] * nodes
        return Target(topologies, hosts, source, counts_only=True, binds_ranks=True, survey=survey)

    def dry_run(self, plan: SweepPlan, folder: Path) -> list[JobScript]:
        from expt.schedulers.slurm import sbatch

        launcher = plan.launcher
        return [
            JobScript(
                job.trials, job.minutes, job.why_minutes, sbatch.script(job, launcher, folder)
            )
            for job in _submissions(plan, launcher, folder)
        ]

    def require_available(self) -> None:
        cluster.require_slurm()

    @contextlib.contextmanager
    def submit(
        self, store: SweepStore, plan: SweepPlan, callbacks: Callbacks
    ) -> Iterator[Iterator[str]]:
        from expt.schedulers.slurm import sbatch

        for job in _submissions(plan, store.sweep.settings.launcher, store.path):
            first = queue.array_of(sbatch.submit(store, job)[0])
            limit = f"{job.minutes} min, " if job.minutes else ""
            callbacks.announce(f"Slurm job {first}: time limit {limit}{job.why_minutes}")
        yield _wait(store)

    def poll(self, store: SweepStore, jobs: Sequence[JobRecord]) -> dict[str, JobState]:
        return queue.poll(store, jobs)

    def cancel(self, store: SweepStore, jobs: Sequence[JobRecord]) -> None:
        try:
            live = [job for job, state in self.poll(store, jobs).items() if state.is_live]
            # The accounting may hold a job as unfinished long after the controller has dropped it.
            for job in queue.cancel(live, store.path / "jobs", queue.default_cluster(store)):
                store.set_end(job, JobState(Status.CANCELLED, f"Slurm job {job} was cancelled"))
        except (SlurmError, OSError) as error:
            raise BadInput(f"The sweep could not be cancelled: {error}") from None

    def shell_line(self, spec: LaunchSpec, config: Config) -> str:
        return shell.with_launch_folder(spec, lambda spec: line.render(spec, config))

    def hold(self, spec: LaunchSpec, launcher: Launcher) -> AbstractContextManager[Allocation]:
        from expt.schedulers.slurm import holding

        return holding.hold(spec, launcher)

    def most_nodes(self, launcher: Launcher) -> int:
        return len({node.name for node in cluster.candidates(launcher)})

    def gpus_asked(self, launcher: Launcher) -> int | None:
        given = options.given(launcher)
        each = given.get("gpus-per-node")
        return gpus_in(f"gpu:{each}" if each else given.get("gres", "")) or None

    def batch_script(self, launcher: Launcher, needs: Needs, command: Sequence[str]) -> str:
        return line.batch_script(launcher, needs, command)

    def tags(self, jobs: Iterable[str]) -> dict[str, str]:
        return {"slurm.job_id": ",".join(jobs)}


def _submissions(plan: SweepPlan, launcher: Launcher, folder: Path) -> list[requests.Submission]:
    if not plan.trials:
        return []
    plans = plan.trials if plan.budget else earlier.with_measured_lengths(plan.trials, folder)
    return requests.submissions(plans, limits.read(launcher), plan.budget)


def _survey(
    launcher: Launcher, outputs: Path, needs_gpus: bool, announce: Callable[[str], None]
) -> None:
    from expt.schedulers.slurm import survey

    survey.run(launcher, outputs, needs_gpus, announce)


def _wait(store: SweepStore) -> Iterator[str]:
    watcher, start = SlurmWatcher(store), time.monotonic()
    while live := watcher.poll():
        yield live.cause or ""
        pause(start)


SCHEDULER = SlurmScheduler()
