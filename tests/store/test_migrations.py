"""Forms of format 1 that no fixture has, made by changing the fixtures' copies."""

import json
import shutil
from pathlib import Path

import pytest

from expt.analysis.decision import comparison
from expt.store import explanations
from expt.store.folder import SweepStore
from expt.store.records import JobState, LaunchKey, Status
from tests.support import result_of

HERE = Path(__file__).parent
FIRST, LATEST = "format1_unfinished", "format1_3e5c45c/grid"
MODEL = {"name": "model", "path": "m.keras"}


def stored_trial(folder, fixture, overrides=(), **sections):
    """A fixture's first trial, had it been stored with another workload or other keys."""
    manifest = json.loads((HERE / fixture / "sweep/sweep.json").read_text())
    trial = manifest["trials"][0]
    for name, keys in sections.items():
        trial["config"][name] = keys if "name" in keys else trial["config"][name] | keys
    trial["overrides"][:0] = overrides
    (folder / "sweep.json").write_text(json.dumps(manifest))
    return SweepStore(folder).sweep.trials[0]


@pytest.fixture
def search(tmp_path):
    return shutil.copytree(HERE / "format1_tuning/finished/sweep", tmp_path / "search")


def delete_launches(folder, is_deleted):
    for record in SweepStore(folder).launches():
        if is_deleted(record.key):
            (folder / f"launches/{record.key.stem}.json").unlink()


def test_keys_that_did_not_exist_get_the_values_that_the_sweep_ran_with(tmp_path):
    first, latest = (stored_trial(tmp_path, name).config for name in (FIRST, LATEST))
    assert (first.workload.framework, first.measure.interleave) == ("tensorflow", False)
    assert (latest.workload.framework, latest.measure.interleave) == ("auto", "auto")
    assert first.shell == latest.shell == {}
    assert stored_trial(tmp_path, FIRST, workload=MODEL).config.workload.max_drift is None


def test_a_script_keeps_the_figure_of_its_steps_and_says_so(tmp_path):
    trial = stored_trial(tmp_path, LATEST, workload={"name": "script", "argv": ["python"]})
    assert (trial.config.workload.whole_job, trial.retired_method) == (False, None)
    assert "of the steps alone" in trial.notes[-1].text


@pytest.mark.parametrize(("time_unit", "average"), [(None, "time"), ("ms", "steps")])
def test_the_plain_mean_of_matches_becomes_the_average_that_takes_it(tmp_path, time_unit, average):
    trial = stored_trial(tmp_path, FIRST, workload={"time_unit": time_unit})
    assert (trial.config.workload.average, trial.retired_method) == (average, None)


@pytest.mark.parametrize(
    ("workload", "intra_op", "is_retired"),
    [
        ({"metric": "keras"}, 0, False),
        ({"metric": "keras", "revision": 1}, 0, True),
        (MODEL, 0, True),
        (MODEL | {"revision": 2}, 0, False),
        (MODEL | {"revision": 2, "path": "m.onnx"}, 0, False),  # its ranks are bound
        (MODEL | {"revision": 2, "path": "m.tflite"}, 0, True),
        (MODEL | {"revision": 2, "path": "m.tflite"}, 2, False),
    ],
)
def test_only_a_method_that_is_gone_is_retired(tmp_path, workload, intra_op, is_retired):
    trial = stored_trial(tmp_path, LATEST, workload=workload, threading={"intra_op": intra_op})
    assert bool(trial.retired_method) == is_retired


def test_a_retired_method_is_named_in_the_notes_and_in_a_comparison(tmp_path):
    old, new = (stored_trial(tmp_path, LATEST, workload=MODEL | {"revision": n}) for n in (1, 2))
    assert "same batch" in str(old.notes) and not new.notes
    sides = (result_of([trial], lambda _: [1.0, 1.1]) for trial in (old, new))
    (match,) = comparison.compare(*sides, 0.05).trials
    assert match.method_change == (old.retired_method, new.config.workload.measuring_method())


def test_keras_gets_a_caveat_only_where_rounding_was_not_recorded(tmp_path):
    bars = ({"metric": "keras", "revision": n} for n in (1, 2))
    old, new = (stored_trial(tmp_path, LATEST, workload=workload) for workload in bars)
    assert "Keras rounds" in str(old.notes) and not new.notes


def test_gpus_were_hidden_unasked_unless_the_user_named_the_key(tmp_path):
    assert stored_trial(tmp_path, LATEST).hid_gpus_unasked
    assert not stored_trial(tmp_path, LATEST, ["placement.gpus_per_rank=0"]).hid_gpus_unasked
    assert not stored_trial(tmp_path, LATEST, placement={"gpus_per_rank": 1}).hid_gpus_unasked


def test_a_search_that_confirmed_only_the_stock_trial_chose_it(search):
    delete_launches(search, lambda key: key.phase == "confirm" and key.trial != 0)
    state = SweepStore(search).search_state()
    assert (state.winner, state.is_over) == (0, True)


def test_a_search_that_ended_with_nothing_to_confirm_stays_ended(search):
    delete_launches(search, lambda key: key.phase == "confirm")
    state = SweepStore(search).search_state()
    assert (state.winner, state.is_over) == (None, True)


def test_a_search_that_was_stopped_while_confirming_keeps_its_winner(search):
    store = SweepStore(search)
    store.set_end(store.jobs()[0].id, JobState(Status.CANCELLED))
    assert store.search_state().is_over  # no launch is missing
    last = LaunchKey(4, 4, "confirm")
    delete_launches(search, lambda key: key == last)
    state = SweepStore(search).search_state()
    assert (state.winner, state.is_over, state.launches[-1]) == (4, False, last)


def test_recording_a_move_leaves_the_launches_unpaired(tmp_path):
    folder = shutil.copytree(HERE / "format1/sweep", tmp_path / "outputs/old")
    store = SweepStore(folder)
    assert store.sweep.directory == str(tmp_path) and store.moved_from
    store.record_move()
    again = SweepStore(folder)
    assert (again.sweep, again.moved_from) == (store.sweep, None)
    assert {record.is_in_round for record in again.launches()} == {False}


def test_notes_that_were_stored_as_text_keep_their_words_and_their_severity(tmp_path):
    folder = shutil.copytree(HERE / LATEST / "sweep", tmp_path / "sweep")
    texts = ["Timed fit at a.py:3.", "The loop's pace never settled: it slows.", "warning: drift."]
    manifest, launch = folder / "sweep.json", min(folder.glob("launches/t*.json"))
    for path in (manifest, launch):
        stored = json.loads(path.read_text()) | {"notes": texts}
        stored.get("trials", [{}])[0]["notes"] = texts
        path.write_text(json.dumps(stored))
    store = SweepStore(folder)
    why = SweepStore.create(explanations.folder(store), store.sweep).path / "explanation.json"
    fields = {"sweep": "a", "id": "b", "sentence": "", "trials": [], "notes": texts}
    why.write_text(json.dumps(fields))
    (explained,) = explanations.read_all(store)
    for found in (store.sweep, store.sweep.trials[0], store.launches()[0], explained):
        assert list(map(str, found.notes)) == texts
        assert [note.severity for note in found.notes] == ["info", "doubt", "warning"]
    assert not store.damaged
