"""Ratios within rounds, from simulated launches on a machine that drifts."""

import math
import random
from collections import defaultdict
from dataclasses import replace
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.analysis.decision import effects
from expt.analysis.inference import statistics
from expt.analysis.scheduling import schedule
from expt.analysis.summary import results
from expt.report.ranking import standing
from expt.store.records import Extension, LaunchKey, LaunchRecord, Status, Sweep
from tests.support import result_of, trials_of

PAIR, GRID = ("+vars.a=0,1",), ("+vars.a=0,1", "+vars.b=0,1")
ON_RATIOS = ("measure.tolerance=0.03", "measure.stop_on=ratio")
STOPPING = (*ON_RATIOS, "measure.repeats=3", "measure.max_repeats=12")


@pytest.fixture(autouse=True)
def no_findings(monkeypatch):
    """These launches have no ranks to find anything in."""
    monkeypatch.setattr(results.findings, "diagnose", lambda *_: ())
    monkeypatch.setattr(results.notes, "sweep_notes", lambda *_: ())


def sweep_of(*arguments):
    return Sweep("s", 0, (), ".", trials_of(*arguments))


def machine(chance, means, spreads, drift=0.0, memory=0.0):
    """Each round has one speed, which keeps `memory` of the last one's. Launches add noise."""
    speeds = [chance.gauss(0, drift)]

    def launch(key):
        while len(speeds) <= key.repeat:
            speeds.append(memory * speeds[-1] + math.sqrt(1 - memory**2) * chance.gauss(0, drift))
        spread, mean = spreads[key.trial % len(spreads)], means[key.trial % len(means)]
        value = mean * chance.lognormvariate(speeds[key.repeat] - spread**2 / 2, spread)
        return LaunchRecord(key, Status.OK, throughput=value)

    return launch


def launches(sweep, launch, trials=None, history=None):
    """The records that a job adds."""
    history, records = history or defaultdict(list), []
    while due := schedule.due_launches(sweep, history, trials=trials):
        for key in schedule.without_later_rounds(sweep, due):
            records.append(launch(key))
            history[key.trial].append(records[-1])
    return records


def run(sweep, launch):
    return results.summarize(sweep, launches(sweep, launch), {}, {})


def counts(result):
    return [len(one.launches) for one in result.trials]


def at_most_five_percent(misses):
    """Allows for two standard errors of the simulation."""
    return fmean(misses) <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / len(misses))


MACHINES = {
    "steady": ((0.05,), 0, 0),
    "drifting": ((0.02,), 0.1, 0),
    "slowly drifting": ((0.02,), 0.1, 0.9),
    "unequal noise": ((0.01, 0.08), 0, 0),
    "unequal noise, slowly drifting": ((0.005, 0.06), 0.05, 0.95),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("measure", [("measure.repeats=2",), ("measure.repeats=5",), STOPPING])
def test_a_ratios_interval_covers_the_truth(measure, name):
    chance, sweep, misses = random.Random(1), sweep_of(*PAIR, *measure), []
    for _ in range(200 if measure is STOPPING else 400):
        first, second = run(sweep, machine(chance, (100, 95), *MACHINES[name])).trials
        low, high = second.ratio_to(first).interval
        misses.append(not low <= 0.95 <= high)
    assert at_most_five_percent(misses)
    assert measure is STOPPING or fmean(misses) >= 0.025  # or it would be too wide


@pytest.mark.slow
@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("measure", [("measure.repeats=3",), STOPPING])
def test_identical_trials_differ_in_five_percent_of_sweeps_at_most(measure, name):
    chance, sweep = random.Random(2), sweep_of(*GRID, *measure)
    runs = 80 if measure is STOPPING else 250
    found = [run(sweep, machine(chance, (100,), *MACHINES[name])) for _ in range(runs)]
    assert at_most_five_percent([not all(x.tied_with_best for x in one.trials) for one in found])
    assert at_most_five_percent([any(e.significant for e in effects.find(x)) for x in found])


@pytest.mark.slow
@pytest.mark.parametrize("measure", [("measure.repeats=5",), STOPPING])
def test_a_rankings_intervals_all_hold_together(measure):
    chance, sweep, means, misses = (
        random.Random(3),
        sweep_of(*GRID, *measure),
        (100, 99, 97, 80),
        [],
    )
    for _ in range(120):
        result = run(sweep, machine(chance, means, (0.02, 0.04), 0.1, 0.9))
        best = means[result.best().trial.index]
        bounds = zip(means, (one.ratio_interval for one in result.trials), strict=True)
        misses.append(not all(low <= mean / best <= high for mean, (low, high) in bounds))
    assert at_most_five_percent(misses)


def test_rounds_find_a_gain_that_drift_hides_from_unpaired_launches():
    def summarized(result, is_in_round):
        launches = (replace(x, is_in_round=is_in_round) for t in result.trials for x in t.launches)
        return results.summarize(result.sweep, launches, {}, {})

    def found(is_in_round):
        chance, sweep = random.Random(4), sweep_of(*PAIR)
        ran = (run(sweep, machine(chance, (100, 105), (0.012,), 0.08)) for _ in range(100))
        sweeps = (summarized(result, is_in_round) for result in ran)
        return fmean(one.trials[0].tied_with_best is False for one in sweeps)

    assert found(True) >= 0.9
    assert found(False) <= 0.1


def test_a_ratio_is_tight_where_the_throughputs_are_not():
    speeds = (1.0, 0.7, 1.3, 0.9, 1.1)
    best, other = result_of(
        trials_of(*PAIR), lambda trial: [(100 - 10 * trial.index) * speed for speed in speeds]
    ).trials
    assert (best.ratio_interval, other.ratio_interval) == ((1, 1), pytest.approx((0.9, 0.9)))
    assert other.interval == pytest.approx(statistics.interval(other.values))
    assert other.interval[1] > best.throughput


def test_the_interval_is_that_of_the_paired_t_test():
    from scipy import stats

    values = [[100, 103, 98, 101, 99], [91, 92, 90, 89, 92]]
    other = result_of(trials_of(*PAIR), lambda trial: values[trial.index]).trials[1]
    logs = [[math.log(value) for value in side] for side in reversed(values)]
    expected = map(math.exp, stats.ttest_rel(*logs).confidence_interval())
    assert other.ratio_interval == pytest.approx(tuple(expected), rel=1e-3)


def test_rounds_that_one_trial_missed_do_not_move_its_ratio():
    values = [[100, 101, 99, 200, 201, 199], [90, 90.9, 89.1]]
    other = result_of(trials_of(*PAIR), lambda trial: values[trial.index]).trials[1]
    assert other.ratio_to_best == pytest.approx(0.9)
    assert other.ratio_interval == pytest.approx((0.9, 0.9))


def test_two_launches_that_cannot_decide_read_as_undecided():
    values = [[100, 140], [62, 51]]
    result = result_of(trials_of(*PAIR, "measure.repeats=2"), lambda trial: values[trial.index])
    assert [standing(one) for one in result.trials] == ["best", "undecided"]


@given(st.lists(st.floats(1e-3, 1e6), min_size=2, max_size=6))
def test_no_interval_starts_at_zero(values):
    low, high = statistics.positive_interval(values)
    assert 0 < low <= fmean(values) * (1 + 1e-9) and fmean(values) <= high


def test_a_clear_loser_is_not_repeated_and_close_rivals_are():
    sweep = sweep_of("+vars.a=0,1,2", *ON_RATIOS)
    result = run(sweep, machine(random.Random(5), (100, 100, 50), (0.06,), 0.1))
    first, second, loser = counts(result)
    assert loser == 5 and first == second > 20
    assert result.trials[2].tied_with_best is False
    assert result.is_complete


@pytest.mark.parametrize(("keys", "expected"), [(ON_RATIOS, 5), (["measure.tolerance=0.03"], 30)])
def test_a_tight_ratio_ends_the_repeats_only_if_that_is_asked_for(keys, expected):
    sweep = sweep_of(*PAIR, *keys)
    result = run(sweep, machine(random.Random(6), (100, 99), (0.003,), 0.2))
    assert counts(result) == [expected] * 2


def test_a_quiet_trial_keeps_a_noisy_rival_company():
    sweep = sweep_of(*PAIR, *ON_RATIOS)
    quiet, noisy = counts(run(sweep, machine(random.Random(7), (100,), (0.001, 0.06))))
    assert quiet == noisy > 10


@given(st.integers(0, 1000))
def test_the_jobs_of_an_array_leave_nothing_missing(seed):
    sweep = sweep_of("+vars.a=0,1,2", *STOPPING)
    launch = machine(random.Random(seed), (100, 99, 70), (0.005, 0.04, 0.02), 0.01)
    records = [record for n in range(3) for record in launches(sweep, launch, trials=[n])]
    assert schedule.due_launches(sweep, schedule.by_trial(records)) == []


@given(st.integers(0, 1000), st.integers(0, 20))
def test_a_resumed_sweep_repeats_no_launch_and_comes_to_an_end(seed, cut):
    sweep = sweep_of("+vars.a=0,1,2", *STOPPING)
    launch = machine(random.Random(seed), (100, 99, 70), (0.005, 0.04, 0.02), 0.02)
    kept = launches(sweep, launch)[:cut]
    keys = [x.key for x in kept + launches(sweep, launch, history=schedule.by_trial(kept))]
    assert len(set(keys)) == len(keys) <= 36
    assert {LaunchKey(n, repeat) for n in range(3) for repeat in range(3)} <= set(keys)


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [3, 5])
def test_an_added_trials_interval_holds_though_the_machine_has_changed_speed(repeats):
    """Trial 2 is added beside the best old one, on a machine that is now a third slower."""
    means, misses, widths = (100, 100, 120), [], []
    first = sweep_of("+vars.a=0,1,2", f"measure.repeats={repeats}")
    for seed in range(600):
        launch = machine(random.Random(seed), means, (0.03,), drift=0.1)
        old = [launch(LaunchKey(n, r)) for n in (0, 1) for r in range(repeats)]
        anchor = max((0, 1), key=lambda n: sum(x.throughput for x in old if x.key.trial == n))
        new = [launch(LaunchKey(n, repeats + r)) for n in (anchor, 2) for r in range(repeats)]
        new = [replace(x, throughput=x.throughput * 2 / 3) for x in new]
        rounds = dict.fromkeys((anchor, 2), repeats)
        added = Extension(0, ("vars.a=2",), repeats, rounds, repeats, {2: anchor})
        trials = results.summarize(replace(first, extensions=(added,)), old + new, {}, {}).trials
        low, high = trials[2].ratio_to(trials[1 - anchor]).interval
        misses.append(not low <= 1.2 <= high)
        widths.append(high / low)
    assert at_most_five_percent(misses)
    assert fmean(widths) < {3: 1.35, 5: 1.17}[repeats]
