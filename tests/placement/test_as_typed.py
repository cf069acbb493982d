"""The user's own code keeps its GPUs, its variables and its CPUs, unless a key says otherwise."""

import os
import subprocess
from dataclasses import replace

import pytest

from expt.driver import composing, planning, refitting
from expt.errors import BadInput
from expt.hardware.machine import Machine
from expt.placement import environment, lanes, real_job
from expt.placement import spec as specs
from expt.schedulers import shell as shell_line
from expt.schedulers.local.allocation import LocalAllocation
from expt.search import space
from tests.support import config_of, machine_of, trials_of

OWN = ("--", "true")
SCRIPT = ("workload=script", "--", "python", "train.py")
FOUR_GPUS = machine_of(sockets=2, threads=2, gpu_nodes=(0, 0, 1, 1))
TCMALLOC = "/l/libtcmalloc.so.4"
TYPED = {
    "OMP_NUM_THREADS": "3",
    "TF_XLA_FLAGS": "--mine",
    "GLIBC_TUNABLES": "glibc.malloc.arena_max=2",
    "MALLOC_CONF": "dirty_decay_ms:-1",
    "LD_PRELOAD": "/l/libjemalloc.so.2:/l/libsite.so",
    "CUDA_VISIBLE_DEVICES": "3,1",
}
WINNER = ("precision.xla=true", "runtime.hugepages=true", "threading.omp=2")


@pytest.fixture(autouse=True)
def plain_shell(monkeypatch):
    for name in environment.settings_in(os.environ):
        monkeypatch.delenv(name)


def spec_of(config, topology=FOUR_GPUS, allocator=None):
    held = lanes.split([config], topology)[: lanes.needed(config, topology)]
    ranks = lanes.plan_on(config, [topology], held)
    return specs.build(
        config, ranks, ["n1"], find_library=lambda _: allocator, scheduler_binds=True
    )


def typed_in(variables, *words):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", variables)
        (trial,) = trials_of(*words)
    return trial


def devices(spec):
    return [spec.variables_of(rank).get("CUDA_VISIBLE_DEVICES") for rank in spec.ranks]


def without_ours(variables):
    return {name: value for name, value in variables.items() if not name.startswith("EXPT_")}


def stored_before_auto(*words):
    (trial,) = trials_of("placement=compact", "placement.gpus_per_rank=0", *words)
    return replace(trial, config=replace(trial.config, shell={}), hid_gpus_unasked=True)


@pytest.mark.parametrize("words", [OWN, SCRIPT, ("workload=python", "workload.target=own:f")])
def test_the_default_launch_is_the_command_as_typed(words):
    spec = spec_of(typed_in(TYPED, *words).config)
    (rank,) = spec.ranks
    assert (rank.bound, rank.memory_nodes, rank.gpus) == (False, (), FOUR_GPUS.gpus)
    assert rank.cpus == FOUR_GPUS.cpus
    assert without_ours(environment.applied(TYPED, spec.variables_of(rank))) == TYPED


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("placement.ranks=1", "inherit"),
        ("placement.numa_node=1", "inherit"),
        ("placement.memory=interleave", "inherit"),
        ("placement.ranks=2", "compact"),
        ("placement.cpus_per_rank=1", "compact"),
        ("placement.smt=false", "compact"),
        ("placement=compact", "compact"),
        ("launcher.parallel=2", "compact"),
        ("launcher=gpu_pool", "compact"),
    ],
)
def test_cores_are_dealt_only_when_a_key_asks_for_that(key, name):
    (trial,) = trials_of(key, *OWN)
    assert trial.config.placement.name == trial.choices["placement"] == name


@pytest.mark.parametrize(
    ("keys", "seen"),
    [
        ("placement.ranks=2", ["0,1", "2,3"]),
        ("placement.ranks=6", ["0", "1", "0", "1", "2", "3"]),
        ("placement.ranks=3 workload.rendezvous=torch", ["0,1,2,3"] * 3),
        ("placement=gpu placement.ranks=fill", ["0", "1", "2", "3"]),
        ("launcher.parallel=2", ["0,1"]),
        ("launcher=gpu_pool placement.gpus_per_rank=auto", ["0"]),
        ("placement.gpus_per_rank=0", [""]),
    ],
)
def test_ranks_share_out_the_gpus(keys, seen):
    assert devices(spec_of(config_of(*keys.split(), *OWN))) == seen


def test_launches_side_by_side_are_not_left_without_a_gpu():
    with pytest.raises(BadInput, match="need a GPU each"):
        spec_of(config_of("launcher.parallel=8", *OWN))


def test_a_function_starts_warm_without_gpus_even_on_a_cluster():
    config = config_of("workload=python", "workload.target=own:f")
    assert spec_of(config, machine_of()).fork_server == '["tensorflow", {}]'
    assert spec_of(config).fork_server is None


def test_a_built_in_workload_has_no_gpu_and_none_of_the_shells_settings_but_its_real_job_has():
    trial = typed_in(TYPED, "placement.ranks=1", "placement.cpus_per_rank=2")
    spec = spec_of(trial.config)
    launch = environment.applied(TYPED, spec.variables_of(spec.ranks[0]))
    assert without_ours(launch) == environment.NO_GPUS | {"LD_PRELOAD": "/l/libsite.so"}
    assert shell_line.numactl(spec.ranks[0]) == "numactl --physcpubind=0-1 --membind=0"
    job = real_job.spec_of(spec, trial, [FOUR_GPUS])
    assert without_ours(environment.merged(TYPED, job.variables_of(job.ranks[0]))) == TYPED
    assert shell_line.numactl(job.ranks[0]) == "numactl --physcpubind=0-1 --preferred=0"


@pytest.mark.parametrize(("memory", "option"), [("local", "preferred"), ("bind", "membind")])
def test_only_strict_binding_that_was_asked_for_can_kill_a_real_job(memory, option):
    (trial,) = trials_of("placement.ranks=2", f"placement.memory={memory}", *OWN)
    measured = spec_of(trial.config)
    for spec in (measured, real_job.spec_of(measured, trial, [FOUR_GPUS])):
        assert [rank.memory_policy for rank in spec.ranks] == [(option, (0,)), (option, (1,))]


@pytest.mark.parametrize("typed", [TYPED, {}])
def test_a_winner_changes_only_what_it_names_in_a_launch_a_real_job_and_a_line(typed):
    trial = typed_in(typed, *WINNER, "runtime.allocator=tcmalloc", "--", "env")
    spec = spec_of(trial.config, allocator=TCMALLOC)
    job = real_job.spec_of(spec, trial, [FOUR_GPUS])
    expected = typed | {
        "OMP_NUM_THREADS": "2",
        "TF_XLA_FLAGS": "--mine " * bool(typed) + "--tf_xla_auto_jit=2",
        "GLIBC_TUNABLES": "glibc.malloc.arena_max=2:" * bool(typed) + "glibc.malloc.hugetlb=1",
        "LD_PRELOAD": TCMALLOC + ":/l/libsite.so" * bool(typed),
    }
    line = shell_line.as_script(shell_line.on_this_machine(job, ()))
    printed = subprocess.run(["sh", "-c", line], env=typed, capture_output=True, text=True).stdout
    in_line = dict(row.split("=", 1) for row in printed.splitlines())
    assert {name: in_line[name] for name in expected} == expected
    assert without_ours(environment.applied(typed, spec.variables_of(spec.ranks[0]))) == expected
    assert without_ours(environment.merged(typed, job.variables_of(job.ranks[0]))) == expected


def test_a_later_shell_cannot_change_a_stored_trial():
    spec = spec_of(typed_in({"OMP_NUM_THREADS": "3"}, *OWN).config)
    later = environment.applied({"KMP_BLOCKTIME": "0"}, spec.variables_of(spec.ranks[0]))
    assert without_ours(later) == {"OMP_NUM_THREADS": "3"}


def test_what_set_up_lines_export_is_kept():
    config = config_of("launcher=slurm", "launcher.setup=['export OMP_NUM_THREADS=3']", *OWN)
    in_job = {"OMP_NUM_THREADS": "3", "HOME": "/h"}
    assert environment.kept_from_shell(config, in_job) == {"OMP_NUM_THREADS": "3"}


@pytest.mark.parametrize(("ranks", "seen"), [(1, [None]), (2, ["0,1", "2,3"])])
def test_a_sweep_that_hid_gpus_by_default_gives_them_to_its_real_job(ranks, seen):
    trial, warnings = stored_before_auto(f"placement.ranks={ranks}", *OWN), []
    measured = spec_of(trial.config)
    assert devices(measured) == [""] * ranks
    job = real_job.spec_of(measured, trial, [machine_of()])
    allocation = LocalAllocation(trial.config.launcher)
    allocation.machines = [Machine("n1", FOUR_GPUS, {})]
    assert devices(refitting.refit(job, trial.config, allocation, warnings.append)) == seen
    assert len(warnings) == 1 and "measured without GPUs" in warnings[0]


def test_resuming_a_sweep_that_hid_gpus_by_default_says_so():
    notes = planning.plan_sweep([stored_before_auto("launcher.gpus=[0,1]", *OWN)]).notes
    assert any("began with the 2 GPUs hidden" in note.text for note in notes)


def test_gpus_that_the_user_hid_stay_hidden_even_by_an_option_file(tmp_path):
    (tmp_path / "placement").mkdir()
    (tmp_path / "placement/cpu.yaml").write_text("gpus_per_rank: 0\n")
    for words in (["placement.gpus_per_rank=0"], [f"--config-dir={tmp_path}", "placement=cpu"]):
        (trial,) = trials_of(*words, *OWN)
        assert devices(real_job.spec_of(spec_of(trial.config), trial, [FOUR_GPUS])) == [""]


def searched(trial, topology):
    asked = composing.Arguments(trial.overrides[:1], trial.overrides[2:]).request()
    return space.widened(asked, trial.config, topology, ["jemalloc", "tcmalloc"]).points()


def test_a_search_tries_its_knobs_unbound_and_binds_only_where_that_changes_the_cpus():
    points = searched(typed_in({}, *SCRIPT), machine_of(threads=2))
    layouts = {(point["placement"], point.get("placement.smt")) for point in points}
    assert layouts == {("inherit", None), ("compact", False)}


def test_a_search_can_undo_the_shells_thread_count_and_skips_its_allocator():
    points = searched(typed_in(TYPED, *SCRIPT), machine_of())
    assert {point["threading.intra_op"] for point in points} == {0, 1, 2, 4}
    assert {point["runtime.allocator"] for point in points} == {"system", "tcmalloc"}
