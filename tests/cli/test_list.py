import shutil
import subprocess

import pytest

from tests.store.test_released_sweeps import TUNED, copy_of
from tests.support import PYTHON

RATE = r"workload.metric='rate: (\S+)'"


@pytest.fixture(scope="module")
def shell(module_shell):
    for script, rates in (("train.sh", "5,9"), ("other.sh", "70"), ("train.sh", "7")):
        module_shell.write(script, "echo rate: $1")
        command = ("--", "sh", script, "${vars.rate}")
        module_shell.run(RATE, f"+vars.rate={rates}", "measure.repeats=1", *command)
    return module_shell


def test_it_lists_the_newest_first_and_filters_by_text(shell):
    sweeps = shell.json("list")["sweeps"]
    assert [(x["status"], x["throughput"]) for x in sweeps] == [("ok", 7), ("ok", 70), ("ok", 9)]
    _, *rows, highest = shell.run("list", "TRAIN.sh").stdout.splitlines()
    assert [row.split()[0] for row in rows] == [sweeps[0]["sweep"], sweeps[2]["sweep"]]
    assert highest.startswith("Highest: 9 ")
    assert highest.endswith(f"with vars.rate=9, in {sweeps[2]['sweep']}")
    assert "holds 'absent'" in shell.run("list", "absent").stderr


def test_finished_sweeps_are_listed_without_being_analysed(shell):
    argv = [PYTHON, "-X", "importtime", "-m", "expt", "list"]
    imports = subprocess.run(
        argv, cwd=shell.path, capture_output=True, text=True, check=True
    ).stderr
    assert "expt.store.summaries" in imports
    assert "expt.analysis" not in imports


def test_a_stale_summary_an_old_sweep_and_a_damaged_one_are_told_as_they_are(shell, tmp_path):
    outputs = shutil.copytree(shell.path / "outputs", tmp_path / "outputs")
    oldest, middle, _ = sorted(outputs.glob("2*"), key=lambda x: (x / "sweep.json").stat().st_mtime)
    (oldest / "launches/t0001-r00.json").unlink()
    (middle / "sweep.json").write_text("{")
    shutil.move(copy_of(shell, TUNED), outputs / "old")
    found = {x["path"]: x for x in shell.json("list", f"outputs={outputs}")["sweeps"]}
    assert found[str(oldest)]["throughput"] == 5
    assert found[str(middle)]["status"] == "unreadable"
    assert (
        found[str(outputs / "old")]["best"]
        == shell.json("report", outputs / "old")["tuning"]["chosen"]
    )


def test_the_start_or_the_end_of_an_id_names_a_sweep_if_only_one_has_it(shell):
    oldest = shell.json("list")["sweeps"][-1]["sweep"]
    for part in (oldest[-7:], oldest[:-1]):
        assert shell.json("report", part)["sweep"] == oldest
    assert "fits 3 sweeps" in shell.run("report", oldest[:2], status=2).stderr
