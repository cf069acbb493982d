"""PyTorch and JAX through the command line."""

import pytest

from tests.schedulers.slurm.conftest import cluster, daemons  # noqa: F401
from tests.support import (
    BRIEF,
    PROGRAMS,
    PYTHON,
    WRITES_HERE,
    check_job_of_two,
    codes,
    findings_of_program,
)

HERE = PROGRAMS / "frameworks"
TRAIN = ("--", PYTHON, HERE / "torch_train.py")
SCRIPT = ("workload=script", WRITES_HERE, "measure.repeats=1", "measure.seconds=1")


def function(name):
    target = f"workload.target={HERE}/functions.py:on_{name}"
    return "workload=python", target, f"workload.framework={name}", *BRIEF


def observed(trial):
    return trial["launches"][0]["ranks"][0]["observed"]


def test_a_torch_function_gets_its_threads_warm_where_that_is_safe_and_is_checked(shell):
    study = """cases:
      - {placement.cpus_per_rank: 1, runtime.onednn: false, precision: bfloat16}
      - {threading.omp: 1, threading.inter_op: 3}
      - {threading.intra_op: 3, placement: compact}
      - {workload.args: {value: 1e30}}
      - {precision.xla: true}
    """
    study = f"study={shell.write('study.yaml', study)}"
    narrow, omp, many, infinite, xla = shell.json(study, *function("torch"), status=1)["trials"]
    found = [(x["launches"][0]["start"], observed(x)["intra_op"]) for x in (narrow, omp, many)]
    assert found == [("warm", 1), ("warm", 1), ("cold", 3)]
    assert (observed(narrow)["onednn"], observed(omp)["inter_op"]) == (False, 3)
    assert "oversubscribed" in codes(many) and "no_effect" not in codes(narrow) | codes(omp)
    assert narrow["framework"] == "torch" and "IMPORTED []" in shell.log(narrow["launches"][0])
    assert "NaN or infinity" in infinite["error"] and "context.xla" in xla["error"]


def test_a_jax_function_is_waited_for_whatever_it_returns_and_is_explained(shell):
    keys = ("+workload.args.returns=true,false", "threading.intra_op=3", "runtime.onednn=true")
    for trial in shell.json(*function("jax"), *keys)["trials"]:
        assert trial["throughput"] <= 20 and trial["metrics"]["step_ms_median"] >= 50
        assert (trial["framework"], observed(trial)["intra_op"]) == ("jax", 3)
        assert "runtime.onednn did nothing" in str(trial["findings"])
        assert trial["launches"][0]["start"] == "warm"
        assert "IMPORTED []" in shell.log(trial["launches"][0])
    parts = shell.json("explain")["trials"][0]["parts"]
    assert parts["compute"] >= 45


def test_a_loaders_worker_counts_for_its_rank_and_waiting_for_it_is_input_bound(shell):
    trial = shell.trial(*SCRIPT, *TRAIN, "--sleep=0", "--cpu-ms=2", "--worker=spawn")
    seen, window = observed(trial), trial["metrics"]["window_seconds"]
    samples = trial["metrics"]["step_throughput"] * window
    assert seen["user_seconds"] + seen["system_seconds"] >= 0.8 * 0.002 * samples
    assert trial["framework"] == "torch" and "other processes" not in str(trial["notes"])
    [explained] = shell.json("explain")["trials"]
    assert findings_of_program(explained) == {"input_bound"}
    assert "num_workers" in explained["findings"][0]["try"]
    assert {"linear", "mm"} <= {operation["name"] for operation in explained["operations"]}


@pytest.mark.alone
def test_ddp_is_one_job_of_bound_ranks_and_a_late_one_is_explained(shell):
    job = ("placement.ranks=2", "workload.rendezvous=torch")
    trial = shell.trial(*SCRIPT, *job, *TRAIN, "--late=0.2")
    check_job_of_two(shell.path, trial, 16)
    launch = trial["launches"][0]
    assert all("TOTAL 3" in shell.log(launch, rank) for rank in (0, 1))
    assert len({rank["observed"]["cpus"] for rank in launch["ranks"]}) == 2
    assert [rank["observed"]["intra_op"] for rank in launch["ranks"]] == [1, 1]
    [explained] = shell.json("explain")["trials"]
    assert explained["parts"]["communication"] == pytest.approx(200, rel=0.5)
    assert explained["late_rank"]["rank"] == 1


@pytest.mark.usefixtures("cluster")
def test_ddp_spans_two_nodes(shell):
    job = ("launcher=slurm", "placement.nodes=2", "workload.rendezvous=torch")
    trial = shell.trial(*SCRIPT, *job, *TRAIN)
    assert [rank["host"] for rank in trial["launches"][0]["ranks"]] == ["n1", "n2"]
    assert "TOTAL 3" in shell.log(trial["launches"][0], 1)
    check_job_of_two(shell.path, trial, 16)
