"""Real launches that take turns."""

import itertools
import re
import signal
import time

import pytest

from tests.support import BRIEF, PROGRAMS, WRITES_HERE, by_name, until

LOGGED = ("workload=python", WRITES_HERE, f"workload.target={PROGRAMS / 'turns.py'}:logged")
# What turns.py plants at its 80th step falls in the window, however slowly the steps run.
WINDOW = ("measure.seconds=0.4", "measure.min_steps=120")
SHORT = ("measure.repeats=1", *WINDOW, "measure.warmup=0.02")
FORCED = "measure.interleave=true"


def ways(report):
    launches = {t["varied"]["workload.args.kind"]: t["launches"] for t in report["trials"]}
    return {kind: launch["interleaving"] for kind, (launch,) in launches.items()}


def steps_of(shell, launch, rank):
    lines = shell.log(launch, rank["rank"]).splitlines()
    return [tuple(map(float, line.split()[1:])) for line in lines if line.startswith("STEP")]


def check_turns(shell, report, fewest_changes):
    """No two launches' steps overlap, and they alternate. Returns the launches."""
    launches = [launch for trial in report["trials"] for launch in trial["launches"]]
    steps = sorted(
        (*step, launch["id"])
        for launch in launches
        for rank in launch["ranks"]
        for step in steps_of(shell, launch, rank)
    )
    ended, changes = 0, 0
    for (_, end, owner), (start, _, following) in itertools.pairwise(steps):
        ended = max(ended, end)
        assert owner == following or start >= ended
        changes += owner != following
    assert changes >= fewest_changes
    return launches


def test_launches_of_one_and_two_ranks_take_turns_and_only_their_own_are_counted(shell):
    start = time.monotonic()
    report = shell.json(*LOGGED, *SHORT, "placement.ranks=1,2", "+vars.i=1,2", FORCED)
    launches = check_turns(shell, report, 20)
    assert sum(launch["seconds"] for launch in launches) < time.monotonic() - start
    for launch in launches:
        assert launch["interleaving"]["launches"] == 4
        assert launch["interleaving"]["turns"] > 5
        for rank in launch["ranks"]:
            seen, own = rank["observed"], steps_of(shell, launch, rank)
            assert 120 <= rank["steps"] < len(own)
            assert 0.4 <= rank["steps"] / rank["throughput"] <= seen["seconds"]
            assert seen["readings"]["paused_seconds"] > 2 * 0.4  # the other three's windows
            assert rank["throughput"] <= 1 / 0.002
    assert any("The launches took turns" in note for note in report["notes"])


def test_auto_leaves_out_what_turns_could_bias_and_says_why(shell):
    kinds = "plain,other,thread,socket,late_thread"
    report = shell.json(*LOGGED, *SHORT, f"+workload.args.kind={kinds}")
    found = ways(report)
    assert [found[kind]["launches"] for kind in ("plain", "other")] == [2, 2]
    for kind, words in {
        "thread": "threads or processes",
        "socket": "sockets",
        "late_thread": "works while it waits",
    }.items():
        assert (found[kind]["turns"], words in found[kind]["left_out"]) == (0, True)
        assert any(re.search(rf"kind={kind}\b.*{words}", note) for note in report["notes"])


def test_a_prefetching_input_is_left_out_and_is_a_warning_if_forced(shell):
    target = f"workload.target={PROGRAMS / 'turns.py'}:prefetching"
    report = shell.json("workload=python", target, *SHORT, "+vars.i=1,2", f"{FORCED},auto")
    for trial in report["trials"]:
        way, is_forced = trial["launches"][0]["interleaving"], "=true" in trial["name"]
        assert (bool(way["turns"]), way["worked_while_waiting"]) == (is_forced, is_forced)
    assert any("worked while waiting" in text for text in report["conclusion"]["warnings"])


@pytest.mark.sites
def test_a_crash_in_a_turn_costs_only_that_launch_and_lack_of_memory_none(shell):
    sweep = ("+workload.args.kind=plain,crashes,runs_out,other", "placement.ranks=2", FORCED)
    trials = by_name(shell.json(*LOGGED, *SHORT, *sweep, status=1))
    errors = {name.partition("=")[2]: trial["error"] for name, trial in trials.items()}
    assert "rank 1" in errors["crashes"]
    assert "SIGSEGV" in errors.pop("crashes")
    assert set(errors.values()) == {None}
    found = ways({"trials": trials.values()})
    assert [found[kind]["launches"] for kind in ("plain", "other", "runs_out")] == [4, 4, 1]
    assert not shell.processes()


@pytest.mark.sites
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_kill_during_the_turns_leaves_nothing_and_the_round_resumes_whole(shell, number):
    hold = shell.write("hold", "")
    process = shell.start(*LOGGED, *SHORT, "+workload.args.kind=plain,pauses,other", FORCED)
    until((shell.path / "paused").exists)
    process.send_signal(number)
    shell.wait(process, status=None)
    until(lambda: not shell.processes(), seconds=10)
    assert not shell.launched()
    hold.unlink()
    assert [way["launches"] for way in ways(shell.json("resume")).values()] == [3, 3, 3]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_warm_ranks_blas_has_its_size_and_no_thread_of_it_spins(shell, threads):
    target = f"workload.target={PROGRAMS / 'turns.py'}:multiplying"
    trial = shell.trial("workload=python", target, *BRIEF, f"threading.omp={threads}")
    (launch,) = trial["launches"]
    assert launch["start"] == "warm"
    assert f"THREADS 1, THEN BLAS [{threads}]" in shell.log(launch)
