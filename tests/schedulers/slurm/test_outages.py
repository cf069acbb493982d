"""A Slurm that does not answer, played by the test."""

import subprocess
import threading
from pathlib import Path

import pytest

from expt.errors import FailureKind
from expt.execution.allocation import SchedulerDown
from expt.execution.job.runner import LaunchRunner
from expt.schedulers.slurm import commands, executor
from expt.schedulers.slurm.allocation import SlurmAllocation
from expt.schedulers.slurm.commands import NoAnswer, SlurmError
from expt.store.folder import SweepStore
from expt.store.records import Failure, LaunchKey
from tests.support import launch_of

TIMED_OUT = "srun: error: Unable to create step: Socket timed out on send/recv operation"
REFUSED = "srun: error: Unable to create step: More processors requested than permitted"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(commands, "RETRY_SECONDS", 0)


class PlayedAllocation(SlurmAllocation):
    """`steps` are the errors of its next empty steps. Later ones start."""

    def __init__(self, steps):
        self.address, self._job, self._deadline, self._steps = "::1", "7", float("inf"), iter(steps)

    def _try_a_step(self):
        return next(self._steps, None)

    def is_held(self):
        return True


def launch(starts, steps=()):
    """The record of a launch whose first starts fail with these errors."""
    store, allocation = SweepStore(Path("unwritten")), PlayedAllocation(steps)
    runner = LaunchRunner(store, "7", allocation, None, threading.Event(), True, False)
    failures = (Failure(FailureKind.NOT_STARTED, cause) for cause in starts)
    runner._attempt = lambda *_: launch_of(0, 0, 1.0, failure=next(failures, None))
    return runner.run(LaunchKey(0, 0), [])


@pytest.mark.parametrize(
    ("starts", "steps"),
    [
        ([TIMED_OUT] * 5, []),
        (["credential expired"] * 3, ["down", "down", None] * 3),
        (["a hiccup"], []),
    ],
)
def test_slurms_trouble_is_not_the_trials_failure(starts, steps):
    assert launch(starts, steps).failure is None


def test_a_launch_that_a_healthy_slurm_refuses_twice_has_failed():
    assert launch([REFUSED] * 2).failure.cause == REFUSED


def test_a_slurm_that_does_not_recover_ends_the_job_and_not_the_trial(monkeypatch):
    with pytest.raises(SchedulerDown, match="timed out"):
        launch([TIMED_OUT] * 100)
    monkeypatch.setattr(commands, "OUTAGE_SECONDS", -1)
    with pytest.raises(SchedulerDown, match="Step limit"):
        launch(["anything"], ["Step limit reached for this job"])


def submit(tmp_path, monkeypatch, outcomes):
    """Submit an array of two to an sbatch that has these outcomes. Return its ids and calls."""
    outcomes, scripts, queued = iter(outcomes), [], []

    def run(argv, **_):
        if argv[0] == "squeue":
            rows = "".join(f"41|tests|{script}\n" for script in ["other.sh", *queued])
            return subprocess.CompletedProcess(argv, 0, rows.replace("41", "40", 1), "")
        scripts.append(argv[1])
        outcome = next(outcomes)
        queued.extend([argv[1]] if outcome == "taken late" else [])
        if outcome == "taken":
            return subprocess.CompletedProcess(argv, 0, "Submitted batch job 42\n", "")
        error = "Invalid account" if outcome == "refused" else TIMED_OUT
        return subprocess.CompletedProcess(argv, 1, "", error)

    monkeypatch.setattr(subprocess, "run", run)
    recorded = []
    executor.Executor(tmp_path).submit_all([print, print], None, recorded.extend)
    assert sorted(path.name for path in tmp_path.glob("*.pkl")) == [
        f"{job}_submitted.pkl" for job in recorded
    ]
    return recorded, len(scripts)


def test_a_job_that_sbatch_never_heard_of_is_found_and_not_sent_twice(tmp_path, monkeypatch):
    assert submit(tmp_path, monkeypatch, ["taken late"]) == (["41_0", "41_1"], 1)


def test_a_request_that_was_lost_is_sent_again(tmp_path, monkeypatch):
    assert submit(tmp_path, monkeypatch, ["lost", "taken"]) == (["42_0", "42_1"], 2)


def test_silence_is_told_from_a_refusal(tmp_path, monkeypatch):
    with pytest.raises(NoAnswer):
        submit(tmp_path, monkeypatch, ["lost"] * 3)
    with pytest.raises(SlurmError, match="Invalid account"):
        submit(tmp_path, monkeypatch, ["refused"])
