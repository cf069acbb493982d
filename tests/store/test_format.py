"""`format1/` is a real sweep of format 1, with `report.json` as it read then. Never edit them."""

import json
import shutil
from pathlib import Path

import pytest

from expt.store.records import FORMAT

FIXTURE = Path(__file__).with_name("format1")


def holds(now, then):
    """Whether everything that was reported then is still there. More may have been added."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then) if isinstance(then, float) else then)


def migrated(report):
    """A released report with today's keys: `workload.revision` is gone, and what `tf32=true` did
    then is spelled null."""
    for trial in report["trials"]:
        trial["config"]["workload"].pop("revision", None)
        precision = trial["config"]["precision"]
        if precision.get("tf32"):
            precision["tf32"] = None
    return report


@pytest.fixture
def sweep(shell):
    return shutil.copytree(FIXTURE / "sweep", shell.path / "outputs/old")


def test_a_format_1_sweep_opens_whole(shell, sweep):
    done = shell.run("report", sweep, "--json")
    assert not done.stderr
    then = migrated(json.loads((FIXTURE / "report.json").read_text()))
    assert holds(json.loads(done.stdout), then)
    assert not holds(json.loads(done.stdout), {"trials": []})


def test_a_format_1_sweep_can_be_drawn_synced_and_compared(shell, sweep):
    shell.run("sync", sweep, whole=True)
    assert "data:image/png" in (sweep / "report.html").read_text()
    assert {match["ratio"] for match in shell.json("compare", sweep, sweep)["trials"]} == {1, None}


def test_a_later_format_asks_for_an_upgrade(shell, sweep):
    manifest = json.loads((sweep / "sweep.json").read_text())
    (sweep / "sweep.json").write_text(json.dumps(manifest | {"format": FORMAT + 1}))
    assert "Upgrade" in shell.run("report", status=2).stderr
