"""What `expt extend` decides and what follows from it, on made-up launches."""

import errno
from dataclasses import replace
from pathlib import Path

import pytest

from expt import limits
from expt.analysis.scheduling import schedule
from expt.analysis.summary import results
from expt.config import freeze
from expt.driver import extending, running, state
from expt.driver.publishing import Output
from expt.errors import BadInput
from expt.report import document
from expt.store import folder
from expt.store.records import JobRecord, JobState, SearchState, Status
from tests.support import launch_of
from tests.tracking.sweeps import store_made_up


@pytest.fixture(autouse=True)
def nothing_is_launched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(running, "resume", lambda store, _, retry: state.result_of(store))


def finished(values="1,10", *arguments, repeats=3):
    """A sweep in which each trial's throughput is its `vars.n`."""
    words = [f"+vars.n={values}", f"measure.repeats={repeats}", "--", "echo", "${vars.n}"]
    return store_made_up(
        Path("outputs"), "s", [*words, *arguments], lambda x: [x.config.vars["n"]] * repeats
    )


def searched(rounds):
    """A search whose winner, `vars.n=10`, got this many rounds of confirmation."""
    store = finished()
    for launch in store.path.glob("launches/*"):
        launch.unlink()
    for number in range(rounds + 1):
        for trial, value in enumerate((1, 10)):
            store.add_launch(
                launch_of(trial, number, value, None, "confirm" if number else "search")
            )
    store.set_sweep(replace(store.sweep, stock=0))
    store.set_search_state(SearchState(winner=1, is_over=True))
    return store


def extend(store, *words):
    return extending.extend(store, words, Output.NONE)


def launch_the_rest(store, *, works):
    history = schedule.by_trial(store.launches())
    for key in schedule.due_launches(store.sweep, history, store.search_state()):
        value = store.sweep.trials[key.trial].config.vars["n"] if works else None
        store.add_launch(launch_of(key.trial, key.repeat, value, None, key.phase))
    return state.result_of(store)


@pytest.mark.parametrize("words", [["vars.n=5"], ["measure.repeats=5"]])
@pytest.mark.parametrize("make", [finished, lambda: searched(3)])
def test_a_finished_result_stands_when_added_launches_wait_die_or_fail(make, words):
    store = make()
    assert extend(store, *words).best().trial.index == 1
    store.add_job(JobRecord("2", (0, 1), 0.0))
    store.set_end("2", JobState(Status.FAILED, "its node went down"))
    assert state.result_of(store).best().trial.index == 1
    result = launch_the_rest(store, works=False)
    best = result.best()
    assert (best.trial.index, best.status, best.values) == (1, Status.OK, (10, 10, 10))
    assert result.status == Status.FAILED
    assert "failed" in {launch["status"] for launch in document.trial(best)["launches"]}
    assert "The earlier results stand" in " ".join(document.conclusion(result)["warnings"])
    if not result.tuning:
        assert results.ranking_only(store.sweep, store.launches(), {}).best().trial.index == 1


def test_a_trial_that_failed_in_its_own_launches_stays_failed():
    store = finished()
    store.add_launch(launch_of(1, 2, None))
    extend(store, "measure.repeats=5")
    assert launch_the_rest(store, works=True).best().trial.index == 0


def test_the_command_that_an_undecided_search_gives_settles_it():
    store = searched(0)
    sentence = document.conclusion(state.result_of(store))["sentence"]
    extend(store, sentence.split("`")[1].split()[-1])
    tuning = launch_the_rest(store, works=True).tuning
    assert (tuning.chosen.trial.index, tuning.beats_stock, tuning.rounds) == (1, True, 3)


def test_one_more_value_composes_one_trial_however_many_there_are(monkeypatch):
    store, calls, compose = finished("range(1,41)", repeats=1), [], freeze.freeze
    monkeypatch.setattr(freeze, "freeze", lambda *given: calls.append(1) or compose(*given))
    monkeypatch.setattr(limits, "TRIALS", 42)
    assert len(extend(store, "vars.n=41,42").trials) == 42
    assert len(calls) == 3  # the parent, and each child


@pytest.mark.parametrize(
    ("limit", "size", "word"), [("LAUNCHES", 9, "measure.repeats=5"), ("TRIALS", 3, "vars.n=2,3")]
)
def test_the_limits_count_what_the_sweep_has_already(monkeypatch, limit, size, word):
    store = finished()
    monkeypatch.setattr(limits, limit, size)
    with pytest.raises(BadInput, match=f"beyond the limit of {size}"):
        extend(store, word)


@pytest.mark.parametrize("word", ["vars.n=5", "measure.repeats=5"])
def test_a_secret_that_is_not_exported_is_asked_for_before_anything_is_stored(monkeypatch, word):
    monkeypatch.setenv("MY_TOKEN", "s3cr3t-Value-0192837465")
    store = finished("1,10", "${oc.env:MY_TOKEN}")
    monkeypatch.delenv("MY_TOKEN")
    with pytest.raises(BadInput, match=r"Export (it as )?MY_TOKEN"):
        extend(store, word)
    assert not folder.SweepStore(store.path).sweep.extensions


def test_a_full_disk_is_said_in_words(monkeypatch):
    def write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = finished()
    monkeypatch.setattr(folder, "write_atomically", write)
    with pytest.raises(BadInput, match=r"No space left on device.*Free some space"):
        extend(store, "vars.n=5")
