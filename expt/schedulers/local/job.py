"""Running a sweep on this machine, as one submitit job that ends when its submitter does."""

import contextlib
import logging
import os
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from expt import signals
from expt.execution.job import rehearsals
from expt.hardware import proc, syscalls
from expt.lines import last_lines
from expt.schedulers.local import allocation
from expt.schedulers.submission import submitting_from
from expt.store.folder import SweepStore
from expt.store.records import JobRecord, JobState, Status

if TYPE_CHECKING:
    import submitit

INTERRUPTED = JobState(Status.CANCELLED, "interrupted")

_A_YEAR_IN_MINUTES = 365 * 24 * 60
_GATE = Path(__file__).with_name("gate.py")
_log = logging.getLogger(__name__)


def _run_job(
    folder: Path, job: str, cpus: tuple[int, ...], submitter: int, visible_devices: str | None
) -> None:
    """Run the sweep's launches and record how the job ended. submitit calls it in a new process.

    `visible_devices` is the submitting process's CUDA_VISIBLE_DEVICES, which submitit overwrites.
    """
    from expt.execution.job import dispatch

    store, controller = SweepStore(folder), os.getppid()
    del os.environ["CUDA_VISIBLE_DEVICES"]
    if visible_devices is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_devices

    def is_abandoned() -> bool:
        # submitit's controller stands between the submitter and this process.
        return proc.parent_of(controller) != submitter or store.cancel_request(job).exists()

    sweep = store.sweep
    nodes = max(trial.config.placement.nodes for trial in sweep.trials)
    trials = tuple(range(len(sweep.trials)))
    assignment = dispatch.Assignment(store, job, trials, cpus, store.hold_request(job))
    end = dispatch.run(
        assignment, lambda: allocation.current(sweep.settings.launcher, nodes), is_abandoned
    )
    if end:
        store.set_end(job, end)


def _submit(jobs: Path, *arguments: Any) -> "submitit.Job[None]":
    import submitit

    with tempfile.NamedTemporaryFile(dir=jobs) as submitting:
        gate = [sys.executable, "-IS", str(_GATE), submitting.name, str(os.getpid())]
        executor = submitit.LocalExecutor(jobs, python=shlex.join(gate))
        executor.update_parameters(timeout_min=_A_YEAR_IN_MINUTES, stderr_to_stdout=True)
        # submitit's controller inherits the mask, and so prints no traceback on Ctrl-C.
        with submitting_from(jobs), signals.deferred([signal.SIGINT]):
            return executor.submit(_run_job, *arguments)


class LocalJob:
    """The submitter's handle on a local job.

    The job is recorded before it starts, so that it can be cancelled while it waits for its cores.
    """

    def __init__(self, store: SweepStore) -> None:
        self._store, self._id = store, f"local{time.time_ns() // 10**6}"
        trials = tuple(trial.index for trial in store.sweep.trials)
        store.add_job(JobRecord(self._id, trials, time.time()))

    @contextlib.contextmanager
    def running(self, cpus: tuple[int, ...], meanwhile: Callable[[], None]) -> Iterator[None]:
        """Start the job on `cpus`. On leaving, end it if it still runs, and all of its processes.

        `meanwhile` is called while the job starts up, and returns before the first launch.
        """
        syscalls.adopt_orphans()
        jobs, bystanders = self._store.path / "jobs", proc.children(os.getpid())
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        arguments = self._store.path, self._id, cpus, os.getpid(), visible
        hold = self._store.hold_request(self._id)
        try:
            hold.touch()
            self._job = _submit(jobs, *arguments)
            _log.debug("job %s started; its log is %s", self._id, self._job.paths.stdout)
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
                self._store.set_end(self._id, self._store.end_of(self._id) or end)
            rehearsals.clear(self._store)  # the sweep has no other job on this machine

    def is_done(self) -> bool:
        return self._job.done()

    def is_cancelled(self) -> bool:
        return self._store.cancel_request(self._id).exists()

    def _early_end(self) -> JobState:
        """Return why the job ended, for a job that has not recorded its own end."""
        if self.is_cancelled():
            return JobState(Status.CANCELLED, "cancelled")
        if not shutil.disk_usage(self._store.path).free:
            return JobState(Status.FAILED, "results cannot be written: the disk is full")
        lines = last_lines(self._job.paths.stdout, 1)
        last_line = f": {lines[0]}" if lines and "submitit INFO" not in lines[0] else ""
        return JobState(
            Status.FAILED, f"the job that ran the launches was killed or crashed{last_line}"
        )
