"""Sweeps over a job that would change its folder in every launch."""

import contextlib
import os
import signal

import pytest

from tests.support import BRIEF, PROGRAMS, PYTHON, in_shared_memory, snapshot, until

JOB = ("--", PYTHON, PROGRAMS / "sandbox/job.py")
METRIC = r"workload.metric='rate: (\S+)'"
SLICE = (METRIC, "workload.stop_after=0.3")


@pytest.fixture
def user(shell):
    """A shell in a folder with an earlier run's files, which must be the same afterwards."""
    shell.write("runs/best", "trained")
    before = snapshot(shell.path)
    yield shell
    assert snapshot(shell.path) == before
    assert not list(shell.path.glob("outputs/**/scratch"))


def logs(shell, trial):
    return [shell.log(launch) for launch in trial["launches"]]


def test_every_launch_starts_alike_and_data_is_prepared_once_for_each_command(user):
    styles = ("+vars.style=a,b", "-m", "measure.repeats=2")
    sliced = (*SLICE, "workload.skip=1")  # so the job has saved before its window opens
    report = user.json(*sliced, *styles, *JOB, "${vars.style}", "${launch.dir}")
    for trial in report["trials"]:
        assert all("from step 0 with ['best']" in log for log in logs(user, trial))
        assert ["preparing" in log for log in logs(user, trial)] == [True, False]
        for launch in trial["launches"]:
            assert (user.folder().work(launch["id"]) / "kept").read_text() == "really"
            discarded = {os.path.relpath(path, user.path) for path in launch["discarded_writes"]}
            assert {"state", "runs/best", "runs/older"} <= discarded
    (line,) = [note for note in report["notes"] if note.startswith("Discarded writes to ")]
    assert "runs/best" in line


def test_a_job_that_refuses_what_it_prepared_starts_from_nothing_each_time(user):
    trial = user.trial(*SLICE, "measure.repeats=3", *JOB, "fresh")
    assert [launch["status"] for launch in trial["launches"]] == ["ok"] * 3
    assert all("preparing" in log for log in logs(user, trial))


def test_ranks_see_one_anothers_writes(user):
    line = "touch rank$EXPT_RANK; until [ -f rank0 -a -f rank1 ]; do sleep 0.01; done"
    ranks = ("placement.ranks=2", "workload.reduce=sum", "measure.repeats=1")
    trial = user.trial(*SLICE, *ranks, "--", "sh", "-c", f"{line}; echo rate: 5; sleep 60")
    assert trial["throughput"] == 10


def test_a_launch_is_stopped_before_a_write_that_cannot_be_redirected(user):
    line = "(exec -a sbatch true); sleep 600"
    trial = user.trial(*SLICE, "measure.repeats=1", "--", "bash", "-c", line, status=1)
    assert "sbatch would run a program outside the rehearsal" in trial["launches"][0]["error"]
    assert "workload.writable" in trial["launches"][0]["error"]


@pytest.mark.parametrize("victim", ["fork_server", "submitit", "all"])
def test_nothing_is_left_after_a_kill(user, victim):
    line = "echo > runs/best; echo > /dev/shm/$TEST_MARK; echo rate: 1; sleep 60"
    process = user.start(
        METRIC, "workload.stop_after=2", "measure.repeats=1", "--", "sh", "-c", line
    )
    until(lambda: in_shared_memory(user.mark))
    if victim == "all":
        user.kill_all_of_expt()
    for pid, command in user.processes().items():
        if victim in command:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    process.communicate()
    if victim == "all":
        user.run("resume")
    assert not in_shared_memory(user.mark)


def test_a_command_that_runs_to_its_end_and_one_that_may_write_everywhere_really_write(shell):
    shell.run(*BRIEF[:1], "--", "touch", "whole")
    line = "touch allowed; echo rate: 1; sleep 60"
    shell.run(*SLICE, *BRIEF[:1], "workload.writable=[/]", "--", "sh", "-c", line)
    assert (shell.path / "whole").exists() and (shell.path / "allowed").exists()


@pytest.mark.tensorflow
@pytest.mark.parametrize("start", ["warm", "cold"])
def test_a_functions_graph_writes_nothing_and_reads_what_it_wrote(shell, start):
    shell.write("model", "trained")
    shell.write(
        "step.py",
        "import tensorflow as tf\n"
        "def build():\n"
        "    tf.function(lambda: tf.io.write_file('model', 'early') and None)()\n"
        "    assert tf.io.read_file('model') == b'early'\n"
        "    return lambda: tf.ones(8)\n",
    )
    before = snapshot(shell.path)
    trial = shell.trial(
        "workload=python", "workload.target=step.py:build", f"measure.start={start}", *BRIEF
    )
    assert trial["launches"][0]["discarded_writes"] == [str(shell.path / "model")]
    assert snapshot(shell.path) == before


def test_mpi_ranks_meet_and_leave_no_shared_memory(user):
    program = (
        "import os, time; from mpi4py import MPI; open('runs/best', 'w').close()\n"
        "maps = [x.split()[5] for x in open('/proc/self/maps') if '/dev/shm/' in x]\n"
        "print('rate:', MPI.COMM_WORLD.allreduce(1), *set(maps)); time.sleep(60)"
    )
    ranks = ("placement.ranks=2", "workload.rendezvous=mpi", "workload.reduce=rank0")
    trial = user.trial(*SLICE, *ranks, "measure.repeats=1", "--", PYTHON, "-c", program)
    segments = [word for word in logs(user, trial)[0].split() if word.startswith("/dev/shm/")]
    assert trial["throughput"] == 2
    assert segments and not any(map(os.path.exists, segments))


def test_explain_discards_the_writes_of_a_command_that_runs_to_its_end(shell):
    shell.run("measure.repeats=1", "--", "sh", "-c", "echo run >> log")
    shell.run("explain")
    assert (shell.path / "log").read_text() == "run\n"


def test_a_search_discards_the_writes_of_a_command_that_runs_to_its_end(user):
    report = user.json("tune", "tune.budget=0.001", "--", "rm", "runs/best")
    assert report["trials"][0]["launches"][0]["discarded_writes"] == [str(user.path / "runs/best")]
