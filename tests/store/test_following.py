import os
from pathlib import Path

import pytest

from expt.analysis.scheduling import schedule
from expt.driver import running
from expt.report.progress import ProgressDisplay
from expt.store import journal
from expt.store.folder import SweepStore
from expt.store.records import Sweep
from tests.support import PROGRAMS, PYTHON, launch_of, trials_of, until

# expt, saying each time that it lists the records.
COUNTING = f"""
import runpy, sys
def count(event, arguments):
    if event in ("os.listdir", "os.scandir") and str(arguments[0]).endswith("/launches"):
        print("LISTED", file=sys.stderr)
sys.addaudithook(count)
sys.argv = sys.argv[sys.argv.index({PYTHON!r}) + 2 :]
runpy.run_path({str(PROGRAMS / "quick_expt.py")!r})
"""


def sweep_of(*arguments):
    return Sweep("s", 0.0, (), ".", trials_of(*arguments))


def test_a_longer_wait_lists_the_records_no_more_often(shell):
    said = [
        shell.run("measure.repeats=2", "--", "sleep", seconds, prefix=(PYTHON, "-c", COUNTING))
        for seconds in (0, 1)
    ]
    assert said[0].stderr.count("LISTED") == said[1].stderr.count("LISTED") > 0


def test_following_reads_only_the_new_launches(tmp_path, monkeypatch):
    writer = SweepStore.create(tmp_path, sweep_of("measure.repeats=50"))
    for repeat in range(20):
        writer.add_launch(launch_of(0, repeat, 5.0))
    new_launches, read, read_bytes = SweepStore(writer.path).follow_launches(), [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path.name) or read_bytes(path))
    monkeypatch.setattr(os, "listdir", lambda path: pytest.fail(f"listed {path}"))
    assert new_launches() == []
    writer.add_launch(launch_of(0, 20, 7.0))
    assert [record.throughput for record in new_launches()] == [7]
    assert (new_launches(), read) == ([], ["t0000-r20.json"])


def test_a_name_that_is_half_written_waits_for_its_end(tmp_path):
    reader = journal.Reader(tmp_path / "journal")
    assert reader.read() == []
    (tmp_path / "journal").write_text("one\ntw")
    assert reader.read() == ["one"]
    journal.append(tmp_path / "journal", "o")
    assert reader.read() == ["two"]


def test_a_journal_that_cannot_be_written_loses_no_launch(tmp_path):
    folder = SweepStore.create(tmp_path, sweep_of("measure.repeats=1"))
    (folder.path / "jobs/finished.txt").mkdir()
    folder.add_launch(launch_of(0, 0, 5.0))
    assert len(SweepStore(folder.path).launches()) == 1


def test_progress_counts_each_launch_once_and_drops_a_hopeless_trials_rest(capsys):
    first = launch_of(0, 0, 5.0)
    ticker = ProgressDisplay(sweep_of("workload.batch=1,2", "measure.repeats=4"), [first], None, 1)
    for records in ([first], [launch_of(1, 0, None)] * 2, [launch_of(1, 1, None)], []):
        ticker.update(records)
    assert [line.split()[0] for line in capsys.readouterr().err.splitlines()] == ["[2/8]", "[3/6]"]


def test_progress_looks_at_no_earlier_launch(monkeypatch):
    sweep = sweep_of("workload.batch=range(1,11)", "measure.repeats=9")
    done = [launch_of(trial, repeat, 5.0) for trial in range(10) for repeat in range(8)]
    ticker, fresh, looked_at = ProgressDisplay(sweep, done, None, 1), launch_of(3, 8, 5.0), set()

    def watched(record, name):
        looked_at.add(id(record))
        return object.__getattribute__(record, name)

    monkeypatch.setattr(type(fresh), "__getattribute__", watched)
    ticker.update([fresh])
    assert looked_at == {id(fresh)}
    schedule.by_trial(done)
    assert len(looked_at) == 81


def test_what_a_killed_job_was_doing_is_not_shown_once_the_sweep_is_resumed(shell):
    process = shell.start("measure.repeats=1", "--", "sleep", "60")
    until(lambda: list(shell.path.glob("outputs/*/running/*")))
    shell.kill_all_of_expt()
    process.wait()
    store = shell.folder()
    assert store.stages() == {0: "starting"}
    with running.locked(store):
        assert not running.busy_trials(store)
    assert store.stages() == {}
