"""A real job's watcher records it, and can do it no harm."""

import os
import select
import signal
import subprocess
from dataclasses import replace

import msgspec
import pytest

from expt.execution.messages import RealRankSpec
from expt.execution.rank import watcher
from expt.placement.plan import RankPlan
from expt.store import runs
from tests.analysis.test_runs import run_of
from tests.support import PYTHON, until

BECOME = """\
import sys, msgspec
from expt.execution.rank import real_job
real_job.become(msgspec.json.decode(sys.argv[1], type=real_job.RealRankSpec), print)
"""
# Its steps go through the hook as a framework's would, and make more than a socket holds.
JOB = """\
import os, sys
recorder = next(x._recorder for x in sys.meta_path if hasattr(x, "_recorder"))
class Optimizer:
    def step(self): pass
source = lambda *_: recorder.begin(recorder.source("optimizer", "SGD", 0, "none"), 8)
recorder.watch_calls(Optimizer, "step", source)
print("ready", flush=True)
for step in range(int(input())):
    Optimizer().step()
    if step < 20 or step % 500 == 0:
        recorder.link.look_soon()
if not os.fork():
    sys.exit(9)
os.wait()
print("finished", recorder.link.is_lost, flush=True)
exec(input())
"""


def start(shell):
    folder = runs.folder_of(shell.path, "r")
    runs.create(folder, replace(run_of()[0].start, cpus=(None,)))
    plan = RankPlan(0, 0, 0, (), False, (), False, (), ())
    argv = (PYTHON, str(shell.write("job.py", JOB)))
    spec = RealRankSpec(plan, {}, argv, {watcher.FOLDER: str(folder)}, str(shell.path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [PYTHON, "-c", BECOME, msgspec.json.encode(spec)]
    job = subprocess.Popen(command, env=shell.env, text=True, **pipes)
    assert job.stdout.readline() == "ready\n"
    return job, folder


@pytest.mark.parametrize(
    ("end", "status"), [("pass", 0), ("raise SystemExit(3)", 3), ("os.kill(os.getpid(), 9)", None)]
)
def test_a_lone_rank_leaves_its_steps_and_its_own_status(shell, end, status):
    job, folder = start(shell)
    assert job.communicate(f"20\n{end}\n")[0] == "finished False\n"
    until(lambda: not shell.processes())
    stored = runs.read(folder)
    last = stored.readings[0][-1]
    assert (stored.exit_status, last.is_last) == (status, True)
    assert (last.steps, last.samples) == (19, {"0.0": 19 * 8})


@pytest.mark.parametrize(("number", "steps"), [(signal.SIGKILL, 20), (signal.SIGSTOP, 30_000)])
def test_the_job_outlives_a_watcher_that_is_killed_or_hangs(shell, number, steps):
    job, folder = start(shell)
    (pid,) = shell.processes().keys() - {job.pid}
    with open(os.pidfd_open(pid), "rb") as end:  # readable only once its sockets are closed
        os.kill(pid, number)
        assert number == signal.SIGSTOP or select.select([end], [], [], 90)[0]
    assert job.communicate(f"{steps}\npass\n", timeout=120)[0] == "finished True\n"
    assert (job.returncode, runs.read(folder).exit_status) == (0, 0)
