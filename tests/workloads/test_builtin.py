import json
import subprocess

import pytest

from expt.config.schema import Launcher
from expt.execution.start.mpi import find_mpiexec
from expt.workloads.base import DTYPES
from tests.support import BRIEF, FIRST, PROGRAMS, PYTHON, SECOND, codes

pytestmark = pytest.mark.sites

SHAPES = "torch.Size([64, 32])\n" * 3 + "torch.Size([16, 8])\n"
SMALL = ("workload.batch=8", "workload.mib=1", "workload.max_dim=64", "workload.size=32")


def by_workload(report):
    return {trial["config"]["workload"]["name"]: trial for trial in report["trials"]}


@pytest.fixture(scope="module")
def inspected(module_shell):
    argv = [PYTHON, PROGRAMS / "inspect_workloads.py", module_shell.write("shapes.log", SHAPES)]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    found = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(found) == 20, done.stderr
    return found


def test_every_workload_computes_in_the_trials_dtype(inspected):
    for found in inspected[:18]:
        assert DTYPES[found["precision"]] in found["dtypes"], found
        assert found["precision"] != "float32" or not {"float16", "bfloat16"} & set(found["dtypes"])


def test_a_wrong_result_or_exponent_is_caught(inspected):
    assert inspected[18]["caught"] == ["matpow", "matmul", "kfac_gemm", "kfac_bcast"]


def test_the_5000th_power_is_right_on_two_devices_and_has_no_denormals(inspected):
    found = inspected[19]
    assert max(found["powers"]["chain"], found["powers"]["squaring"]) < 2e-3
    assert found["powers"]["smallest"] > 1e-30
    assert found["devices"] == 2


@pytest.fixture(scope="module")
def one_rank(module_shell):
    module_shell.write("shapes.log", SHAPES)
    every = "workload=matmul,stream,mnist,kfac_gemm,kfac_bcast,matpow"
    sweep = (every, "precision.xla=false,true", "placement.ranks=1", "workload.log=shapes.log")
    return module_shell.json(*sweep, *SMALL, *BRIEF, "workload.log_batch=4")["trials"]


def test_xla_compiles_exactly_when_it_is_asked_to(one_rank):
    assert len(one_rank) == 12
    for trial in one_rank:
        (launch,), asked = trial["launches"], trial["config"]["precision"]["xla"]
        assert launch["ranks"][0]["observed"]["xla"] == asked, trial["name"]


def test_matmuls_figures_agree_with_each_other(one_rank):
    metrics, rate = one_rank[0]["metrics"], one_rank[0]["throughput"]
    assert rate == pytest.approx(8 / (metrics["step_ms_mean"] / 1e3))
    assert metrics["gflops"] == pytest.approx(rate * 2 * 512 * 128 * 256 / 1e9)
    assert metrics["modelled_gb_per_s"] == pytest.approx(rate * 917_504 / 1e9)


def test_kfac_gemm_weighs_each_shape_by_its_count(one_rank):
    trial = one_rank[6]
    table, metrics = trial["tables"]["shapes"], trial["metrics"]
    assert [(row["m"], row["n"], row["count"]) for row in table] == [(128, 32, 3), (32, 8, 1)]
    assert (metrics["tensors"], metrics["total_size"]) == (4, 3 * 128 * 32 + 32 * 8)
    assert metrics["total_ms"] == pytest.approx(3 * table[0]["ms"] + table[1]["ms"])
    assert trial["throughput"] == pytest.approx(1e3 / metrics["total_ms"])


@pytest.fixture(scope="module")
def two_ranks(module_shell):
    keys = (
        "workload.max_dim=147",
        "workload.shared_from=128",
        "workload.size=64",
        "workload.batch=32",
    )
    training = ("workload.epochs=3", "workload.steps_per_epoch=8")
    sweep = ("workload=mnist,kfac_bcast,matpow", "placement.ranks=2")
    return by_workload(module_shell.json(*sweep, *keys, *training, *BRIEF))


def test_mpi_ranks_are_bound_start_cold_and_take_the_same_steps(two_ranks):
    for trial in two_ranks.values():
        (launch,) = trial["launches"]
        assert launch["start"] == "cold"
        assert [rank["observed_cpus"] for rank in launch["ranks"]] == [FIRST, SECOND]
        assert len({rank["steps"] for rank in launch["ranks"]}) == 1
        assert trial["metrics"]["compute_ms"] > 0 < trial["metrics"]["communication_ms"]


def test_full_training_learns_and_tracks_each_epoch(two_ranks):
    trial = two_ranks["mnist"]
    epochs = trial["tables"]["epochs"]
    assert [epoch["epoch"] for epoch in epochs] == [1, 2, 3]
    assert epochs[0]["loss"] > epochs[2]["loss"]
    assert 0.001 < epochs[0]["learning_rate"] < epochs[2]["learning_rate"] < 0.002
    assert trial["metrics"]["test_accuracy"] > 0.9
    assert "synthetic" in trial["notes"][0]


def test_the_master_counts_in_no_throughput_and_reports_each_worker(two_ranks):
    trial = two_ranks["matpow"]
    master, worker = trial["launches"][0]["ranks"]
    assert (master["throughput"], worker["throughput"]) == (None, trial["throughput"])
    assert [(row["rank"], row["tasks"]) for row in trial["tables"]["workers"]] == [
        (1, 4 * worker["steps"])
    ]


def test_the_report_says_what_max_dim_leaves_out(two_ranks):
    assert "leaves out" in two_ranks["kfac_bcast"]["notes"][0]
    assert two_ranks["kfac_bcast"]["metrics"]["shared_factors"] > 0


@pytest.mark.alone
def test_a_faster_worker_takes_more_tasks(shell):
    """Two workers share a core with the master, and the third has one to itself."""
    cpus = f"placement.cpus=[{FIRST},{FIRST},{FIRST},{SECOND}]"
    keys = ("workload.size=256", "workload.tasks=60")
    trial = shell.trial(
        "workload=matpow", "placement=explicit", cpus, *keys, *BRIEF, "measure.seconds=2"
    )
    slow, other, fast = (row["tasks"] for row in trial["tables"]["workers"])
    assert (slow + other + fast) % 60 == 0
    assert fast > max(slow, other)
    assert "shared_cores" in codes(trial)


@pytest.mark.tensorflow
def test_two_ranks_make_the_update_that_one_makes_on_the_joined_batch():
    argv = [find_mpiexec(Launcher()), "-n", "2", PYTHON, PROGRAMS / "joined_batch.py"]
    update, moments, loss = json.loads(subprocess.run(argv, capture_output=True, check=True).stdout)
    assert update < 1e-2
    assert max(moments, loss) < 1e-4


def test_a_workload_that_was_given_a_gpu_and_sees_none_fails(shell):
    trial = shell.trial("launcher=gpu_pool", "launcher.gpus=[77]", *BRIEF, status=1)
    assert trial["throughput"] is None
    assert "TensorFlow sees 0" in trial["error"]
