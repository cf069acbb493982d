"""Signals to random processes at random moments, in every kind of run. KILLS says how many.

`make kills` sends 1,000. The choices are seeded, but what they hit depends on the machine.
"""

import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from tests.support import PROGRAMS, PYTHON, WRITES_HERE, until

KILLS = int(os.environ.get("KILLS", "50"))
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
MOST_KILLS_A_RUN = 12
RATE = r"workload.metric='rate: (\S+)'"
# Each launch leaves a child behind, and prints a number that is its alone.
WORK = ("--", "sh", "-c", "sleep 500 & sleep 0.05; echo rate: $$")
ROUNDS = ("+vars.i=1,2,3", "measure.repeats=6")
SHORT = ("measure.seconds=0.2", "measure.warmup=0.02", "+vars.i=1,2", "measure.repeats=4")


class FaultInjector:
    def __init__(self, shell, seed):
        self.shell, self.chance, self.kills = shell, random.Random(seed), Counter()
        self.interrupted = set()

    def run(self, arguments, longest_pause, until_it_ends=False):
        """Start `arguments()` again and again under kills, until it ends well or has had enough.

        Whenever expt has ended, nothing of it may be left, and no good record may have changed.
        """
        most, kept = self.kills.total() + MOST_KILLS_A_RUN, self.good_records()
        while self.kills.total() < most:
            process, before = self.shell.start(*arguments()), self.kills.total()
            while not self.has_ended(process, self.chance.uniform(0, longest_pause)):
                if self.kills.total() < most or until_it_ends:
                    self.send_signal()
            until(lambda: not self.shell.processes(), seconds=10)
            errors = process.communicate()[1].partition("its last lines")[0]
            # Python itself prints one for a SIGINT that comes before expt's first line.
            assert "Traceback" not in errors or "KeyboardInterrupt" in errors, errors
            assert process.returncode == 0 or self.kills.total() > before, errors
            assert kept.items() <= self.good_records().items()
            kept = self.good_records()
            if process.returncode == 0:
                return

    def has_ended(self, process, seconds):
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        return process.returncode is not None

    def send_signal(self):
        if self.chance.random() < 0.15:
            self.kills["all of expt at once"] += bool(self.shell.kill_all_of_expt())
        elif pids := sorted(self.shell.processes()):
            number, pid = self.chance.choice(SIGNALS), self.chance.choice(pids)
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
                self.kills[number.name] += 1
                if number == signal.SIGINT:
                    self.interrupted.add(pid)

    def good_records(self):
        paths = self.shell.path.glob("outputs/*/launches/t*.json")
        return {path: data for path in paths if b'"status":"ok"' in (data := path.read_bytes())}

    def sweep(self, *arguments, longest_pause):
        """Run a sweep under kills, and return its launches once it has been resumed without any."""

        def next_command():
            is_stored = any(self.shell.path.glob("outputs/*/sweep.json"))
            return ("resume", "--retry") if is_stored else arguments

        self.run(next_command, longest_pause)
        return self.shell.json(*next_command())


def whole(report, repeats):
    """Each trial has every launch once, and none has failed. Returns them all."""
    assert [len(trial["launches"]) for trial in report["trials"]] == repeats
    for trial in report["trials"]:
        assert len({launch["repeat"] for launch in trial["launches"]}) == len(trial["launches"])
    launches = [launch for trial in report["trials"] for launch in trial["launches"]]
    assert {launch["status"] for launch in launches} == {"ok"}
    return launches


def check_rates(shell, launches):
    for launch in launches:
        assert f"rate: {launch['throughput']:.0f}" in shell.log(launch)


def command(injector):
    report = injector.sweep(RATE, *ROUNDS, *WORK, longest_pause=1.5)
    check_rates(injector.shell, whole(report, [6] * 3))


def script(injector):
    """Real Keras, forked warm, whose steps of 32 samples take 30 ms at least."""
    program = ("--", PYTHON, PROGRAMS / "scripts/fit_arrays.py")
    keys = ("workload=script", WRITES_HERE, "workload.max_warmup=0.2", *SHORT)
    past_the_loop = injector.shell.path / "after_the_loop"
    past_the_loop.write_text("")
    for launch in whole(injector.sweep(*keys, *program, longest_pause=8), [4] * 2):
        (rank,) = launch["ranks"]
        assert rank["steps"] >= 5
        assert 0 < launch["throughput"] <= 1.03 * 32 / 0.03
    # Python runs `finally` on a SIGINT sent to the script itself. Nothing else may make it run.
    assert set(map(int, past_the_loop.read_text().split())) <= injector.interrupted


def turns(injector):
    """Two launches of two ranks each, whose steps use 2 ms of CPU."""
    target = f"workload.target={PROGRAMS / 'turns.py'}:logged"
    keys = ("workload=python", target, "placement.ranks=2", "measure.interleave=true", *SHORT)
    launches = whole(injector.sweep(*keys, longest_pause=5), [4] * 2)
    assert all(0 < launch["throughput"] <= 1.03 * 2 / 0.002 for launch in launches)


def extend(injector):
    shell, more = injector.shell, ("extend", "vars.i=2,3")
    shell.run(RATE, "+vars.i=1", "measure.repeats=6", *WORK)
    injector.run(lambda: injector.chance.choice([more, more, ("resume", "--retry")]), 1.5)
    shell.run(*more, status=None)
    check_rates(shell, whole(shell.json("resume", "--retry"), [12, 6, 6]))


def explain(injector):
    shell = injector.shell
    before = shell.json("+vars.nap=0.1,0.2", "measure.repeats=1", "--", "sleep", "${vars.nap}")
    asked = ("explain", "--against", "vars.nap=0.2")
    injector.run(lambda: asked, 1.5)
    short, long = shell.json(*asked)["trials"]
    assert short["step_ms"] >= 100
    assert long["step_ms"] >= 200
    assert whole(shell.json("report"), [1, 1]) == whole(before, [1, 1])


def execute(injector):
    shell, rendezvous = injector.shell, injector.chance.choice(["none", "mpi"])
    job = ("placement.ranks=2", f"workload.rendezvous={rendezvous}", "measure.repeats=1")
    before = shell.json(*job, "--", "true")
    endless = ("exec", shell.folder().path, "--", "sh", "-c", "sleep 500 & exec sleep 500")
    injector.run(lambda: endless, 1.2, until_it_ends=True)
    shell.run("exec")
    assert shell.json("report")["trials"] == before["trials"]


SHARES = {command: 0.2, script: 0.1, turns: 0.14, extend: 0.2, explain: 0.16, execute: 0.2}


@pytest.mark.parametrize("kind", SHARES, ids=lambda kind: kind.__name__)
def test_kills_lose_nothing_count_nothing_twice_and_leave_nothing_running(shell, kind):
    kills, seeds = Counter(), itertools.count()
    while kills.total() < KILLS * SHARES[kind]:
        injector = FaultInjector(shell, next(seeds))
        kind(injector)
        assert not shell.processes()
        kills += injector.kills
        shutil.rmtree(shell.path / "outputs")
    print(f"{kills.total()} kills: {dict(kills)}")
