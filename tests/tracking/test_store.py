import shlex
import signal
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from tests.support import BOTH, BRIEF, FIRST, SECOND, by_name, codes, config_of, until
from tests.tracking.sweeps import StoredSweep, store_explanation

TRAPS = ("random.py", "json.py", "tensorflow.py", "mlflow.py", "submitit.py", "numpy.py")


def store_of(shell, outputs="outputs"):
    return f"sqlite:///{shell.path}/{outputs}/mlflow.db"


@pytest.fixture(scope="module")
def main_job(module_shell):
    """In a folder and a shell that are full of traps."""
    for name in TRAPS:
        module_shell.write(name, "raise SystemExit('the wrong module')")
    module_shell.write("matplotlibrc", "text.usetex: True\nbackend: nonsense")
    traps = {"MLFLOW_RUN_ID": "0" * 32, "MLFLOW_EXPERIMENT_NAME": "other", "MPLBACKEND": "nonsense"}
    sweep = ("workload=matmul", "threading=omp1,omp2,omp16", "placement=shared,compact", "-m")
    brief = ("measure.repeats=2", "measure.seconds=0.2", "workload.batch=8")
    return module_shell.run(*sweep, *brief, env=traps, whole=True)


def test_the_terminal_shows_layouts_side_by_side_and_none_of_tensorflows_noise(main_job):
    for name, layout in (("omp1", "2 × 1"), ("omp2", "1 × 2"), ("omp16", "1 × 16")):
        assert any(
            f"threading={name} placement=compact" in line and layout in line
            for line in main_job.stdout.splitlines()
        )
    assert "oversubscribed" in main_job.stdout
    assert "[12/12]" in main_job.stderr
    assert not any(
        word in main_job.stdout + main_job.stderr for word in ("cuda", "absl", "warning")
    )


def test_mlflow_holds_what_the_report_says(main_job, module_shell, runs_in):
    report = module_shell.json("report")
    client, runs = runs_in(store_of(module_shell))
    parent = runs.pop(report["sweep"])
    assert runs.keys() == by_name(report).keys()
    for name, trial in by_name(report).items():
        data, run_id = runs[name].data, runs[name].info.run_id
        assert (runs[name].info.status, data.tags["mlflow.parentRunId"]) == (
            "FINISHED",
            parent.info.run_id,
        )
        assert [data.metrics[f"throughput{x}"] for x in ("", "_low", "_high")] == [
            trial["throughput"],
            *trial["interval"],
        ]
        series = sorted(
            (x.step, x.value) for x in client.get_metric_history(run_id, "launch_throughput")
        )
        assert series == [(x["repeat"], x["throughput"]) for x in trial["launches"]]
        assert set(filter(None, data.tags.get("findings", "").split(","))) == codes(trial)
    split = runs["threading=omp1 placement=compact"]
    expected = {
        "threading": "omp1",
        "threading.intra_op": "1",
        "resolved.ranks": "2",
        "unit": "matmuls/s",
    }
    assert expected.items() <= split.data.params.items()
    assert (
        split.data.tags["affinity.planned"]
        == split.data.tags["affinity.observed"]
        == f"{FIRST} {SECOND}"
    )
    assert (
        runs["threading=omp1 placement=shared"].data.tags["affinity.observed"] == f"{BOTH} {BOTH}"
    )
    assert {"affinity.verdict", "host", "cpu", "version.tensorflow"} <= split.data.tags.keys()
    assert config_of(*shlex.split(split.data.tags["command"])[3:]).threading.name == "omp1"
    files = Path(unquote(urlparse(split.info.artifact_uri).path))
    assert files.is_relative_to(module_shell.path / "outputs")
    for name in ("config.yaml", "threads.json", "logs/t0001-r00/rank1.log", "pictures/scaling.png"):
        assert (files / name).stat().st_size


def test_nothing_is_written_beside_the_outputs_folder(main_job, module_shell):
    assert {p.name for p in module_shell.path.iterdir()} == {
        *TRAPS,
        "matplotlibrc",
        "outputs",
        ".leases",
    }


@pytest.mark.sites
def test_syncing_a_killed_sweep_and_then_its_resumption_duplicates_nothing(shell, runs_in):
    script = "echo >> n; [ $(wc -l < n) != 3 ] || { touch held; sleep 500; }"
    process = shell.start("measure.repeats=4", "outputs=nos résultats?", "--", "sh", "-c", script)
    until((shell.path / "held").exists)
    process.send_signal(signal.SIGKILL)
    process.wait()
    store = store_of(shell, "nos résultats%3F")
    shell.run("sync", "outputs=nos résultats?", whole=True)
    assert {run.info.status for run in runs_in(store)[1].values()} == {"KILLED"}
    shell.run("resume", "nos résultats?", whole=True)
    shell.run("sync", "nos résultats?", whole=True)
    client, runs = runs_in(store)
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 2
    run = runs["workload=command"]
    assert len(client.get_metric_history(run.info.run_id, "launch_throughput")) == 4
    assert run.data.metrics["throughput"] == shell.trial("report", "nos résultats?")["throughput"]
    assert "error" not in run.data.tags


@pytest.mark.slow
def test_an_explanation_reaches_a_sweep_that_was_synced_before_it(tmp_path, runs_in):
    sweep, store = StoredSweep(tmp_path), f"sqlite:///{tmp_path}/mlflow.db"
    sweep.sync(store)
    found = store_explanation(sweep.folder, {0: 4.0, 1: 9.0})
    sweep.sync(store)
    run = runs_in(store)[1][sweep.result.sweep.id]
    files = Path(unquote(urlparse(run.info.artifact_uri).path))
    traces = sorted(files.glob("traces/why/*/n1.xplane.pb"))
    assert [trace.read_text() for trace in traces] == ["threading=omp1", "threading=omp2"]
    assert not any(trace.is_symlink() for trace in traces)
    assert all(found.sentence in (files / f"report.{x}").read_text() for x in ("html", "json"))


@pytest.mark.sites
def test_several_commands_can_create_one_store_at_once(shell, runs_in):
    for n in range(3):
        shell.run(f"+vars.i={n},{n + 10}", *BRIEF, "--", "true")
    syncs = [
        shell.start("sync", path, whole=True) for path in sorted(shell.path.glob("outputs/2*"))
    ]
    for process in syncs:
        shell.wait(process)
    client, runs = runs_in(store_of(shell))
    assert len(runs) == 9

    client.delete_experiment(client.get_experiment_by_name("command").experiment_id)
    assert "was deleted" in shell.run("sync", whole=True, status=1).stderr


def test_a_store_that_is_not_a_database_costs_a_warning_and_no_result(shell):
    shell.write("outputs/mlflow.db", "not a database, " * 100)
    done = shell.run(*BRIEF, "--", "true", whole=True)
    assert "mlflow.db was not updated" in done.stderr
    assert "runs/s" in done.stdout
