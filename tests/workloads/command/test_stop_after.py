"""`workload.stop_after` on commands that would run for ever."""

import itertools

import pytest

from expt.workloads.command.expressions import ExpressionReader
from expt.workloads.command.output_loop import OutputLoop
from tests.support import PROGRAMS, PYTHON, WRITES_HERE

RATE = r"workload.metric='rate: (\S+)'"
SLICE = (WRITES_HERE, "workload.stop_after=1", "measure.repeats=1", "measure.timeout=120")
# After a start-up that keeps a core busy, it prints without flushing.
PYTHON_LOOP = """
import time
while time.process_time() < 0.6: pass
print("rate: 1")
while not time.sleep(0.05): print("rate: 50")
"""
PERL_LOOP = 'print "rate: 1\\n"; for (;;) { select undef, undef, undef, 0.05; print "rate: 50\\n" }'
TQDM_LOOP = """
import itertools, time, tqdm
n = 0
tqdm.std.time = lambda: n / 20
for n in tqdm.tqdm(itertools.count(1)): time.sleep(0.002)
"""


def loop_on(clock, **options):
    reader = ExpressionReader(r"rate: (\S+)", 1, None, "steps")
    return OutputLoop(reader, 1, [], now=lambda: clock[0], **{"stop_after": 2} | options)


def test_the_slice_opens_after_the_first_kept_match_and_lasts_as_long_as_asked():
    loop, found = loop_on(clock := [0]), []
    for clock[0], line in enumerate(["loading", "rate: 1", "rate: 50"]):
        loop.read_line(line)
        found.append(loop.warm_up())
    assert (found, loop.first_figure_at) == ([False, False, True], 2)
    for clock[0], is_over in ((10, False), (11.99, False), (12, True)):
        assert loop.run(1.0) == is_over


@pytest.mark.parametrize("options", [{}, {"sets_pace": False}, {"stop_after": None}])
def test_a_rank_that_was_silent_when_the_slice_opened_or_sets_no_pace_never_ends_it(options):
    loop = loop_on(clock := [0], **options)
    for _ in range(2 if options else 0):
        loop.read_line("rate: 50")
    assert not (loop.warm_up() or loop.run(1.0))
    clock[0] = 100
    for _ in range(2):
        loop.read_line("rate: 50")
    assert not loop.run(1.0)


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
    assert seen["user_seconds"] < 0.3
    assert not (shell.path / "after").exists()
    assert not shell.processes()


def test_an_unfinished_tqdm_bar_is_read(shell):
    trial = shell.trial("workload.metric=tqdm", *SLICE, "--", PYTHON, "-c", TQDM_LOOP)
    assert trial["throughput"] == pytest.approx(20, rel=trial["launches"][0]["rounding"])


def test_an_unfinished_keras_bar_is_read(shell):
    command = ("--", PYTHON, PROGRAMS / "scripts/fit_arrays.py", "--rows", "3200000")
    trial = shell.trial("workload.metric=keras", *SLICE, *command)
    times = [float(x.split()[0]) for x in (shell.path / "steps.log0").read_text().splitlines()]
    longest = max(later - earlier for earlier, later in itertools.pairwise(times))
    assert 1 / (longest + 0.001) <= trial["throughput"] <= 1 / 0.03


@pytest.mark.parametrize(("reduce", "printing"), [("rank0", 0), ("one", 1)])
def test_ranks_that_print_nothing_are_ended_with_the_one_that_does(shell, reduce, printing):
    loop = f"while sleep 0.05; do [ $EXPT_RANK = {printing} ] && echo rate: 5; done"
    job = ("placement.ranks=2", f"workload.reduce={reduce}")
    assert shell.trial(RATE, *SLICE, *job, "--", "sh", "-c", loop)["throughput"] == 5


def test_half_a_number_at_the_end_is_not_read(shell):
    script = "echo rate: 500; printf 'rate: 5'; sleep 500"
    assert shell.trial(RATE, *SLICE, "--", "sh", "-c", script)["throughput"] == 500


def test_a_rank_that_prints_nonsense_ends_the_others_slice_at_once(shell):
    loop = "while sleep 0.05; do [ $EXPT_RANK = 1 ] && echo rate: nonsense || echo rate: 5; done"
    job = ("placement.ranks=2", "workload.reduce=sum", "workload.stop_after=1000")
    assert "nonsense" in shell.trial(RATE, *SLICE, *job, "--", "sh", "-c", loop, status=1)["error"]
