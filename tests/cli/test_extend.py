import json
import signal

import pytest

from tests.store.test_released_sweeps import (
    EXTENDED,
    LAUNCHES,
    STOPPED,
    TUNED,
    UNFINISHED,
    movable_copy,
)
from tests.support import WRITES_HERE, by_name, until

RATE = r"workload.metric='rate: (\S+)'"
# It prints the product of its arguments and of the number in the file `speed`.
JOB = 'echo "$@" >> ran; echo rate: $(( $1 * ${2:-1} * $(cat speed) ))'


@pytest.fixture
def sweep(shell):
    """Starts a sweep of the job, and forgets which launches that took."""

    def start(*overrides, arguments=("${vars.batch}",), verb=(), **options):
        shell.write("job.sh", JOB)
        shell.write("speed", "10")
        shell.run(*verb, RATE, *overrides, "--", "sh", "job.sh", *arguments, **options)
        (shell.path / "ran").unlink()

    return start


def ran(shell):
    return sorted((shell.path / "ran").read_text().splitlines())


def ratios(report):
    return {name: round(trial["ratio_to_best"], 6) for name, trial in by_name(report).items()}


def test_a_new_value_runs_beside_the_best_which_tells_drift_from_gain(shell, sweep):
    sweep("+vars.batch=1,4", "measure.repeats=3")
    stored = {path: path.read_bytes() for path in shell.path.glob("outputs/*/launches/*")}
    shell.write("speed", "30")
    report = shell.json("extend", "vars.batch=2,4")
    assert ran(shell) == ["2"] * 3 + ["4"] * 3
    assert stored == {path: path.read_bytes() for path in stored}
    assert ratios(report) == {"vars.batch=1": 0.25, "vars.batch=2": 0.5, "vars.batch=4": 1}
    notes = " ".join(report["notes"])
    assert "not interleaved" in notes
    assert "vars.batch=4 was measured again beside them, at 3.00" in notes
    assert not report["conclusion"]["warnings"]

    shell.write("speed", "5")
    report = shell.json("extend", "vars.batch=8")
    assert list(ratios(report).values()) == [0.125, 0.5, 0.25, 1]
    low, high = by_name(report)["vars.batch=1"]["ratio_interval"]
    assert 0.11 < low <= 0.125 <= high < 0.14  # as wide as the printed rates' rounding makes it
    assert (report["conclusion"]["best"], report["conclusion"]["gain"]) == (
        "vars.batch=8",
        pytest.approx(8),
    )
    assert "vars.batch=8" in shell.run("exec", "--print").stderr


def test_values_of_two_keys_fill_the_grid_and_a_second_time_add_nothing(shell, sweep):
    arguments = ("${vars.batch}", "${vars.k}")
    sweep("+vars.batch=1,2", "+vars.k=1", "measure.repeats=1", arguments=arguments)
    names = by_name(shell.json("extend", "vars.batch=3", "vars.k=5"))
    assert set(names) == {f"vars.batch={b} vars.k={k}" for b in (1, 2, 3) for k in (1, 5)}
    assert ran(shell) == ["1 5", "2 1", "2 5", "3 1", "3 5"]
    assert "already" in shell.run("extend", "vars.batch=3", "vars.k=5").stderr
    assert len(ran(shell)) == 5


@pytest.mark.sites
def test_repeats_are_the_number_in_the_end_and_mlflow_keeps_its_runs(shell, sweep):
    from mlflow import MlflowClient

    def runs():
        client = MlflowClient(f"sqlite:///{shell.path}/outputs/mlflow.db")
        found = client.search_runs([client.get_experiment_by_name("command").experiment_id])
        return {
            run.info.run_id: (run.info.run_name, run.data.metrics.get("throughput"))
            for run in found
        }

    sweep("+vars.batch=1", "measure.repeats=2", whole=True)
    before = runs()
    shell.write("speed", "40")
    shell.run("extend", "measure.repeats=3", "vars.batch=2", whole=True)
    assert ran(shell) == ["1"] * 3 + ["2"] * 3
    after = runs()
    assert (len(after), before.keys() <= after.keys()) == (3, True)
    assert {("vars.batch=1", 28), ("vars.batch=2", 80)} < set(after.values())
    (shell.path / "ran").unlink()
    shell.run("extend", "measure.repeats=5")
    assert ran(shell) == ["1", "1", "2", "2"]


def test_new_trials_come_from_the_frozen_configs_and_not_from_edited_files(shell, sweep):
    shell.write("conf/threading/mine.yaml", "name: mine\nintra_op: 3\n")
    shell.write("s.yaml", json.dumps({"vars": {"k": 2}}))
    settings = ("--config-dir=conf", "study=s.yaml", "threading=mine", "measure.repeats=1")
    sweep(*settings, "+vars.batch=1", arguments=("${vars.batch}", "${vars.k}"))
    shell.write("conf/threading/mine.yaml", "name: mine\nintra_op: 7\n")
    (shell.path / "s.yaml").unlink()
    trials = shell.json("extend", "vars.batch=5", "threading=omp1")["trials"]
    found = {(t["config"]["threading"]["intra_op"], t["throughput"]) for t in trials}
    assert found == {(3, 20), (3, 100), (1, 20), (1, 100)}


@pytest.mark.sites
def test_extend_and_resume_warn_of_a_changed_script_but_not_of_its_own_log(shell, sweep):
    shell.write("ran", "")
    sweep("+vars.batch=1", "measure.repeats=2", arguments=("${vars.batch}", "1", "--log=ran"))
    shell.write("ran", "")
    assert "ran has changed" not in shell.run("resume").stderr
    shell.run("extend", "measure.repeats=3")
    shell.write("job.sh", f"{JOB} # edited")
    done = shell.run("extend", "measure.repeats=4", "--json")
    assert ": job.sh has changed." in done.stderr
    assert "job.sh has changed" in json.loads(done.stdout)["conclusion"]["warnings"][-1]
    next(shell.path.glob("outputs/*/launches/*")).unlink()
    assert "job.sh has changed" in shell.run("resume").stderr


@pytest.mark.sites
def test_an_interrupted_extension_resumes(shell, sweep):
    sweep("+vars.batch=1", "measure.repeats=2")
    shell.write("job.sh", f"{JOB}; [ ! -e hold ] || sleep 100")
    hold = shell.write("hold", "")
    process = shell.start("extend", "vars.batch=2")
    until((shell.path / "ran").exists)
    assert "is running" in shell.run("extend", "vars.batch=3", status=2).stderr
    process.send_signal(signal.SIGKILL)
    shell.wait(process, status=None)
    until(lambda: not shell.processes(), seconds=10)
    hold.unlink()
    assert [len(trial["launches"]) for trial in shell.json("resume")["trials"]] == [4, 2]


@pytest.mark.sites
def test_a_value_added_to_a_search_is_tried_on_its_winner_and_can_win(shell, sweep):
    sweep("+vars.batch=1,2", "measure.repeats=3", "threading=omp1", WRITES_HERE, verb=["tune"])
    report = shell.json("extend", "vars.batch=6")
    assert ran(shell).count("6") >= 3
    assert "vars.batch=6" in report["tuning"]["chosen"]
    assert report["tuning"]["gain"] == pytest.approx(6)
    assert " 6" in (shell.folder().path / "tuned.sh").read_text()


@pytest.mark.parametrize("name", [TUNED, UNFINISHED, EXTENDED])
def test_a_sweep_of_an_earlier_release_can_be_extended(shell, name):
    folder = movable_copy(shell, name)
    report = shell.json("extend", folder, "+env.MORE=1", "measure.repeats=6")
    added = [trial for trial in report["trials"] if "env.MORE" in trial["name"]]
    assert added
    assert all(len(trial["launches"]) == 6 for trial in added)
    assert {trial["status"] for trial in report["trials"]} == {"ok"}
    assert sum(len(trial["launches"]) for trial in report["trials"]) > LAUNCHES[name] + 6


@pytest.mark.sites
def test_what_cannot_be_added_is_refused_and_changes_nothing(shell, sweep):
    sweep("+vars.batch=1", "measure.repeats=2")
    manifest = shell.folder().path / "sweep.json"
    before = manifest.read_bytes()
    for words, said in [
        ([], "Say what to add"),
        (["measure.repeats=1"], "they have 2"),
        (["launcher=slurm"], "whole sweep"),
        (["threading.intra=2"], "intra_op"),
        (["placement.cpus_per_rank=999"], "cpus_per_rank"),
        (["vars.batch=2", "--", "true"], "keeps its command"),
    ]:
        assert said in shell.run("extend", *words, status=2).stderr
    assert manifest.read_bytes() == before
    stopped = movable_copy(shell, STOPPED)
    assert "expt resume" in shell.run("extend", stopped, "+env.A=1", status=2).stderr
