"""Submitting a sweep's jobs, and their body on the first node."""

import contextlib
import functools
import re
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import submitit

from expt.config.schema import Launcher
from expt.errors import BadInput, StoppedEarly
from expt.schedulers import jobs
from expt.schedulers.slurm import cluster, queue
from expt.schedulers.slurm import options as slurm_options
from expt.schedulers.slurm.allocation import SlurmAllocation
from expt.schedulers.slurm.commands import NoAnswer, SlurmError
from expt.schedulers.slurm.executor import Executor
from expt.schedulers.slurm.requests import Submission
from expt.schedulers.submission import submitting_from
from expt.store.folder import SweepStore
from expt.store.records import JobRecord, JobState, Status

# What an enclosing job, or the login node's GPUs, would otherwise pass on to this one.
_FOREIGN = re.compile(
    r"SLURM_(?!CONF|JWT|CLUSTERS)|SLURMD_|SRUN_|PMIX?_|\w+_VISIBLE_DEVICES|GPU_DEVICE_"
)
# sbatch lets these variables beat a script's own options.
_OVERRIDING = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX"}
_ALWAYS_OURS = ("output", "error", "signal", "export", "wait", "array", "exclusive")


def script(submission: Submission, launcher: Launcher, folder: Path) -> str:
    """Return the sbatch script for a sweep in `folder`."""
    return _executor(submission, launcher, folder).script(len(submission.trials))


def submit(store: SweepStore, submission: Submission) -> list[str]:
    """Submit jobs that run the submission's trials, add them to the store, and return their ids."""

    def record(ids: list[str]) -> None:
        for job, trials in zip(ids, submission.trials, strict=True):
            store.add_job(JobRecord(job, trials, time.time()))

    calls = [
        functools.partial(_run_job, store.path, replace(submission, trials=[trials]))
        for trials in submission.trials
    ]
    launcher, directory = store.sweep.settings.launcher, Path(store.sweep.directory)
    return submit_calls(calls, submission, launcher, store.path, directory, record)


def submit_calls(
    calls: Sequence[Callable[[], Any]],
    submission: Submission,
    launcher: Launcher,
    folder: Path,
    directory: Path,
    record: Callable[[list[str]], None],
) -> list[str]:
    """Submit a job for each call, to start in `directory` and keep its files in `folder`.

    Raises BadInput if Slurm refuses, and StoppedEarly if it does not answer.
    """
    options = [*_options(submission, launcher, folder), *_ALWAYS_OURS]
    if set(options) & {"gres", *slurm_options.GPU_COUNTS}:
        options += slurm_options.GPU_COUNTS
    beaten = {f"SBATCH_{_OVERRIDING.get(name, name.upper().replace('-', '_'))}" for name in options}
    executor, clusters = _executor(submission, launcher, folder), slurm_options.clusters(launcher)
    with submitting_from(directory, lambda name: name in beaten or bool(_FOREIGN.match(name))):
        try:
            return executor.submit_all(calls, clusters, record)
        except NoAnswer as error:
            raise StoppedEarly(
                f"Slurm does not answer: {error}\nIf it has taken the job expt-{folder.name} "
                "after all, that job will end without running anything."
            ) from None
        except SlurmError as error:
            raise BadInput(f"Slurm refused the job: {error}") from None


def _options(submission: Submission, launcher: Launcher, folder: Path) -> dict[str, Any]:
    return slurm_options.for_job(
        submission.shape,
        submission.minutes,
        launcher,
        job_name=f"expt-{folder.name}" + (f"-{submission.chain}" if submission.chain else ""),
        dependency="singleton" if submission.chain else None,
        # submitit's own warning would kill every step 90 s early. The job watches the clock itself.
        signal="B:URG@1",
    )


def _executor(submission: Submission, launcher: Launcher, folder: Path) -> Executor:
    options = _options(submission, launcher, folder)
    # -P: set-up lines may change to a folder that holds modules of the user's.
    executor = Executor(
        folder / "jobs", python=f"exec {shlex.quote(launcher.python or sys.executable)} -P"
    )
    setup = [re.sub(r"\$\{oc\.env:(\w+)\}", r"${\1}", line) for line in launcher.setup]
    executor.update_parameters(
        job_name=options.pop("job-name"),
        time=options.pop("time", None),
        nodes=options.pop("nodes"),
        wckey=None,
        use_srun=False,
        stderr_to_stdout=True,
        setup=setup or None,
        additional_parameters=options,
    )
    return executor


def _run_job(folder: Path, submission: Submission) -> None:
    """Run the sweep's launches and record how the job ended, on its first node."""
    from expt.execution.job import dispatch

    store, (trials,) = SweepStore(folder), submission.trials
    job_id, launcher = submitit.JobEnvironment().job_id, store.sweep.settings.launcher

    def allocate() -> SlurmAllocation:
        allocation = SlurmAllocation(launcher, submission.shape.nodes)
        with contextlib.suppress(OSError, BadInput):  # it only serves later plans
            cluster.remember(launcher, allocation.machines[0])
        return allocation

    store.set_end(job_id, None)  # it may have been requeued
    end = dispatch.run(dispatch.Assignment(store, job_id, trials), allocate, lambda: False)
    if end == dispatch.OUT_OF_TIME and not _rest_of_chain(store, job_id, trials):
        with contextlib.suppress(BadInput, StoppedEarly):  # some sites take no jobs from nodes
            submit(store, submission)
    if end == JobState(Status.OK) and submission.chain:
        _cancel_unneeded(store, _rest_of_chain(store, job_id, trials))
    if end:
        store.set_end(job_id, end)


def _rest_of_chain(store: SweepStore, job_id: str, trials: tuple[int, ...]) -> dict[str, JobState]:
    """Return the other jobs for the same trials that have not ended, by id."""
    others = [job.id for job in store.jobs() if job.trials == trials and job.id != job_id]
    states = jobs.states(store, queue.poll) if others else {}
    return {job: states[job] for job in others if states[job].is_live}


def _cancel_unneeded(store: SweepStore, states: dict[str, JobState]) -> None:
    """Cancel those of the jobs that still wait. If that fails, they will find nothing to do."""
    waiting = [job for job, state in states.items() if state.status == Status.PENDING]
    with contextlib.suppress(SlurmError):
        queue.cancel(waiting, store.path / "jobs", queue.default_cluster(store))
        for job in waiting:
            store.set_end(job, JobState(Status.OK))
