"""How a trial's keys reach each framework. None is imported."""

import pytest

from expt import frameworks
from expt.analysis import findings
from expt.driver import planning
from expt.errors import BadInput
from expt.placement import spec as specs
from expt.placement.plan import plan
from tests.support import config_of, launch_of, machine_of, rank_of, trials_of

FUNCTION = ("workload=python", "workload.target=own:build")


def spec_of(*words, machines=None):
    config, machines = config_of(*words), machines or [machine_of()]
    hosts = [f"n{n}" for n in range(len(machines))]
    ranks = plan(config, machines)
    return specs.build(config, ranks, hosts, scheduler_binds=False)


@pytest.mark.parametrize("workload", ["script", "command"])
def test_a_program_gets_every_frameworks_variables_unless_one_is_named(workload):
    words = (f"workload={workload}", "threading.intra_op=3", "--", "true")
    sizes = {name for name, value in spec_of(*words).variables.items() if value == "3"}
    assert sizes == {"TF_NUM_INTRAOP_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC"}
    assert spec_of("+env.MKL_NUM_THREADS=1", *words).variables["MKL_NUM_THREADS"] == "1"
    named = config_of("workload.framework=tensorflow", *words)
    assert frameworks.for_trial(named).variables(named) == {"TF_NUM_INTRAOP_THREADS": "3"}


def test_a_functions_framework_follows_its_keras_backend_and_may_not_contradict_it():
    trials = trials_of(*FUNCTION, "+env.KERAS_BACKEND=jax,torch,tensorflow,numpy")
    names = [frameworks.for_trial(trial.config).name for trial in trials]
    assert names == ["jax", "torch", "tensorflow", "tensorflow"]
    with pytest.raises(BadInput, match="Either key is enough"):
        planning.plan_sweep(
            trials_of(*FUNCTION, "workload.framework=torch", "+env.KERAS_BACKEND=jax")
        )


@pytest.mark.parametrize("target", ["package/own.py:build", "package.own:build"])
@pytest.mark.parametrize(
    ("statement", "framework"),
    [
        ("import jax.numpy, torch", "jax"),
        ("from torch import nn", "torch"),
        ("import torch, tensorflow", "tensorflow"),
        ("import numpy", "tensorflow"),
    ],
)
def test_a_functions_framework_is_found_in_what_it_imports(
    tmp_path, monkeypatch, target, statement, framework
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "package").mkdir()
    (tmp_path / "package/own.py").write_text("from . import layers\ndef build(): pass")
    (tmp_path / "package/layers.py").write_text(statement)
    config = config_of("workload=python", f"workload.target={target}")
    assert frameworks.for_trial(config).name == framework


@pytest.mark.parametrize(
    ("keys", "is_warm"),
    [
        ((), True),
        (("threading.intra_op=8", "placement.smt=true"), True),
        (("threading.intra_op=5",), False),
        (("threading.omp=5",), False),
        (("placement.smt=true",), False),
        (("placement=inherit",), True),
        (("shell={OMP_NUM_THREADS:5}",), False),
        (("+env.OMP_PROC_BIND=close",), False),
    ],
)
def test_torch_starts_cold_where_openmp_would_see_the_fork_servers_cpus(keys, is_warm):
    bound = ("workload.framework=torch", "placement=compact", "shell={}")
    spec = spec_of(*FUNCTION, *bound, *keys, machines=[machine_of(threads=2)])
    assert spec.fork_server == ('["torch", {}]' if is_warm else None)


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize(
    ("key", "idle"),
    [
        ("threading.inter_op=2", {"threading.inter_op"}),
        ("runtime.onednn=false", {"runtime.onednn"}),
        ("precision.xla=true", {"precision.xla"}),
        ("threading=omp2", set()),
    ],
)
def test_a_key_that_a_scripts_framework_does_not_read_has_no_effect(framework, key, idle):
    seen = {"framework": framework, "inter_op": None, "onednn": None, "xla": None}
    config = config_of("workload=script", key, "--", "true")
    found = findings.diagnose(config, [launch_of(0, 0, 1.0, [rank_of(seen=seen)])], {})
    assert {finding.subject for finding in found if finding.code == "no_effect"} == idle


def test_each_rank_gets_what_torchrun_gives_and_its_own_gpu_at_its_local_rank():
    keys = ("workload.rendezvous=torch", "placement.nodes=2", "launcher=slurm", "placement.ranks=3")
    machines = [machine_of(gpu_nodes=(0, 0, 0))] * 2
    spec = spec_of(*keys, "placement.gpus_per_rank=1", "--", "true", machines=machines)
    given = spec.variables_of(spec.ranks[4], ["[::1]:4000", *["other:1"] * 5])
    expected = {
        **{"RANK": "4", "LOCAL_RANK": "1", "GROUP_RANK": "1"},
        **{"WORLD_SIZE": "6", "LOCAL_WORLD_SIZE": "3", "GROUP_WORLD_SIZE": "2"},
        **{"MASTER_ADDR": "::1", "MASTER_PORT": "4000"},
    }
    assert {name: given[name] for name in expected} == expected
    assert given["CUDA_VISIBLE_DEVICES"].split(",")[1] == spec.ranks[4].gpus[0].id
    with pytest.raises(BadInput, match="sets it"):
        spec_of("workload.rendezvous=torch", "+env.MASTER_PORT=1", "--", "true")
