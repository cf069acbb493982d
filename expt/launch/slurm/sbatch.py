"""Submitting jobs through submitit, and their body on the first node."""

import contextlib
import re
import shlex
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from expt import signals
from expt.config.schema import SLURM_OPTIONS, Launcher
from expt.errors import BadInput
from expt.launch import state
from expt.launch.slurm.requests import Submission
from expt.launch.slurm.steps import SlurmSite
from expt.launch.submission import submitting_from
from expt.store.folder import Folder
from expt.store.records import JobRecord

# What an enclosing job, or the login node's GPUs, would otherwise pass on to this one.
_FOREIGN = re.compile(
    r"SLURM_(?!CONF|JWT|CLUSTERS)|SLURMD_|SRUN_|PMIX?_|\w+_VISIBLE_DEVICES|GPU_DEVICE_"
)
# sbatch lets these variables beat a script's own options.
_OVERRIDING = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX"}
_ALWAYS_OURS = ("output", "error", "signal", "export", "wait", "array", "exclusive")


class _Executor(submitit.SlurmExecutor):
    @classmethod
    def affinity(cls) -> int:
        return 1  # a script can be written where there is no Slurm

    def script(self, elements: int) -> str:
        self.parameters["map_count"] = elements if elements > 1 else None
        return self._make_submission_file_text(self._submitit_command_str, "")


def _options(submission: Submission, launcher: Launcher, folder: Path) -> dict[str, Any]:
    shape = submission.shape
    has_memory = any(name.startswith("mem") for name in launcher.sbatch)
    options: dict[str, Any] = {
        "job-name": f"expt-{folder.name}" + (f"-{submission.chain}" if submission.chain else ""),
        "nodes": shape.nodes,
        "ntasks-per-node": shape.tasks,
        "cpus-per-task": shape.cpus_per_task,
        "gres": f"gpu:{shape.gpus}" if shape.gpus else None,
        "time": submission.minutes,
        "exclusive": launcher.exclusive,
        "mem": launcher.mem or ("0" if launcher.exclusive and not has_memory else None),
        "dependency": "singleton" if submission.chain else None,
        # submitit's own warning would kill every step 90 s early. The job watches the clock itself.
        "signal": "B:URG@1",
        **{name: getattr(launcher, name) for name in SLURM_OPTIONS},
    }
    for name, value in launcher.sbatch.items():
        options[name.replace("_", "-")] = {"true": True, "false": False}.get(value, value)
    return {
        name: value for name, value in options.items() if value is not None and value is not False
    }


def _executor(submission: Submission, launcher: Launcher, folder: Path) -> _Executor:
    options = _options(submission, launcher, folder)
    # -P: set-up lines may change to a folder that holds modules of the user's.
    executor = _Executor(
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


def script(submission: Submission, launcher: Launcher, folder: Path) -> str:
    return _executor(submission, launcher, folder).script(len(submission.trials))


def submit(folder: Folder, submission: Submission) -> list[str]:
    """Returns the jobs' ids."""
    launcher = folder.sweep.trials[0].config.launcher
    executor = _executor(submission, launcher, folder.path)
    options = (*_options(submission, launcher, folder.path), *_ALWAYS_OURS)
    beaten = {f"SBATCH_{_OVERRIDING.get(name, name.upper().replace('-', '_'))}" for name in options}
    tickets = [
        _Ticket(folder.path, replace(submission, trials=[part])) for part in submission.trials
    ]
    here = submitting_from(
        Path(folder.sweep.directory), lambda x: x in beaten or bool(_FOREIGN.match(x))
    )
    with signals.deferred(), here:  # a job that is submitted and not on record cannot be cancelled
        try:
            jobs = executor.map_array(_body, tickets)
        except (FailedJobError, FailedSubmissionError) as error:
            raise BadInput(f"Slurm refused the job: {' '.join(str(error).split())}") from None
        for job, trials in zip(jobs, submission.trials, strict=True):
            folder.add_job(JobRecord(job.job_id, True, trials, time.time()))
    return [job.job_id for job in jobs]


@dataclass(frozen=True)
class _Ticket:
    folder: Path
    submission: Submission


def _body(ticket: _Ticket) -> None:
    from expt.launch import job

    folder, submission = Folder(ticket.folder), ticket.submission
    job_id, launcher = submitit.JobEnvironment().job_id, folder.sweep.trials[0].config.launcher
    folder.set_end(job_id, None)  # it may have been requeued
    assignment = job.Assignment(folder, job_id, submission.trials[0])
    end = job.work(assignment, lambda: SlurmSite(launcher, submission.shape.nodes), lambda: False)
    if end == job.OUT_OF_TIME:
        others = [
            j.id for j in folder.jobs() if j.trials == submission.trials[0] and j.id != job_id
        ]
        states = state.of_jobs(folder)
        if not any(state.is_live(states[other]) for other in others):
            with contextlib.suppress(BadInput):  # some sites take no jobs from their nodes
                submit(folder, submission)
    if end:
        folder.set_end(job_id, end)
