import shutil
from dataclasses import replace

import pytest

from expt.driver import planning
from expt.store import moves, named_files
from expt.store.folder import SweepStore
from tests.tracking.sweeps import store_made_up


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Makes a sweep in the folder `old`, whose command has paths inside and beside that."""

    def make(outputs="outputs"):
        (old := tmp_path / "old").mkdir()
        (old / "a.sh").touch()
        with monkeypatch.context() as inside:
            inside.chdir(old)
            words = [f"outputs={outputs}", "--", "sh", f"{old}/a.sh", f"-o={old}/x", f"{old}er"]
            store = store_made_up(old / outputs, "s", words, lambda trial: [1.0])
            (trial,) = store.sweep.trials
            files = named_files.digests([trial.config])
        store.set_sweep(replace(store.sweep, directory=str(old), files=files))
        store.set_spec(0, planning.Planner([trial]).plan(trial).spec)
        return old

    return make


def check_runs_in(folder, directory):
    store = SweepStore(folder)
    argv = ("sh", f"{directory}/a.sh", f"-o={directory}/x", f"{directory.parent}/older")
    assert store.sweep.directory == str(directory)
    assert store.sweep.trials[0].config.workload.argv == store.spec(0).program.argv == argv


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_project_that_was_moved_or_copied_runs_in_its_new_place(project, tmp_path, move):
    new, newer = tmp_path / "new é", tmp_path / "newer"
    move(project(), new)
    check_runs_in(new / "outputs/s", new)
    SweepStore(new / "outputs/s").record_move()
    move(new, newer)
    check_runs_in(newer / "outputs/s", newer)


def test_a_sweep_that_was_moved_without_its_project_still_runs_there(project, tmp_path):
    old = project()
    (tmp_path / "archive").mkdir()
    shutil.move(old / "outputs", tmp_path / "archive")
    check_runs_in(tmp_path / "archive/outputs/s", old)


def test_a_project_that_left_its_sweeps_behind_is_found_from_inside(project, tmp_path, monkeypatch):
    new = project(outputs=tmp_path / "scratch").rename(tmp_path / "new")
    monkeypatch.chdir(new)
    check_runs_in(tmp_path / "scratch/s", new)


def test_a_path_whose_folder_stayed_behind_stays(tmp_path):
    (tmp_path / "env").mkdir()
    paths = [f"{tmp_path}/env/python", f"sqlite:///{tmp_path}/m.db", f"/other{tmp_path}/x"]
    expected = [paths[0], "sqlite:////new/m.db", paths[2]]
    assert moves.rebased(paths, str(tmp_path), "/new") == expected
