from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt import cpulist
from expt.cli import invocation
from expt.config.schema import from_tree, to_tree
from expt.driver import composing, planning
from expt.errors import BadInput
from expt.hardware import machine
from expt.hardware.topology import NO_NODE, NumaNode
from expt.placement.gpus import far_from
from expt.workloads.matpow import Matpow
from tests.hardware.test_topologies import XML
from tests.placement.test_plan import SERVER, ranks_of
from tests.support import config_of, machine_of, shared, trials_of

ON_GPU = (f"placement.topology={XML}", "placement.gpus_per_rank=1")


def layout(topology=SERVER, **request):
    ranks = ranks_of(topology, **{"name": "gpu", "gpus_per_rank": 1} | request)
    return " ".join(f"{''.join(g.id for g in r.gpus)}:{cpulist.render(r.cpus)}" for r in ranks)


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, "0:8-11 1:12-15 2:0-3 3:4-7"),
        ({"cpus_per_rank": 2}, "0:8-9 1:10-11 2:0-1 3:2-3"),
        ({"intra_op": 3}, "0:8-10 1:12-14 2:0-2 3:4-6"),
        ({"ranks": 1}, "0:8-15"),
        ({"ranks": 1, "cpus_per_rank": 10}, "0:0-1,8-15"),
        ({"ranks": 2, "cpus_per_rank": 6}, "0:0-1,8-11 1:2-3,12-15"),
        ({"gpus_per_rank": 2}, "01:8-15 23:0-7"),
        ({"gpus_per_rank": 4, "cpus_per_rank": 4}, "0123:0-1,8-9"),
        ({"ranks": 2, "numa_node": 0}, "2:0-3 3:4-7"),
        ({"ranks": 1, "cpus_per_rank": 2, "smt": True}, "0:8,24"),
        ({"workload": Matpow(), "ranks": 3}, ":0 0:8-11 1:12-15"),
        ({"cpu_quota": 4}, "0:8 1:9 2:0 3:1"),
    ],
)
def test_each_rank_gets_the_cores_nearest_its_gpus(request_, expected):
    assert layout(**request_) == expected


def test_a_ranks_gpus_are_on_one_node_where_they_can_be():
    assert layout(machine_of(2, gpu_nodes=(0, 1, 0, 1)), gpus_per_rank=2) == "02:0-3 13:4-7"


def test_gpus_of_unknown_place_get_equal_shares():
    assert layout(machine_of(2, gpu_nodes=(NO_NODE, NO_NODE))) == "0:0-3 1:4-7"


@pytest.mark.parametrize(
    ("request_", "said"),
    [({"gpus_per_rank": 0}, "Add placement.gpus_per_rank=1"), ({"ranks": 5}, "need 5 GPUs")],
)
def test_ranks_without_gpus_are_bad_input(request_, said):
    with pytest.raises(BadInput, match=said):
        layout(**request_)


@given(st.integers(1, 6), st.lists(st.integers(-1, 4), min_size=1, max_size=8), st.data())
def test_ranks_are_equal_disjoint_and_near_wherever_that_is_possible(cores, gpu_nodes, data):
    topology = machine_of(2, 2, 1, cores, gpu_nodes=gpu_nodes)  # node 4 has no cores
    each = data.draw(st.integers(1, len(gpu_nodes)))
    count = data.draw(st.integers(1, min(len(gpu_nodes) // each, 4 * cores)))
    size = data.draw(st.just("auto") | st.integers(1, 4 * cores // count))
    ranks = ranks_of(topology, name="gpu", gpus_per_rank=each, ranks=count, cpus_per_rank=size)
    (width,) = {len(rank.cpus) for rank in ranks}
    assert size in ("auto", width)
    assert len({cpu for rank in ranks for cpu in rank.cpus}) == count * width
    assert len({gpu for rank in ranks for gpu in rank.gpus}) == count * each
    if each == 1 and max(map(gpu_nodes.count, range(4))) <= cores:
        far = [gpu for rank in ranks for gpu in far_from(rank.cpus, rank.gpus, topology)]
        assert {gpu.node for gpu in far} <= {4}


def far_notes(*overrides):
    notes = planning.plan_sweep(trials_of(*overrides)).notes
    return [note.text for note in notes if "NUMA" in note.text]


def test_plan_points_to_it_when_ranks_are_far():
    two = (*ON_GPU, "placement.ranks=2", "placement.cpus_per_rank=1")
    assert far_notes(*two) == [
        "With placement=compact, 1 of 2 ranks have no CPU on their GPU's NUMA node. "
        "Try placement=gpu."
    ]
    assert far_notes(*two, "placement=gpu") == []
    (unavoidable,) = far_notes(*two, "placement.numa_node=0")
    assert "Try" not in unavoidable


def test_eight_ranks_of_two_cores_on_a_real_machine():
    path = shared("topologies/g4dnmetal.xml")
    (note,) = far_notes(
        f"placement.topology={path}", ON_GPU[1], "placement.ranks=8", "placement.cpus_per_rank=2"
    )
    assert "4 of 8" in note
    assert layout(machine.described(path), cpus_per_rank=2) == (
        "0:0-1 1:2-3 2:4-5 3:6-7 4:24-25 5:26-27 6:28-29 7:30-31"
    )


def test_tune_tries_it():
    fixed = ("runtime.allocator=system", "runtime.hugepages=false", "placement.smt=false")
    words = [*ON_GPU, *fixed, "launcher.gpus=[0]", "placement.cpus_per_rank=1"]
    trials = composing.search(invocation.read(words).arguments).trials
    assert "gpu" in {trial.config.placement.name for trial in trials}


def test_interleaving_leaves_out_a_gpus_memory():
    gpu_memory = NumaNode(2, 96 << 30, {}, is_gpu_memory=True)
    (rank,) = ranks_of(replace(SERVER, nodes=(*SERVER.nodes, gpu_memory)), memory="interleave")
    assert rank.memory_nodes == (0, 1)


@pytest.mark.parametrize(
    ("workload", "size", "on_gpu", "on_cpu"),
    [("matmul", "batch", 1024, [32, 64]), ("stream", "mib", 512, [64, 128])],
)
def test_work_on_a_gpu_is_not_sized_by_threads(workload, size, on_gpu, on_cpu):
    def sizes(*overrides):
        trials = trials_of(f"workload={workload}", "threading=omp1,omp2", ON_GPU[0], *overrides)
        return [plan.resolved[size] for plan in planning.plan_sweep(trials).trials]

    assert sizes(ON_GPU[1]) == sizes("launcher=gpu_pool") == [on_gpu] * 2
    assert sizes(ON_GPU[1], f"workload.{size}=7") == [7, 7]
    assert sizes() == on_cpu


def test_a_stored_gpu_trial_keeps_its_size_and_its_wait_after_every_call():
    (trial,) = trials_of(*ON_GPU, "threading=omp2")
    tree = to_tree(trial.config)
    tree["workload"] = {"name": "matmul", "batch": None, "m": 512, "k": 128, "n": 256}
    stored = replace(trial, config=from_tree(tree))
    assert planning.plan_sweep([stored]).trials[0].resolved["batch"] == 64
    methods = [x.workload.measuring_method() for x in (stored.config, config_of(), trial.config)]
    assert methods == ["timed steps", "timed steps", "timed steps of 16 calls"]
