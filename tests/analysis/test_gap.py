"""What `expt explain` sets out to explain, and when it says that there is nothing to."""

import pytest

from expt.analysis.profile import gap
from expt.driver import explaining
from expt.report.explanation import alone
from expt.store.explanations import Explanation
from tests.analysis.test_breakdown import explained
from tests.report.test_conclusion import steady, sweep_of


def pair(*step_ms):
    """Two trials with launches whose steps take so long."""
    return sweep_of(*([1e3 / ms for ms in some] for some in step_ms)).trials


def profiles(profiled, now, **fields):
    return [
        explained(name, 1.0, {"linear": ms}, unprofiled_step_ms=sum(some) / len(some), **fields)
        for name, ms, some in zip("ab", profiled, now, strict=True)
    ]


CLEAR, NONE = (steady(100), steady(150, 1)), (steady(190), steady(188, 1))


@pytest.mark.parametrize(
    ("in_sweep", "now", "profiled", "verdict"),
    [
        (NONE, ([190], [188]), (244, 201), "no_difference"),
        (CLEAR, ([190], [188]), (244, 201), "no_difference"),
        (CLEAR, ([100], [105]), (100, 105), "no_difference"),
        (NONE, ([100], [130]), (100, 130), "no_difference"),
        (NONE, ([90, 130, 100], [140, 95, 125]), (107, 120), "no_difference"),
        (CLEAR, ([100], [140]), (110, 155), "explained"),
        (([100], [150]), ([100], [140]), (110, 155), "explained"),
        (NONE, (steady(100), steady(110, 1)), (100, 110), "explained"),
        (NONE, ([90, 110], [170, 200]), (100, 180), "explained"),
        (CLEAR, ([100], [140]), (150, 140), "distorted"),
        (CLEAR, ([100], [140]), (100, 300), "distorted"),
    ],
)
def test_a_gap_is_explained_only_if_unprofiled_launches_show_it(in_sweep, now, profiled, verdict):
    assert gap.judge(*profiles(profiled, now), pair(*in_sweep), pair(*now)) == verdict


def compared(result, now, trials):
    found = Explanation("sweep", "why", "", tuple(trials))
    return explaining._compared(result, found, result.trials, pair(*now), [])


def test_a_gap_that_only_the_profiler_made_is_in_no_sentence_or_column():
    now = [190], [188]
    found = compared(result := sweep_of(*NONE), now, profiles((244, 201), now))
    assert (found.comparison, found.differences) == ("no_difference", ())
    assert "takes 188 ms where workload.batch=1 takes 190. The launches show no" in found.sentence
    assert "less a step" not in found.sentence
    assert "'difference'" not in str([*alone(found, result.sweep, ".")])


def test_a_gap_that_lies_outside_of_the_steps_is_said_first():
    now, jobs = ([100], [100]), ({"steps": 600, "validation": s} for s in (60, 360))
    trials = [explained(job=job, unprofiled_step_ms=100) for job in jobs]
    found = compared(sweep_of(steady(150), steady(100, 1)), now, trials)
    assert found.sentence.startswith(
        "Of the 5 min 00 s more that workload.batch=2 takes for the whole job, "
        "it spends 5 min 00 s in validation. For the same work"
    )


def test_a_searchs_leader_is_profiled_against_the_job_as_typed_although_unconfirmed():
    result = sweep_of([100, 80, 120], [110, 125, 85], stock=0)
    assert result.best() is result.tuning.stock
    subjects, _ = explaining._choose(result, "best", None)
    assert [explaining._names(result, one)[0] for one in subjects] == ["leader", "as typed"]
    assert explaining._choose(result, "baseline", None)[0] == [result.tuning.stock]
