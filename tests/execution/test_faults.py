import contextlib
import json
import os
import random
import signal
import subprocess
import time

import pytest

from tests.support import BRIEF, PROGRAMS, PYTHON, cgroup, need, until

# Each launch leaves a grandchild in a session of its own, and prints a number that is its alone.
WORK = ("--", "sh", "-c", "setsid sleep 500 & sleep 0.05; echo rate: $$")
RATE = r"workload.metric='rate: (\S+)'"
FOREVER = ("--", "sh", "-c", "setsid sleep 500 & touch started; sleep 500")
VICTIMS = (
    "quick_expt.py",
    "submitit.local._local",
    "submitit.core._submit",
    "expt.execution.start.fork_server",
    "setsid sleep",
)
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)


def records(shell):
    return {path.name: path.read_bytes() for path in shell.path.glob("outputs/*/launches/t*.json")}


@pytest.mark.sites
def test_killing_anything_at_random_moments_loses_nothing_and_counts_nothing_twice(shell):
    chance, kept = random.Random(7), {}
    attacks = [(victim, number) for victim in VICTIMS for number in SIGNALS]
    chance.shuffle(attacks)
    process = shell.start(RATE, "+vars.i=range(5)", "measure.repeats=40", *WORK)
    for victim, number in attacks:
        before = shell.launched()
        until(lambda: shell.launched() > before or process.poll() is not None)  # noqa: B023
        time.sleep(chance.uniform(0, 0.08))
        pids = sorted(pid for pid, command in shell.processes().items() if victim in command)
        if pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(chance.choice(pids), number)
        if victim in VICTIMS[:3]:
            shell.wait(process, status=None)
            until(lambda: not shell.processes(), seconds=10)
            kept |= {
                name: data for name, data in records(shell).items() if b'"status":"ok"' in data
            }
            process = shell.start("resume", "--retry")
    shell.wait(process, status=None)
    report = shell.json("resume", "--retry")
    assert kept
    assert kept.items() <= records(shell).items()
    for trial in report["trials"]:
        assert [launch["repeat"] for launch in trial["launches"]] == list(range(40))
        for launch in trial["launches"]:
            assert f"rate: {launch['throughput']:.0f}" in shell.log(launch)
    assert not shell.processes()


@pytest.mark.parametrize("number", SIGNALS)
def test_no_process_or_lease_outlives_expt(shell, number):
    process = shell.start(*FOREVER)
    until((shell.path / "started").exists)
    process.send_signal(number)
    done = shell.wait(process, status=-9 if number == signal.SIGKILL else 130)
    until(lambda: not shell.processes(), seconds=10)
    assert number == signal.SIGKILL or "expt resume" in done.stderr
    assert not list(shell.folder().path.glob("jobs/.*"))
    trial = shell.trial("report")
    assert (trial["status"], trial["launches"]) == ("cancelled", [])
    assert "waiting" not in shell.run(*BRIEF, "--", "true").stderr


@pytest.mark.parametrize("verb", [(), ("exec",)])
@pytest.mark.parametrize("rendezvous", ["none", "mpi"])
def test_a_ranks_children_die_when_all_of_expt_is_killed_at_once(shell, verb, rendezvous):
    job = ("placement.ranks=2", f"workload.rendezvous={rendezvous}")
    if verb:
        shell.run(*job, "measure.repeats=1", "--", "true")
    children = "sleep 501 & setsid sleep 502 & (setsid sleep 503 &); sleep 1.5"
    command = ("--", "sh", "-c", f"{children}; touch started$EXPT_RANK; sleep 504")
    process = shell.start(*(*verb, shell.folder().path) if verb else job, *command)
    until(lambda: len(list(shell.path.glob("started*"))) == 2)
    assert len(shell.kill_all_of_expt()) >= 3
    until(lambda: not shell.processes(), seconds=10)
    shell.wait(process, status=-9)


@pytest.mark.sites
def test_a_killed_warm_parent_is_replaced(shell):
    target = f"workload.target={PROGRAMS / 'steps.py'}:slowing"
    process = shell.start(
        "workload=python", target, "measure.repeats=3", "measure.seconds=1", "--json"
    )
    until(
        lambda: (
            any(path.stat().st_size for path in shell.path.glob("outputs/*/logs/*/rank0.log"))
            or shell.launched()
        )
    )
    time.sleep(0.5)
    os.kill(
        min(
            pid for pid, command in shell.processes().items() if "fork_server tensorflow" in command
        ),
        signal.SIGKILL,
    )
    shell.wait(process, status=None)
    launches = shell.trial("resume", "--retry")["launches"]
    assert [(launch["status"], launch["start"]) for launch in launches] == [("ok", "warm")] * 3
    assert not shell.processes()


def test_status_and_cancel_work_from_another_shell_and_resume_waits_its_turn(shell):
    process = shell.start("+vars.i=1,2", *FOREVER)
    until((shell.path / "started").exists)
    assert sorted(trial["status"] for trial in shell.json("status")["trials"]) == [
        "pending",
        "running",
    ]
    assert "is running" in shell.run("resume", status=2).stderr
    shell.run("cancel")
    shell.wait(process, status=1)
    assert {trial["status"] for trial in shell.json("status")["trials"]} == {"cancelled"}


def test_resume_uses_the_frozen_config_repairs_a_truncated_record_and_warns_of_changes(shell):
    shell.write("s.yaml", json.dumps({"vars": {"n": 5}}))
    shell.run("study=s.yaml", RATE, "measure.repeats=3", "--", "echo", "rate: ${vars.n}")
    shell.write("s.yaml", json.dumps({"vars": {"n": 9}}))
    before, folder = records(shell), shell.folder().path
    (folder / "launches/t0000-r01.json").write_bytes(before.pop("t0000-r01.json")[:50])
    (machine,) = folder.glob("machines/*.json")
    machine.write_text(machine.read_text().replace('"tensorflow":"', '"tensorflow":"0.'))
    assert "t0000-r01.json is damaged" in shell.run("report").stderr
    assert "tensorflow was 0." in shell.run("resume").stderr
    assert [launch["throughput"] for launch in shell.trial("report")["launches"]] == [5, 5, 5]
    assert before.items() <= records(shell).items()


def test_failures_are_retried_only_on_request(shell):
    shell.run("measure.repeats=3", "--", "test", "-e", "mended", status=1)
    shell.write("mended", "")
    assert "--retry" in shell.run("resume", status=1).stderr
    assert [launch["status"] for launch in shell.trial("resume", "--retry")["launches"]] == [
        "ok"
    ] * 3
    assert len(list(shell.folder().path.glob("retried/*.json"))) == 2


def in_own_mounts(shell, setup):
    """A prefix that runs `setup`, and then expt, with mounts that nobody else sees."""
    need(subprocess.run(["unshare", "--mount", "true"]).returncode == 0, "the right to mount")
    (shell.path / "outputs").mkdir()
    return ("unshare", "--mount", "sh", "-c", setup, "sh")


def test_a_full_disk_stops_the_sweep_with_its_cause_and_it_resumes_elsewhere(shell):
    setup = (
        'mount -t tmpfs -o size=3m none outputs; "$@"; status=$?; cp -r outputs saved; exit $status'
    )
    noisy = ("--", "sh", "-c", "head -c 700000 /dev/zero; echo rate: 5")
    done = shell.run(
        RATE, "measure.repeats=6", *noisy, prefix=in_own_mounts(shell, setup), status=1
    )
    assert "is full" in done.stdout
    assert 0 < len(shell.trial("report", "saved")["launches"]) < 6
    assert [launch["throughput"] for launch in shell.trial("resume", "saved")["launches"]] == [
        5
    ] * 6


def test_a_read_only_outputs_folder_is_bad_input(shell):
    prefix = in_own_mounts(shell, 'mount -t tmpfs -o ro none outputs; exec "$@"')
    assert "outputs=FOLDER" in shell.run("--", "true", prefix=prefix, status=2).stderr


def test_a_rank_that_the_kernel_kills_for_memory_says_so(shell):
    with cgroup("memory", {"memory.limit_in_bytes": 300 << 20}, {"memory.max": 300 << 20}) as enter:
        hog = ("--", *enter, PYTHON, "-c", "x = b'x' * (1 << 30)")
        assert "ran out of memory" in shell.trial(*BRIEF, *hog, status=1)["error"]


def test_a_supervisor_that_dies_before_it_has_joined_is_noticed():
    code = """import os
from expt.execution.messages import Endpoint
from expt.execution.rank.supervisor import fork_until_joined as fork
gone = Endpoint("expt-no-such-socket", None, "")
print(fork(gone, 0, None, lambda: os.kill(os.getpid(), 9)), fork(gone, 0, None, lambda: None))"""
    assert subprocess.check_output([PYTHON, "-c", code], text=True) == "False True\n"


def test_a_job_whose_submitter_is_killed_before_it_has_its_work_is_not_left_waiting(shell):
    program = """
import os, runpy, sys
from submitit.core.utils import JobPaths
JobPaths.move_temporary_file = lambda *_: os.kill(os.getpid(), 9)
sys.argv = sys.argv[3:]
runpy.run_path(sys.argv[0])
"""
    process = shell.start(*BRIEF, "--", "true", prefix=(PYTHON, "-c", program))
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # it stays a zombie
    until(lambda: not shell.processes(), seconds=30)
    assert process.wait() == -signal.SIGKILL
    assert shell.trial("resume")["status"] == "ok"
