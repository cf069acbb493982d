import math
import random
from dataclasses import replace
from statistics import fmean

import pytest

from expt.analysis.inference import statistics
from expt.analysis.scheduling import schedule
from tests.support import launch_of, result_of, ties, trials_of


def launches(chance, count, spread=0.15, mean=100):
    return [mean * chance.lognormvariate(-(spread**2) / 2, spread) for _ in range(count)]


def test_an_interval_is_students():
    assert statistics.interval([10, 12, 14, 16, 18]) == pytest.approx((10.0736, 17.9264), abs=1e-3)
    assert statistics.interval([10]) is None


@pytest.mark.parametrize("count", [2, 3, 5, 20])
def test_intervals_cover_the_true_mean(count):
    chance = random.Random(count)
    intervals = [statistics.interval(launches(chance, count)) for _ in range(3000)]
    assert 0.93 <= fmean(low <= 100 <= high for low, high in intervals) <= 0.97


@pytest.mark.slow
@pytest.mark.parametrize("trials", [2, 3, 8, 30])
@pytest.mark.parametrize(("count", "spreads"), [(2, [0.15]), (5, [0.15]), (5, [0.02, 0.02, 0.2])])
def test_identical_trials_are_seldom_called_different(trials, count, spreads):
    chance = random.Random(trials)

    def false_alarm():
        samples = [launches(chance, count, spreads[-n % len(spreads) - 1]) for n in range(trials)]
        return not all(ties(samples))

    assert fmean(false_alarm() for _ in range(600)) <= 0.06


def test_a_trial_at_half_the_speed_is_told_apart_even_among_thirty():
    chance = random.Random(1)

    def found():
        samples = [launches(chance, 5, 0.1, 50 if n == 0 else 100) for n in range(30)]
        return not ties(samples)[0]

    assert fmean(found() for _ in range(300)) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("spread", "repeats"), [(0.02, 3), (0.03, 5), (0.05, 5), (0.15, 5)])
def test_repeating_until_tight_still_covers(spread, repeats):
    (trial,) = trials_of("measure.tolerance=0.03", f"measure.repeats={repeats}")
    chance, covered, template = random.Random(3), [], [launch_of(0, n, 1.0) for n in range(30)]
    for _ in range(700):
        records = []
        while needed := schedule.missing(trial, records):
            records += [
                replace(template[n], throughput=launches(chance, 1, spread)[0]) for n in needed
            ]
        low, high = statistics.interval(schedule.throughputs(records), statistics.SEQUENTIAL_ALPHA)
        covered.append(low <= 100 <= high)
    assert fmean(covered) >= 0.93


def test_a_percentile_needs_enough_steps():
    assert statistics.percentile(list(range(99)), 99) is statistics.percentile([1] * 19, 95) is None
    assert math.isclose(statistics.percentile(list(range(101)), 95), 95)


def test_only_trials_of_one_workload_are_ranked_and_a_failed_one_never_wins():
    values = [[10, 11, 10], [5, 5.1, 5.2], [900, 901, None], [1, 1.1, 1.2]]
    trials = trials_of("workload=matmul,stream", "+vars.i=1,2", "measure.repeats=3")
    found = result_of(trials, lambda trial: values[trial.index]).trials
    assert [(one.status, one.tied_with_best) for one in found] == [
        ("ok", True),
        ("ok", False),
        ("failed", None),
        ("ok", True),
    ]
    assert [one.ratio_to_best for one in found] == pytest.approx([1, 5.1 / (31 / 3), None, 1])
