from dataclasses import replace

import pytest

from expt.cli import invocation
from expt.config.schema import Config, Launcher, Placement, Threading, from_tree, to_tree
from expt.driver import composing, planning
from expt.hardware import load, machine
from expt.placement import lanes
from expt.workloads.command import Command
from expt.workloads.matmul import Matmul
from expt.workloads.matpow import Matpow
from tests.hardware.test_topologies import XML
from tests.placement.test_plan import masks
from tests.support import cgroup, config_of, machine_of, trials_of

BIG = machine_of(2, 1, 8, 8)


@pytest.fixture
def container(monkeypatch):
    """This process has 128 cores, and 4 CPUs' worth of time on them."""
    monkeypatch.setattr(machine.sysfs, "read", lambda: BIG)
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda pid: set(BIG.cpus))
    monkeypatch.setattr(load, "quota", lambda: load.Quota(4.0, folder=None))


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, "0-3"),
        ({"intra_op": 1}, "0 1 2 3"),
        ({"intra_op": 16}, "0-3"),
        ({"cpus_per_rank": 2}, "0-1 2-3"),
        ({"workload": Command()}, "0-3"),
        ({"workload": Matpow()}, "0 1-3"),
        ({"name": "spread", "ranks": 2}, "0-1 64-65"),
        ({"name": "chiplet"}, "0-7"),
        ({"name": "chiplet", "cpu_quota": 17}, "0-7 8-15"),
        ({"cpu_quota": 2.9}, "0-1"),
        ({"cpu_quota": 0.5, "intra_op": 1}, "0"),
        ({"cpu_quota": 1000}, "0-127"),
        ({"ranks": 6}, "0 1 2 3 4 5"),
        ({"ranks": 2, "cpus_per_rank": 8}, "0-7 8-15"),
    ],
)
def test_only_sizes_that_were_asked_for_exceed_the_quota(request_, expected):
    assert masks(BIG, **{"cpu_quota": 4} | request_) == expected


def test_launches_side_by_side_share_the_quota():
    placement, launcher = Placement(cpu_quota=6), Launcher(parallel=3)
    config = Config(Matmul(), placement, Threading(intra_op=1), launcher=launcher)
    split = lanes.split([config], BIG)
    assert [len(lanes.plan_on(config, [BIG], [lane])) for lane in split] == [2, 2, 2]


def test_a_sweep_is_planned_within_the_cgroups_quota_and_says_so(container):
    plan = planning.plan_sweep(trials_of("threading=omp1"))
    assert plan.trials[0].resolved["ranks"] == 4
    assert sum("quota of 4" in note.text for note in plan.notes) == 1
    too_wide = planning.plan_sweep(trials_of("placement.cpus_per_rank=8"))
    assert any("throttled" in note.text for note in too_wide.notes)


def test_a_search_and_a_study_stay_within_it(container):
    fixed = ["runtime.allocator=system", "runtime.hugepages=false", "precision.xla=false"]
    trials = composing.search(invocation.read(fixed).arguments).trials
    plans = planning.plan_sweep(trials, searching=True).trials
    layouts = {(plan.resolved["ranks"], plan.resolved["cpus_per_rank"]) for plan in plans}
    assert layouts == {(1, 4), (2, 2), (4, 1)}
    assert planning.facts_of(config_of())["socket_cores"] == 4


def test_it_is_not_applied_to_another_machine(container):
    assert config_of(f"placement.topology={XML}").placement.cpu_quota is None


def test_a_sweep_stored_without_it_resumes_at_its_own_size(container):
    (trial,) = trials_of("threading=omp1")
    tree = to_tree(trial.config)
    del tree["placement"]["cpu_quota"]
    (plan,) = planning.plan_sweep([replace(trial, config=from_tree(tree))]).trials
    assert plan.resolved["ranks"] == 128


def test_a_real_cgroups_quota_is_found(shell):
    with cgroup("cpu", {"cpu.cfs_quota_us": 100_000}, {"cpu.max": "100000 100000"}) as enter:
        (trial,) = shell.json("plan", "threading=omp1", prefix=enter)["trials"]
    assert (trial["resolved"]["ranks"], trial["config"]["placement"]["cpu_quota"]) == (1, 1)
