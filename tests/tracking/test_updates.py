import json
from pathlib import Path

import pytest

from expt.driver import state
from expt.store.folder import SweepStore
from expt.tracking import address, artifacts, locations, sync
from tests.support import launch_of
from tests.tracking.sweeps import store_made_up

pytestmark = pytest.mark.slow


def synced(folder):
    """The trials' runs by name, after a sync of the sweep in this folder."""
    from mlflow import MlflowClient

    store = SweepStore(folder)
    tracking = address.resolve(store, folder.parent)
    experiment = sync.sync(store, state.result_of(store), tracking, list).experiment
    runs = MlflowClient(tracking.uri).search_runs([experiment], sync.trials_filter(store.sweep.id))
    return {run.info.run_name: run for run in runs}


def stored(outputs, name):
    arguments = ["workload.batch=1,2", "measure.repeats=2"]
    return store_made_up(outputs, name, arguments, lambda trial: [5.0 + trial.index] * 2)


def trial_file(run):
    return json.loads(Path(locations.folder_of(run.info.artifact_uri), "trial.json").read_text())


def test_artifacts_follow_a_project_that_was_moved(tmp_path):
    old, new = tmp_path / "old place", tmp_path / "new%place"
    synced(stored(old / "outputs", "first").path)
    old.rename(new)
    runs = [*synced(stored(new / "outputs", "second").path).values()]
    runs += synced(new / "outputs/first").values()
    assert [trial_file(run)["status"] for run in runs] == ["ok"] * 4
    assert not old.exists()


def test_in_a_large_sweep_a_trial_with_no_new_launch_gets_only_its_standing(tmp_path, monkeypatch):
    monkeypatch.setattr(artifacts, "copies_charts", lambda _: False)
    store, written, write = stored(tmp_path, "s"), [], artifacts.write_trial
    synced(store.path)
    for repeat in range(2):
        store.add_launch(launch_of(0, repeat, 12.0, started=60.0))

    def write_trial(into, result, **others):
        written.append(result.trial.name)
        write(into, result, **others)

    monkeypatch.setattr(artifacts, "write_trial", write_trial)
    overtaken = synced(store.path)["workload.batch=2"]
    assert written == ["workload.batch=1"]
    assert (overtaken.data.tags["row"], overtaken.data.tags["verdict"]) == ("2", "slower")
    assert trial_file(overtaken)["ratio_to_best"] == 0.5
