"""The race's error rates and its speed, by simulation, and what a busy machine does to a search."""

import math
import random
from dataclasses import replace
from statistics import fmean

import pytest

from expt.analysis.decision import comparison
from expt.analysis.inference import sequential
from expt.analysis.scheduling import schedule
from expt.analysis.summary import results
from expt.rehearsal.forecast import Forecast
from expt.report import document
from expt.search import course
from expt.store.records import Interleaving, LaunchKey, LaunchRecord, Status, Sweep
from tests.search.simulation import decisions, run_search, search_of
from tests.search.test_slow_launches import space
from tests.support import launch_of, rank_of, trials_of


def rounds_to_a_gain(chance, gain, noise, turns=0, most=30):
    """Looks after every round. None if no look confirms one."""
    plain = LaunchRecord(LaunchKey(0, 0), Status.OK, throughput=1, interleaving=Interleaving(turns))
    rounds = []
    for count in range(1, most + 1):
        rounds.append((replace(plain, throughput=gain * chance.lognormvariate(0, noise)), plain))
        estimate, margin = sequential.estimate(rounds)
        if estimate.value > margin:
            return count
    return None


@pytest.mark.parametrize(("noise", "turns"), [(0.01, 0), (0.1, 0), (0.3, 0), (0.03, 9), (0.12, 9)])
def test_looking_after_every_round_gives_few_false_gains(noise, turns):
    chance = random.Random(0)
    assert fmean(bool(rounds_to_a_gain(chance, 1, noise, turns)) for _ in range(600)) <= 0.05


@pytest.mark.parametrize(
    ("gain", "noise", "turns", "most"), [(2, 0.12, 0, 3), (1.3, 0.04, 9, 3), (1.05, 0.03, 9, 15)]
)
def test_a_large_gain_takes_few_rounds_and_a_small_one_gets_more(gain, noise, turns, most):
    chance = random.Random(0)
    assert fmean(bool(rounds_to_a_gain(chance, gain, noise, turns, most)) for _ in range(200)) > 0.9


def launcher(rate_of, seed=0, noise=0.03, others=lambda count: 0.0):
    """`others` gives the cores that other people use during the nth launch."""
    chance, done = random.Random(seed), []

    def launch(key, config):
        taken = others(len(done))
        seen = {"cpus": "0-1", "user_seconds": 0, "system_seconds": 0, "busy_cores": taken}
        rate = rate_of(config, taken) * chance.lognormvariate(0, noise)
        fields = {"seconds": 5.0, "started": len(done)}
        done.append(
            launch_of(key.trial, key.repeat, rate, [rank_of(seen=seen)], key.phase, **fields)
        )
        return done[-1]

    return launch


def of_script(launch):
    return lambda key, config: replace(launch(key, config), forecast=Forecast())


def allocator_doubles(config, taken):
    """Beside others, one thread is many times as fast as two. Alone it is slower."""
    threads = (0.9 if taken else 0.6) if config.threading.intra_op == 1 else 0.05 if taken else 1
    return 100 * threads * (2 if config.runtime.allocator == "tcmalloc" else 1)


def test_a_large_gain_is_banked_by_the_fourth_launch_and_outlives_an_interrupt():
    steps = decisions(search_of(space()), launcher(allocator_doubles))
    sweep, state, records = next(step for step in steps if step[1].banked)
    assert len(records) == 4 and not state.is_over
    found = document.conclusion(results.summarize(sweep, records, {}, {}, state))
    assert found["outcome"] == "gain" and "tcmalloc" in found["use"] and found["interval"][0] > 1


@pytest.mark.parametrize(
    "others",
    [lambda _: 1.0, lambda n: float(n < 3), lambda n: float(n % 5 > 2), lambda n: float(n > 6)],
)
def test_a_setting_does_not_win_only_because_others_used_the_cores(others):
    result, _ = run_search(search_of(space()), launcher(allocator_doubles, others=others))
    chosen = result.tuning.chosen.trial.config
    assert (chosen.threading.intra_op, chosen.runtime.allocator) == (0, "tcmalloc")


def test_a_later_leader_far_ahead_of_the_banked_one_is_banked_before_the_search_ends():
    def rate(config, _):
        is_late_find = config.threading.inter_op == 1
        return 100 * (1.6 if config.runtime.allocator == "tcmalloc" else 1) * (1 + is_late_find)

    steps = list(decisions(search_of(space()), of_script(launcher(rate))))
    early = [state.banked for _, state, _ in steps if state.banked and state.winner is None]
    first, second = (steps[-1][0].trials[n].config for n in dict.fromkeys(early))
    assert rate(first, 0) == 160 and rate(second, 0) >= 200
    confirming = [x.key.trial for x in steps[-1][2] if x.key.phase == "confirm"]
    assert confirming.count(early[0]) == 1


def test_a_gain_that_a_slow_spell_has_swollen_does_not_keep_a_faster_setting_from_winning():
    def rate(config):
        is_late_find = config.threading.inter_op == 1
        return 100 * (1.6 if config.runtime.allocator == "tcmalloc" else 1) * (1 + is_late_find)

    launch = of_script(launcher(lambda config, _: rate(config)))

    def in_slow_spell(key, config):
        record, is_slow = launch(key, config), key.trial == 0 and key.repeat < 2
        return replace(record, throughput=record.throughput / 3) if is_slow else record

    result, _ = run_search(search_of(space()), in_slow_spell)
    assert rate(result.tuning.chosen.trial.config) == 320


@pytest.mark.slow
def test_a_noisy_scripts_search_ends_once_it_has_levelled_off():
    def search(seed, wrap):
        launch = wrap(launcher(allocator_doubles, seed, noise=0.15))
        result, records = run_search(search_of(space("tune.budget=1000")), launch)
        assert allocator_doubles(result.tuning.chosen.trial.config, 0) == 200
        assert "untried_settings" not in {note.code for note in result.notes}
        return sum(x.key.phase == "search" for x in records)

    of_scripts, others = ([search(n, wrap) for n in range(4)] for wrap in (of_script, lambda x: x))
    assert sum(of_scripts) < 0.7 * sum(others)


def test_the_defaults_are_kept_only_once_a_gain_is_ruled_out():
    sweep = search_of(trials_of("+vars.a=0,1,2"))
    tuning = run_search(sweep, launcher(lambda config, _: 100 - config.vars["a"]))[0].tuning
    assert tuning.chosen is tuning.stock and tuning.winner is not tuning.stock
    assert not tuning.is_undecided and tuning.interval[1] < 1 / 0.9


def test_resuming_settles_an_undecided_search():
    sweep = search_of(trials_of("+vars.a=0,1", "tune.budget=45"))
    launch = launcher(lambda config, _: 100 + 20 * config.vars["a"], noise=0.06)
    *_, (sweep, state, records) = decisions(sweep, launch)
    assert results.summarize(sweep, records, {}, {}, state).tuning.is_undecided
    *_, (sweep, state, records) = decisions(sweep, launch, 1, course.reopened(state), records)
    assert results.summarize(sweep, records, {}, {}, state).tuning.beats_stock
    assert not schedule.unfinished(state, schedule.by_trial(records))


def test_a_budget_for_the_defaults_alone_keeps_nothing_and_resuming_goes_on():
    sweep = search_of(trials_of("+vars.a=0,1", "tune.budget=9"))
    launch = launcher(lambda config, _: 100 + 100 * config.vars["a"])
    *_, (sweep, state, records) = decisions(sweep, launch)
    found = document.conclusion(results.summarize(sweep, records, {}, {}, state))
    assert (len(records), found["outcome"]) == (1, "undecided")
    assert "expt resume" in found["sentence"]
    *_, (sweep, state, records) = decisions(sweep, launch, 1, course.reopened(state), records)
    assert state.winner == 1


def test_smaller_steps_do_not_win_a_search_in_steps_a_second():
    words = ("+vars.batch=64,8", "runtime.allocator=system,tcmalloc", "--", "python", "x.py")
    sweep = search_of(trials_of("workload=script", *words, "${vars.batch}"))
    launch = launcher(lambda config, _: allocator_doubles(config, 0) / config.vars["batch"])
    result, _ = run_search(sweep, lambda *given: replace(launch(*given), unit="steps/s"))
    chosen = result.tuning.chosen.trial.config
    assert (chosen.vars["batch"], chosen.runtime.allocator) == (64, "tcmalloc")


def test_compare_fails_few_builds_on_drift_and_most_on_a_real_loss():
    chance, sweep = random.Random(0), Sweep("s", 0, (), ".", trials_of())

    def regresses(speed):
        levels = (x * chance.lognormvariate(0, 0.05) for x in (1, speed))
        rates = ([x * math.exp(chance.gauss(0, 0.05)) for _ in range(5)] for x in levels)
        runs = ([launch_of(0, n, rate) for n, rate in enumerate(some)] for some in rates)
        sides = (results.summarize(sweep, launches, {}, {}) for launches in runs)
        return comparison.compare(*sides, 0.05).trials[0].regressed

    assert fmean(regresses(1) for _ in range(300)) <= 0.05
    assert fmean(regresses(0.7) for _ in range(50)) >= 0.9
