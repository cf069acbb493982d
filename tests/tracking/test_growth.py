import re

import pytest

from expt.cli import ui
from expt.report.blocks import Picture
from expt.store.folder import SweepStore
from expt.store.records import Sweep
from expt.tracking import artifacts
from expt.tracking.pages import View
from expt.tracking.sync import Synced
from tests.support import result_of, trials_of


@pytest.mark.parametrize(
    ("size", "names"), [(20, {"machine-1.png", "throughput.png"}), (21, {"machine-1.png"})]
)
def test_a_trial_of_a_large_sweep_gets_only_its_own_picture(tmp_path, size, names):
    result = result_of(trials_of(f"workload.batch=range(1,{size + 1})"), lambda trial: [5.0])
    folder, trial = SweepStore.create(tmp_path, result.sweep), result.trials[0]
    pictures = [
        Picture("throughput.png", "", b""),
        Picture("machine-1.png", "", b"", (trial.trial.index,)),
        Picture("machine-2.png", "", b"", (trial.trial.index + 1,)),
    ]
    artifacts.write_trial(tmp_path, trial, folder, pictures)
    assert {path.name for path in tmp_path.glob("pictures/*")} == names


def test_ui_serves_the_latest_sweep_before_it_syncs_the_others(tmp_path, monkeypatch, capsys):
    for name in "abc":
        SweepStore.create(tmp_path, Sweep(name, 0.0, (), ".", trials_of("measure.repeats=1")))
    events = []

    def sync(folder, *_):
        events.append(folder.path.name)
        return Synced("1", [View("matmul", "1", folder.path.name, "")])

    def serve(server, store, on_ready):
        events.append("serving")
        on_ready()

    monkeypatch.setattr(ui.sync, "sync", sync)
    monkeypatch.setattr(ui.ui.Server, "serve", serve)
    ui.main(["--port=0", f"outputs={tmp_path}"])
    said = capsys.readouterr()
    assert events == ["c", "serving", "b", "a"]
    assert re.findall(r"viewStateShareKey=(\w+)", said.out) == ["c", "c", "b", "a"]
    assert "[3/3] Syncing a\nSynced 2 earlier sweeps." in said.err
