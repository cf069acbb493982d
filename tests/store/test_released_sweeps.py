"""`format*/` hold real sweeps of releases, each with its `report.json` as it read then. Never edit
them. `format1_extended` is a search that 27c1b14 ran and extended, `format1_3e5c45c` is that
release's, `format2` is cc5d2e1's, `format3` is 3f36f6a's, and the rest are aef6e3b's."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from expt.cli.main import main
from expt.store.folder import SweepStore
from tests.store.test_format import holds, migrated

TUNED, STOPPED = "format1_tuning/finished", "format1_tuning/stopped"
UNFINISHED, EXTENDED = "format1_unfinished", "format1_extended"
GRID, SEARCH = "format1_3e5c45c/grid", "format1_3e5c45c/search"
SECOND, SCRIPT = "format2/search", "format3/script"
LAUNCHES = {TUNED: 14, STOPPED: 2, UNFINISHED: 2, EXTENDED: 15, GRID: 4, SEARCH: 7, SECOND: 7}
LAUNCHES[SCRIPT] = 6


def copy_of(shell, name):
    return shutil.copytree(Path(__file__).parent / name / "sweep", shell.path / "outputs/old")


def launches(report):
    return [launch for trial in report["trials"] for launch in trial["launches"]]


def movable_copy(shell, name):
    """A copy that runs its launches in the shell's folder."""
    sweep = copy_of(shell, name)
    manifest = json.loads((sweep / "sweep.json").read_text())
    (sweep / "sweep.json").write_text(json.dumps(manifest | {"directory": str(shell.path)}))
    return sweep


def resumed(shell, name):
    """The report after `resume`, which must leave the stored records as they were."""
    sweep = movable_copy(shell, name)
    stored = {path: path.read_bytes() for path in sweep.glob("launches/*")}
    report = shell.json("resume", sweep)
    assert len(stored) == LAUNCHES[name]
    assert stored == {path: path.read_bytes() for path in stored}
    return report


@pytest.mark.parametrize("name", LAUNCHES)
def test_it_opens_whole(shell, name):
    done = shell.run("report", copy_of(shell, name), "--json")
    then = json.loads((Path(__file__).parent / name / "report.json").read_text())
    assert "warning" not in done.stderr
    assert len(launches(then)) == LAUNCHES[name]
    assert holds(json.loads(done.stdout), migrated(then))


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.mark.parametrize("name", LAUNCHES)
def test_it_syncs(shell, empty_store, name):
    from mlflow import MlflowClient

    sweep = copy_of(shell, name)
    shutil.copy(empty_store, sweep.parent)
    assert main(["sync", str(sweep)]) == 0
    then = json.loads((Path(__file__).parent / name / "report.json").read_text())
    client = MlflowClient(f"sqlite:///{shell.path}/outputs/mlflow.db")
    experiment = client.get_experiment_by_name("script" if name == SCRIPT else "command")
    runs = client.search_runs([experiment.experiment_id])
    named = {run.data.tags.get("trial", run.info.run_name): run for run in runs}
    assert {name: run.data.metrics.get("throughput") for name, run in named.items()} == {
        then["sweep"]: None,
        **{trial["name"]: trial["throughput"] for trial in then["trials"]},
    }


def test_a_finished_search_stays_finished(shell):
    report = resumed(shell, TUNED)
    assert len(launches(report)) == LAUNCHES[TUNED]
    assert report["tuning"]["gain"] == pytest.approx(2.3)


def test_an_extended_search_keeps_the_added_winner(shell):
    report = resumed(shell, EXTENDED)
    assert len(launches(report)) == LAUNCHES[EXTENDED]
    assert report["tuning"]["chosen"] == "vars.batch=8"


def test_a_stopped_search_goes_on_to_its_winner(shell):
    tuning = resumed(shell, STOPPED)["tuning"]
    assert (tuning["gain"], tuning["beats_stock"]) == (pytest.approx(2.3), True)


def test_missing_launches_are_read_as_the_stored_ones_were(shell):
    """The command prints rates of 100 and 10, of which the first release took the plain mean."""
    assert [launch["throughput"] for launch in launches(resumed(shell, UNFINISHED))] == [55] * 4


def test_a_sweep_that_named_a_revision_can_be_extended_and_still_opens(shell):
    sweep = movable_copy(shell, GRID)
    report = shell.json("extend", sweep, "vars.batch=4")
    assert [round(trial["throughput"], -3) for trial in report["trials"]] == [1000, 2000, 4000]
    assert [trial.hid_gpus_unasked for trial in SweepStore(sweep).sweep.trials] == [True] * 3


@pytest.mark.parametrize("verb", [["resume"], ["extend", "measure.repeats=3"]])
def test_a_retired_method_gets_no_more_launches_and_names_the_command_to_run(shell, verb):
    sweep = movable_copy(shell, UNFINISHED)
    manifest = (sweep / "sweep.json").read_text().replace(r"rate: (\\S+)", "keras")
    (sweep / "sweep.json").write_text(manifest)
    said = shell.run(verb[0], sweep, *verb[1:], status=2).stderr
    assert f"\n  expt {shlex.join(json.loads(manifest)['command'])}\n" in said
    assert (sweep / "sweep.json").read_text() == manifest
    assert len(list(sweep.glob("launches/*"))) == LAUNCHES[UNFINISHED]
