"""`workload.stop_after` on commands that would run for ever."""

import pytest

from tests.support import PROGRAMS, PYTHON, WRITES_HERE

RATE = r"workload.metric='rate: (\S+)'"
SLICE = (WRITES_HERE, "workload.stop_after=1", "measure.repeats=1", "measure.timeout=120")
# After a start-up that keeps a core busy, it prints without flushing.
PYTHON_LOOP = """
import time
while time.process_time() < 1.5: pass
print("rate: 1")
while not time.sleep(0.05): print("rate: 50")
"""
PERL_LOOP = 'print "rate: 1\\n"; for (;;) { select undef, undef, undef, 0.05; print "rate: 50\\n" }'
TQDM_LOOP = """
import itertools, time, tqdm
start = time.monotonic()
for n in tqdm.tqdm(itertools.count(1)): time.sleep(max(start + n / 20 - time.monotonic(), 0))
"""


@pytest.mark.parametrize(
    "command",
    [
        (PYTHON, "-c", PYTHON_LOOP),
        ("sh", "-c", '"$@" | cat; touch after', "sh", PYTHON, "-c", PYTHON_LOOP),
        ("perl", "-e", PERL_LOOP),
    ],
    ids=["python", "through a pipe", "buffered"],
)
def test_a_command_is_ended_as_a_success_and_only_its_slice_is_observed(shell, command):
    trial = shell.trial(RATE, "workload.skip=1", *SLICE, "--", *command)
    (launch,) = trial["launches"]
    seen = launch["ranks"][0]["observed"]
    assert trial["throughput"] == pytest.approx(50)
    assert shell.log(launch).count("rate") < 200  # a buffer holds 400
    assert seen["seconds"] >= 1
    assert seen["user_seconds"] < 0.5
    assert not (shell.path / "after").exists()
    assert not shell.processes()


def test_an_unfinished_tqdm_bar_is_read(shell):
    options = ("workload.metric=tqdm", *SLICE, "workload.stop_after=3")
    trial = shell.trial(*options, "--", PYTHON, "-c", TQDM_LOOP)
    assert trial["throughput"] == pytest.approx(20, rel=trial["launches"][0]["rounding"])


def test_an_unfinished_keras_bar_is_read(shell):
    command = ("--", PYTHON, PROGRAMS / "scripts/fit_arrays.py", "--rows", "3200000")
    trial = shell.trial("workload.metric=keras", *SLICE, *command)
    times = [float(x.split()[0]) for x in (shell.path / "steps.log0").read_text().splitlines()]
    assert trial["throughput"] == pytest.approx((len(times) - 1) / (times[-1] - times[0]), rel=0.15)


@pytest.mark.parametrize(("reduce", "printing"), [("rank0", 0), ("one", 1)])
def test_ranks_that_print_nothing_are_ended_with_the_one_that_does(shell, reduce, printing):
    loop = f"while sleep 0.05; do [ $EXPT_RANK = {printing} ] && echo rate: 5; done"
    job = ("placement.ranks=2", f"workload.reduce={reduce}")
    assert shell.trial(RATE, *SLICE, *job, "--", "sh", "-c", loop)["throughput"] == 5


def test_half_a_number_at_the_end_is_not_read(shell):
    script = "echo rate: 500; printf 'rate: 5'; sleep 500"
    assert shell.trial(RATE, *SLICE, "--", "sh", "-c", script)["throughput"] == 500
