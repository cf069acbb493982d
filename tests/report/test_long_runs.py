"""A command that runs long is told how to time a slice of it."""

import pytest

from expt.analysis.summary import results
from expt.errors import FailureKind
from expt.report import progress
from expt.store.records import Failure, Race, SearchState, Sweep
from tests.support import launch_of, trials_of

HINT = "workload.stop_after=SECONDS"
SLICED = ("workload.metric=keras", "workload.stop_after=90")


def sweep_of(*overrides):
    return Sweep("s", 0.0, (), ".", trials_of("measure.repeats=1", *overrides, "--", "true"))


@pytest.mark.parametrize(
    ("overrides", "waiting", "times"), [((), "", 1), (SLICED, "", 0), ((), "queued", 0)]
)
def test_the_hint_comes_once_while_it_runs(overrides, waiting, times, monkeypatch):
    said, now = [], [0.0]
    monkeypatch.setattr(progress, "print_status", lambda text, *_: said.append(text))
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    display = progress.ProgressDisplay(sweep_of(*overrides), [], None, 1)
    for now[0], expected in ((59, 0), (61, times), (200, times)):
        display.update([], waiting)
        assert " ".join(said).count(HINT) == expected


@pytest.mark.parametrize(
    ("launch", "is_hinted"),
    [
        (launch_of(0, 0, 1.0, seconds=59), False),
        (launch_of(0, 0, 1.0, seconds=61), True),
        (launch_of(0, 0, None, failure=Failure(FailureKind.TIMEOUT, "timed out")), True),
    ],
)
def test_the_report_has_it_after_a_long_launch_or_a_timeout(launch, is_hinted):
    notes = results.summarize(sweep_of(), [launch], {}, {}).notes
    assert any(HINT in note.text for note in notes) == is_hinted


def test_a_log_hears_of_the_loop_and_of_a_banked_gain_once_and_is_never_silent(monkeypatch):
    said, now = [], [0.0]
    monkeypatch.setattr(progress, "print_status", lambda text, *_: said.append(text))
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    sweep = sweep_of("+vars.a=1,2")
    display = progress.ProgressDisplay(sweep, [], None, 1)
    search = SearchState(races=(Race(1, gain=2.0),), banked=1)
    for now[0] in range(50):
        display.look(sweep, {0: "timing the loop of fit at train.py:40"}, search)
        display.update([])
    assert said == [
        "Found the loop: fit at train.py:40.",
        "Confirmed so far: vars.a=2, ×2.00.",
        *["… vars.a=1: timing"] * 2,
    ]
