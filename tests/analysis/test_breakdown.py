"""Differences between two profiles, the findings of one, and the words for both."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.analysis.findings import program
from expt.analysis.profile import breakdown
from expt.analysis.profile.layers import merge_repeats
from expt.report.explanation import sentence, verdict
from expt.store.explanations import Advice, Cost, ExplainedTrial
from expt.store.profiles import PARTS, Operation, RankProfile
from tests.support import launch_of, rank_of, trials_of


def explained(name="a", work=1.0, operations=None, parts=None, **fields):
    operations = operations or {"MatMul": 30.0}
    parts = dict.fromkeys(PARTS, 0.0) | (parts or {}) | {"compute": sum(operations.values())}
    listed = tuple(Operation(name, ms, 1) for name, ms in operations.items())
    return ExplainedTrial(name, 0, sum(parts.values()), work, "samples/s", parts, listed, **fields)


MS = st.floats(0.01, 100)


@st.composite
def trials(draw):
    operations = draw(st.dictionaries(st.sampled_from(["Add", "Mul", "Relu"]), MS, min_size=1))
    parts = draw(st.dictionaries(st.sampled_from(PARTS), MS))
    faults = draw(st.floats(0, 1)) * sum(operations.values())
    return explained("a", draw(MS), operations, parts, page_faults_ms=faults)


@given(trials(), trials(), st.booleans())
def test_differences_add_up_to_the_gap_for_the_same_work_largest_first(first, second, by_part):
    found = [one.ms for one in breakdown.differences(first, second, by_part=by_part)]
    gap = second.step_ms * first.work / second.work - first.step_ms
    assert sum(found) == pytest.approx(gap, abs=1e-6)
    assert found in (sorted(found), sorted(found, reverse=True))
    assert found[0] * gap >= -1e-6


def test_the_sentence_names_the_largest_costs_of_a_batch_twice_the_size():
    fast = explained("fast", 32, {"Conv2D": 10.0, "Relu": 1.0})
    slow = explained("slow", 64, {"Conv2D": 62.0, "Relu": 2.0}, {"input": 18.0})
    assert sentence([fast, slow], breakdown.differences(fast, slow)) == (
        "For the same work, slow takes 41 ms where fast takes 11. "
        "Of the 30 ms more a step, 21 are in Conv2D and 9 in the wait for input."
    )
    assert "60 ms less a step, 42 are in Conv2D" in sentence(
        [slow, fast], breakdown.differences(slow, fast)
    )


def test_the_sentence_names_the_saving_that_makes_its_costs_exceed_the_difference():
    fast = explained("fast", 32, {"Conv2D": 27.0, "MaxPool": 2.0})
    slow = explained("slow", 32, {"Conv2D": 17.0, "MaxPool": 32.0})
    assert sentence([fast, slow], breakdown.differences(fast, slow)).endswith(
        "Of the 20 ms more a step, 30 are in MaxPool; it saves 10 in Conv2D."
    )
    assert sentence([slow, fast], breakdown.differences(slow, fast)).endswith(
        "Of the 20 ms less a step, 30 are in MaxPool; it loses 10 in Conv2D."
    )


def test_an_operation_is_not_blamed_for_work_that_the_other_trial_does_under_another_name():
    fast = explained("fast", 32, {"FusedConv2D": 29.0, "MaxPool": 2.0})
    slow = explained("slow", 32, {"Conv2D": 30.0, "BiasAdd": 3.0, "MaxPool": 18.0})
    assert sentence([fast, slow], breakdown.differences(fast, slow)).endswith(
        "Of the 20 ms more a step, 16 are in MaxPool and 4 in operations that differ, "
        "such as Conv2D in place of FusedConv2D."
    )


def trained(name, forward, backward, attention):
    return explained(
        name,
        operations={"Einsum": attention, "MatMul": forward + backward + 2.0 - attention},
        phases={"forward": forward, "backward": backward, "update": 2.0},
        layers={"net/attention": attention, "net/dense": 9.0},
        lines={"model.py:12": attention, "model.py:20": 9.0},
    )


def test_a_training_step_is_explained_by_pass_layer_and_line():
    fast, slow = trained("fast", 10.0, 18.0, 15.0), trained("slow", 20.0, 38.0, 45.0)
    assert sentence([fast], ()) == (
        "Of the 30 ms that fast takes a step, 18 are in the backward pass and 10 in the forward "
        "pass. The layer that takes most is net/attention (15 ms), "
        "and the line model.py:12 (15 ms)."
    )
    assert sentence([fast, slow], breakdown.differences(fast, slow)).endswith(
        "Of the 30 ms more a step, 20 are in the backward pass and 10 in the forward pass. "
        "The layer that differs most is net/attention (30 ms), and the line model.py:12 (30 ms). "
        "By operation, 30 are in Einsum."
    )


def test_repeated_blocks_are_added_up_and_other_numbered_layers_are_not():
    layers = [
        "m/block/dense",
        "m/block_1/dense_2",
        "m/block_1",
        "m/block",
        "m/dense_3",
        "m/dense_4",
    ]
    assert merge_repeats(dict.fromkeys(layers, 1.0)) == {
        "m/block_*/dense_*": 2,
        "m/block_*": 2,
        "m/dense_3": 1,
        "m/dense_4": 1,
    }


def profiled(*parts, seen=None):
    (trial,) = trials_of("workload=mnist")
    ranks = [rank_of(n, str(n), seen) for n in range(len(parts))]
    launch = launch_of(0, 0, 100.0, ranks, unit="samples/s", metrics={"cores_used": 1.0})
    profiles = {
        rank: RankProfile(
            dict.fromkeys(PARTS, 0.0) | own,
            (Operation("MatMul", own["compute"], 1),),
            unprofiled_step_ms=49.0,
            timed_step_ms=49.0,
        )
        for rank, own in enumerate(parts)
    }
    return breakdown.from_inside(breakdown.Profiled(trial, [launch], profiles), "/work")


def test_the_wait_for_a_late_rank_is_shown_whole_with_the_rank_and_its_cause():
    trial = profiled({"compute": 30.0, "communication": 20.0}, {"compute": 30.0, "input": 20.0})
    assert (trial.parts["communication"], trial.profiler_ms) == (20, 1)
    (finding,) = program.diagnose(trial)
    assert finding.code == "communication_bound"
    assert "rank 1 on n1 is 20.0 ms late, in input" in finding.message


def test_copies_of_unequal_speed_do_the_work_of_their_batches_in_a_step():
    (trial,) = trials_of("workload=matmul")
    steps = {0: 10.0, 1: 40.0}
    profiles = {
        rank: RankProfile(
            dict.fromkeys(PARTS, 0.0) | {"compute": ms}, unprofiled_step_ms=ms, timed_step_ms=ms
        )
        for rank, ms in steps.items()
    }
    throughput, ranks = sum(32e3 / ms for ms in steps.values()), [rank_of(0, "0"), rank_of(1, "1")]
    launch = launch_of(0, 0, throughput, ranks, metrics={"cores_used": 2.0})
    found = breakdown.from_inside(breakdown.Profiled(trial, [launch], profiles), "/work")
    assert (found.work, found.step_ms) == pytest.approx((64, 16))


@pytest.mark.parametrize(("faults", "ms"), [(400_000, 12.5), (400, 0)])
def test_the_kernels_time_is_page_faults_only_where_there_are_many(faults, ms):
    seen = {"user_seconds": 1.5, "system_seconds": 0.5, "minor_faults": faults}
    costs = breakdown.costs(profiled({"compute": 50.0}, seen=seen))
    assert (costs.get("page faults", 0), costs["MatMul"]) == pytest.approx((ms, 50 - ms))


@pytest.mark.parametrize("part", ["input", "python", "communication", "launch", "transfer"])
def test_a_part_is_a_finding_when_it_is_large_and_not_when_it_is_small(part):
    (finding,) = program.diagnose(explained(parts={part: 20.0}))
    assert (finding.code, finding.evidence) == (f"{part}_bound", {"ms": 20, "share": 0.4})
    assert list(program.diagnose(explained(parts={part: 3.0}))) == []


def test_python_is_not_blamed_for_what_the_profiler_cost():
    assert list(program.diagnose(explained(parts={"python": 20.0}, profiler_ms=18.0))) == []


@pytest.mark.parametrize(
    ("stage", "advice"), [("Map", "num_parallel_calls"), ("ParallelMapV2", "less work")]
)
def test_the_advice_for_input_fits_its_slowest_stage(stage, advice):
    (finding,) = program.diagnose(explained(parts={"input": 20.0}, slowest_stage=Cost(stage, 20)))
    assert finding.advice.startswith(advice)


@pytest.mark.parametrize(
    ("metrics", "limit", "headroom"),
    [
        ({"gflops": 25, "modelled_gb_per_s": 1}, "compute", 4),
        ({"gflops": 5, "modelled_gb_per_s": 10}, "memory", 2),
        ({"gflops": 50, "modelled_gb_per_s": 80}, "compute", 2),
    ],
    ids=["dense", "streaming", "cached"],
)
def test_the_ceiling_is_the_nearer_of_matmul_and_stream(metrics, limit, headroom):
    reach = breakdown.reach(metrics, 100, 20)
    assert (reach.limit, reach.headroom) == (limit, headroom)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ((2.0, (1.8, 2.2), "helped", True), "a=b helped: ×2.00 (95% interval 1.80–2.20). It rem"),
        ((1.0, (0.98, 1.02), "unclear", False), "a=b did not help: ×1.00"),
        ((1.3, (0.9, 1.9), "unclear", None), "a=b made no clear difference: ×1.30"),
        ((None, None, "failed", None, "it crashed"), "a=b could not be tried: it crashed"),
    ],
)
def test_a_verdict_says_no_more_than_its_interval(fields, said):
    assert verdict(Advice("a=b", "trial", "page_faults", *fields)).startswith(said)
