"""Running a sweep on this machine, as one submitit job that ends when its submitter does."""

import contextlib
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from expt import signals
from expt.config.schema import Launcher
from expt.hardware import syscalls
from expt.hardware.sysfs import text_of
from expt.launch.site import LocalSite, Site
from expt.launch.submission import submitting_from
from expt.store.folder import Folder
from expt.store.records import JobRecord, JobState
from expt.worker import proc
from expt.workloads.support.output import last_lines

INTERRUPTED = JobState("cancelled", "interrupted")

_A_YEAR_IN_MINUTES = 365 * 24 * 60


def site(launcher: Launcher, nodes: int) -> Site:
    """salloc's shell is not bound to its allocation, and may not even be on one of its nodes."""
    in_allocation = "SLURM_JOB_ID" in os.environ and shutil.which("srun")
    if in_allocation and (nodes > 1 or "SLURMD_NODENAME" not in os.environ):
        from expt.launch.slurm.steps import SlurmSite

        return SlurmSite(launcher, nodes)
    return LocalSite(launcher)


@dataclass(frozen=True)
class _Ticket:
    folder: Path
    job: str
    cpus: tuple[int, ...]
    submitter: int
    visible_devices: str | None
    """submitit overwrites CUDA_VISIBLE_DEVICES."""


def _body(ticket: _Ticket) -> None:
    from expt.launch import job

    folder, controller = Folder(ticket.folder), os.getppid()
    del os.environ["CUDA_VISIBLE_DEVICES"]
    if ticket.visible_devices is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ticket.visible_devices

    def is_abandoned() -> bool:
        grandparent = text_of(Path(f"/proc/{controller}/stat")).rpartition(")")[2].split()[1:2]
        return grandparent != [str(ticket.submitter)] or folder.cancel_request(ticket.job).exists()

    configs = [trial.config for trial in folder.sweep.trials]
    nodes = max(config.placement.nodes for config in configs)
    trials, hold = tuple(range(len(configs))), folder.hold_request(ticket.job)
    assignment = job.Assignment(folder, ticket.job, trials, ticket.cpus, hold)
    end = job.work(assignment, lambda: site(configs[0].launcher, nodes), is_abandoned)
    if end:
        folder.set_end(ticket.job, end)


class LocalJob:
    """It is on record from the start, so that it can be cancelled while it waits for its cores."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._id = folder, f"local{time.time_ns() // 10**6}"
        trials = tuple(trial.index for trial in folder.sweep.trials)
        folder.add_job(JobRecord(self._id, False, trials, time.time()))

    @contextlib.contextmanager
    def running(self, cpus: tuple[int, ...], meanwhile: Callable[[], None]) -> Iterator[None]:
        """`meanwhile` runs while the job starts up, and before its first launch. On leaving, the
        job is ended if it still runs, and no process of it is left."""
        import submitit

        syscalls.adopt_orphans()
        jobs, bystanders = self._folder.path / "jobs", proc.children(os.getpid())
        executor = submitit.LocalExecutor(jobs)
        executor.update_parameters(timeout_min=_A_YEAR_IN_MINUTES, stderr_to_stdout=True)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        ticket = _Ticket(self._folder.path, self._id, cpus, os.getpid(), visible)
        hold = self._folder.hold_request(self._id)
        try:
            hold.touch()
            # submitit's controller inherits the mask, and so prints no traceback on Ctrl-C.
            with submitting_from(jobs), signals.deferred([signal.SIGINT]):
                self._job = executor.submit(_body, ticket)
            meanwhile()
            hold.unlink()
            yield
            end = self._early_end()
        except BaseException:
            end = INTERRUPTED
            raise
        finally:
            with signals.deferred(), contextlib.suppress(OSError):
                proc.kill_children(sparing=bystanders)
                self._folder.set_end(self._id, self._folder.end_of(self._id) or end)

    def is_done(self) -> bool:
        return self._job.done()

    def is_cancelled(self) -> bool:
        return self._folder.cancel_request(self._id).exists()

    def _early_end(self) -> JobState:
        if self.is_cancelled():
            return JobState("cancelled", "cancelled")
        if not shutil.disk_usage(self._folder.path).free:
            return JobState("failed", "results cannot be written: the disk is full")
        lines = last_lines(self._job.paths.stdout, 1)
        said = f": {lines[0]}" if lines and "submitit INFO" not in lines[0] else ""
        return JobState("failed", f"the job that ran the launches was killed or crashed{said}")
