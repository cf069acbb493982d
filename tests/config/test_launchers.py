"""A command with its launcher comes to the ranks that the launcher would have started."""

import os
import shlex
import subprocess
import sys

import pytest

from expt.cli import invocation
from expt.driver import composing, planning, programs
from expt.errors import BadInput
from expt.placement import lanes
from expt.placement import spec as specs
from tests.support import config_of, machine_of, trials_of, write_sysfs

RUN = f"{sys.executable} -m torch.distributed.run"


@pytest.fixture(autouse=True)
def plain_shell(monkeypatch):
    for name in (
        "OMP_NUM_THREADS",
        "PYTHON_EXEC",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING",
        "SLURM_JOB_ID",
    ):
        monkeypatch.delenv(name, raising=False)


def typed(line, *keys):
    return config_of("workload=script", *keys, "--", *shlex.split(line))


def composed(line, *keys, compose=composing.sweep):
    return compose(invocation.read(["workload=script", *keys, "--", *shlex.split(line)]).arguments)


def spec_of(config, machine):
    ranks = lanes.plan_alone(config, [machine])
    return specs.build(config, ranks, ["n1"], scheduler_binds=False, inherited=os.environ)


@pytest.mark.parametrize(
    ("line", "shape", "argv"),
    [
        ("python -m torch.distributed.run --nproc_per_node=4 t.py -m", (1, 4), "python -u t.py -m"),
        ("uv run torchrun --standalone --nproc-per-node 2 -m t", (1, 2), "uv run python -u -m t"),
        ("uv run torchrun --nnodes 1:3 --nproc-per-node 2 --no-python ./t", (3, 2), "uv run ./t"),
        ("uv run deepspeed --num_gpus 2 --no_local_rank t.py", (1, 2), "uv run python -u t.py"),
        ("mpirun -np 8 -N 4 --oversubscribe ./t -np 1", (2, 4), "./t -np 1"),
        ("conda run -n deepspeed mpirun -genv A=1 -n4 ./t", (1, 4), "conda run -n deepspeed ./t"),
        ("srun -N2 -n8 -u python t.py", (2, 4), "python t.py"),
        ("srun -N 2 python -m torch.distributed.run --nproc 8 t.py", (2, 8), "python -u t.py"),
    ],
)
def test_the_ranks_are_the_launchers_and_are_not_bound(line, shape, argv):
    config = typed(line)
    assert (config.placement.nodes, config.placement.ranks) == shape
    assert config.workload.argv == tuple(argv.split()) and config.placement.name == "inherit"
    assert config.workload.rendezvous == ("torch" if "torch" in line or "gpus" in line else "mpi")


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("srun -p work python t.py", (4, 4)),
        ("srun -n 2 ./t", (2, 1)),
        ("srun --ntasks-per-node 1 python -m torch.distributed.run --nproc 8 t.py", (4, 8)),
        ("mpirun ./t", (4, 4)),
        ("mpirun -N 2 ./t", (4, 2)),
        ("mpirun -n 4 ./t", (1, 4)),
        ("mpirun -n 6 ./t", (2, 3)),
    ],
)
def test_inside_an_allocation_that_gives_the_size_and_nothing_is_submitted(
    monkeypatch, line, shape
):
    for name, value in {"JOB_ID": "7", "JOB_NUM_NODES": "4", "NTASKS": "16"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    config = typed(line)
    assert (config.placement.nodes, config.placement.ranks) == shape
    assert (config.launcher.name, config.launcher.partition) == ("local", None)


def test_ranks_run_in_the_launchers_own_python(tmp_path, monkeypatch):
    (tmp_path / "torchrun").write_text("#!/opt/env/bin/python3.12\nimport sys\n")
    (tmp_path / "torchrun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert typed("torchrun t.py").workload.argv == ("/opt/env/bin/python3.12", "-u", "t.py")


def test_torchruns_defaults_hold_unless_the_user_sets_their_own(monkeypatch):
    def variables(line, *keys):
        return spec_of(typed(line, *keys), machine_of()).variables

    two = f"{RUN} --nproc-per-node 2 t.py"
    assert variables(two) == {"OMP_NUM_THREADS": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    assert "OMP_NUM_THREADS" not in variables(f"{RUN} t.py")
    assert variables(two, "threading.omp=3")["OMP_NUM_THREADS"] == "3"
    assert variables(two, "+env.OMP_NUM_THREADS=4")["OMP_NUM_THREADS"] == "4"
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    monkeypatch.setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0")
    assert variables(two) == {}


@pytest.mark.parametrize(
    ("line", "asked"),
    [
        ("srun -N2 -n16 --gpus=16 ./t", {"gpus-per-node": "8"}),
        (f"srun --gpus=a100:4 {RUN} --nnodes 2 t.py", {"gpus-per-node": "a100:2"}),
        ("srun -N2 --gpus=3 ./t", {"gpus": "3"}),
    ],
)
def test_a_jobs_total_of_gpus_holds_at_other_sizes(line, asked):
    assert typed(line).launcher.sbatch == asked


def test_options_become_keys_and_the_users_keys_win():
    line = "srun -p work --gres=gpu:2 -c 4 --ntasks-per-node 2 --mpi pmix ./t"
    config = typed(line, "launcher.partition=long")
    launcher = config.launcher
    assert (launcher.name, launcher.partition, launcher.mpi) == ("slurm", "long", "pmix")
    assert (launcher.sbatch, config.placement.cpus_per_rank) == ({"gres": "gpu:2"}, 4)
    config = typed("mpirun -n 2 -x A=1=2 --mca btl self --bind-to core ./t", "placement.ranks=4")
    assert config.env == {"A": "1=2", "OMPI_MCA_btl": "self"}
    assert (config.placement.ranks, config.placement.cpus_per_rank) == (4, 1)


def test_a_count_may_be_swept_and_a_trial_runs_again_from_its_own_overrides():
    line = shlex.split(f"{RUN} --nproc-per-node '${{vars.n}}' t.py")
    trials = trials_of("+vars.n=1,2", "--", *line)
    assert [trial.config.placement.ranks for trial in trials] == [1, 2]
    assert config_of(*trials[1].overrides) == trials[1].config


def test_a_rank_for_each_device_counts_those_of_the_node(tmp_path):
    node = (f"placement.topology={write_sysfs(tmp_path, machine_of(cores=6))}",)
    assert typed(f"{RUN} --nproc-per-node auto t.py", *node).placement.ranks == 6
    with_gpus = (*node, "launcher.gpus=[0,1,2]")
    assert typed("uv run deepspeed t.py", *with_gpus).placement.ranks == 3
    with pytest.raises(BadInput, match="a rank for each GPU, and there is none"):
        typed(f"{RUN} --nproc-per-node gpu t.py", *node)


def test_the_local_rank_comes_first_among_the_arguments_which_stay_text(tmp_path):
    (script := tmp_path / "a b.py").write_text("import sys; print(sys.argv[1:])")
    line = [sys.executable, "-m", "torch.distributed.launch", str(script), "$HOME; x", ""]
    argv = config_of("--", *line).workload.argv
    printed = subprocess.check_output(argv, env=os.environ | {"LOCAL_RANK": "3"}, text=True)
    assert printed == "['--local-rank=3', '$HOME; x', '']\n"
    assert programs.identity(argv, ".") == programs.identity(["python", str(script)], ".")


@pytest.mark.parametrize(
    ("line", "keys", "is_told"),
    [
        (f"{RUN} --virtual-local-rank t.py", (), True),
        ("mpirun --hostfile hosts -n 4 ./t", (), True),
        ("mpirun -n 1 ./a : -n 1 ./b", (), True),
        ("/missing/python -m accelerate.commands.launch t.py", (), True),
        ("mpirun -launcher fork -n 4 ./t", (), True),
        ("mpirun -npersocket 2 ./t", (), True),
        ("srun -lN2 ./t", (), True),
        (f"{RUN} --nnodes 2 --node-rank 1 t.py", (), True),
        ("conda run -n deepspeed python t.py", (), False),
        ("env PYTHONPATH=/opt/deepspeed python t.py", (), False),
        ("nice ./t srun x", (), False),
        ("mpirun -n 2 ./t", ("workload.rendezvous=none",), False),
        ("python t.py torchrun --nproc-per-node 2 x", (), False),
    ],
)
def test_what_expt_cannot_stand_in_for_runs_as_it_is(line, keys, is_told):
    found = composed(line, *keys)
    assert found.trials[0].config.workload.argv == tuple(shlex.split(line))
    assert [note.code for note in found.notes] == ["launcher_kept"] * is_told


def test_a_figure_in_the_launchers_joined_output_is_still_read_from_there():
    config = config_of("workload.metric='rate (\\d+)'", "--", "mpirun", "-n", "2", "./t")
    assert config.workload.argv[0] == "mpirun"


def test_options_that_have_no_effect_are_named():
    (note,) = composed(f"{RUN} --max-restarts 3 --tee=3 --master-port 1 t.py").notes
    assert note.text.endswith("no effect: --max-restarts --tee.")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"{RUN} --nproc-per-node 2", "no program to start"),
        (f"{RUN} --nproc-per-node two t.py", "Give a number"),
        (f"{RUN} --nproc-per-node 0 t.py", "Give a number"),
        ("srun -N 2 -n 3 ./t", "do not divide"),
    ],
)
def test_a_launcher_that_could_not_start_is_refused(line, said):
    with pytest.raises(BadInput, match=said):
        typed(line)


def test_tune_starts_from_unbound_ranks_tries_binding_them_and_keeps_their_number(tmp_path):
    node = f"placement.topology={write_sysfs(tmp_path, machine_of(cores=8))}"
    trials = composed(f"{RUN} --nproc-per-node 2 t.py", node, compose=composing.search).trials
    assert (trials[0].config.placement.name, trials[0].config.threading.omp) == ("inherit", 1)
    plans = planning.plan_sweep(trials, searching=True).trials
    assert {(len(x.spec.ranks), x.spec.ranks[0].bound) for x in plans} == {(2, False), (2, True)}


def test_jax_is_told_that_a_rank_which_sees_only_its_own_gpu_has_it_first():
    config = config_of("placement.ranks=2", "workload.rendezvous=tf_config", "--", "true")
    spec = spec_of(config, machine_of(gpu_nodes=(0, 0)))
    given = spec.variables_of(spec.ranks[1])
    assert (given["CUDA_VISIBLE_DEVICES"], given["JAX_LOCAL_DEVICE_IDS"]) == ("1", "0")
