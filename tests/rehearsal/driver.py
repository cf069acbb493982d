"""Runs programs under ScriptLoops, as each rank's supervisor and their coordinator do."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from expt.execution.rank.script_loop import ScriptLoop
from expt.placement.environment import hook_variables
from expt.rehearsal.settings import WindowSettings
from tests.support import config_of

PROGRAMS = Path(__file__).parent.parent / "programs/scripts"
SETTINGS = WindowSettings(
    seconds=1, min_steps=5, warmup=0.2, max_warmup=30, loop=None, patience=200
)


class Rank:
    """A program in a process group of its own, and its loop."""

    def __init__(self, argv, folder, number=0, variables=None, precision="float32", **settings):
        self.loop = ScriptLoop(replace(SETTINGS, **settings), str(folder))
        self.log, self.output = folder / f"steps{number}.log", folder / f"output{number}.txt"
        environment = {**os.environ, "STEP_LOG": str(self.log), "PYTHON": sys.executable}
        environment |= variables or {}
        if precision != "float32":
            config = config_of("workload=script", f"precision={precision}", "--", "true")
            environment |= hook_variables(config)
        environment |= self.loop.variables(environment)
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                [str(part) for part in argv],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.loop.socket.close()
        print(self.output.read_text(errors="replace")[-3000:])  # shown if the test fails

    @property
    def has_ended(self):
        """Without reaping it, so that its group's id stays ours to kill."""
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        is_reaped = self.process.returncode is not None
        return is_reaped or os.waitid(os.P_PID, self.process.pid, flags) is not None

    @property
    def pid(self):
        """Of the process that runs the loop in its main thread, once there is one."""
        leader = self.loop.measurement.leader
        return leader and leader.source.thread

    def kill(self):
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def logged_samples(self, start, end):
        """The samples of each step that ended in this time, by the program's own log."""
        lines = [line.split() for line in self.log.read_text().splitlines()]
        return [int(x[1]) for x in lines if start <= float(x[0]) <= end and x[1] != "aside"]

    def steps_before(self, moment):
        return sum(float(line.split()[0]) < moment for line in self.log.read_text().splitlines())


def pump_until(ranks, is_done, seconds=300):
    """Until `is_done(loop)` holds for each rank whose program still runs."""
    deadline = time.monotonic() + seconds
    while not all(is_done(rank.loop) or rank.has_ended for rank in ranks):
        assert time.monotonic() < deadline, "the loop is still waiting"
        select.select([rank.loop.socket for rank in ranks], [], [], 0.1)
        for rank in ranks:
            rank.loop.update()


def measure(*ranks):
    """Each rank's result, from one common window. The programs are killed."""
    pump_until(ranks, lambda loop: loop.warm_up())
    pump_until(ranks, lambda loop: loop.run(1.0))
    if ranks[0].loop.can_be_hurried:
        seconds, steps = zip(*(rank.loop.progress() for rank in ranks), strict=True)
        most = None if None in steps else max(steps)
        pump_until(ranks, lambda loop: loop.hurry(max(seconds), most))
    pump_until(ranks, lambda loop: loop.pause())
    for rank in ranks:
        rank.kill()
    return [rank.loop.result() for rank in ranks]
