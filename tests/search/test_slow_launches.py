"""A script on two cores whose launches take 30 s and scatter by 10%, by simulation."""

import functools
import random
from dataclasses import replace
from statistics import fmean

import pytest

from expt.analysis.decision import choosing
from expt.cli import invocation
from expt.driver import composing, planning
from expt.errors import FailureKind
from expt.execution.plans import Target
from expt.report import document, progress, words
from expt.report.ranking import standing
from expt.store.records import Failure, Status
from tests.search.simulation import run_search, search_of
from tests.support import launch_of, machine_of, rank_of

ALLOCATORS = {"system": 1.0, "tcmalloc": 1.25, "jemalloc": 1.15}


@functools.cache
def space(*overrides):
    arguments = invocation.read(["workload=script", *overrides, "--", "python", "t.py"]).arguments
    target = Target([machine_of(cores=2)], ["n1"], "two cores")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "target_of", lambda *_: target)
        patch.setattr(planning, "cpu_quota_of", lambda _: None)
        patch.setattr(composing.allocators, "find", lambda name: f"/lib/lib{name}.so")
        return composing.search(arguments).trials


def slow_page_faults(config):
    """oneDNN is on by default, and XLA is eight times slower."""
    runtime, ranks = config.runtime, config.placement.ranks
    rate = 100 * ALLOCATORS[runtime.allocator] * (1.12 if runtime.hugepages else 1)
    rate *= 0.7 if runtime.onednn is False else 1
    rate *= 1.2 if ranks == 2 else 0.75 if config.threading.intra_op == 1 else 1
    return rate * (0.95 if config.threading.inter_op else 1) / (8 if config.precision.xla else 1)


def tuned(seed, *overrides, rate_of=slow_page_faults, start=26.0, noise=0.1, **options):
    chance = random.Random(seed)

    def launch(key, config):
        rate, runtime = rate_of(config) * chance.lognormvariate(0, noise), config.runtime
        steps = 3 if rate < (config.workload.give_up_below or 0) else 11
        seconds = start * chance.uniform(0.95, 1.05) + steps * 32 / rate
        seen = {
            "onednn": runtime.onednn is not False,
            "allocator": runtime.allocator,
            "xla": config.precision.xla,
            "intra_op": config.threading.intra_op or 2,
            "inter_op": config.threading.inter_op or 2,
        }
        resolved = {"ranks": 1, "world_size": 1, "cpus_per_rank": 2}
        fields = {"seconds": seconds, "started": key.trial, "resolved": resolved}
        record = launch_of(key.trial, key.repeat, rate, [rank_of(seen=seen)], key.phase, **fields)
        if config.measure.timeout != "auto" and seconds > config.measure.timeout:
            cut = {"seconds": config.measure.timeout, "throughput": None, "status": Status.FAILED}
            return replace(record, failure=Failure(FailureKind.TIMEOUT, "timed out"), **cut)
        return record

    return run_search(search_of(space(*overrides), **options), launch)


def configs(result, records, phase="search"):
    return [result.sweep.trials[x.key.trial].config for x in records if x.key.phase == phase]


@pytest.mark.slow
@pytest.mark.sites
def test_the_default_budget_finds_and_confirms_the_allocators_gain():
    runs = [tuned(seed) for seed in range(60)]
    tunings = [result.tuning for result, _ in runs]
    truths = [slow_page_faults(one.winner.trial.config) / 100 for one in tunings]
    assert {one.space for one in tunings} == {65 + 7}  # for TensorFlow, and for other frameworks
    assert {one.space - one.dropped for one in tunings} == {65}
    assert min(one.tried for one in tunings) >= 8
    assert fmean(truth >= 1.15 for truth in truths) >= 0.85
    assert fmean(one.beats_stock for one in tunings) >= 0.7
    bounds = [(x.interval, truth) for x, truth in zip(tunings, truths, strict=True) if x.interval]
    assert fmean(low <= truth <= high for (low, high), truth in bounds) >= 0.85
    for result, records in runs:
        searching = [record for record in records if record.is_of_search]
        assert sum(record.seconds for record in searching) <= result.tuning.budget
        assert sum(record.seconds for record in records) <= 2 * result.tuning.budget
        assert not any(config.precision.xla for config in configs(result, records)[:6])
        assert sum(config.precision.xla for config in configs(result, records)) <= 1


@pytest.mark.slow
def test_no_gain_is_claimed_where_there_is_none():
    tunings = [tuned(seed, rate_of=lambda _: 100.0)[0].tuning for seed in range(20)]
    assert sum(one.beats_stock for one in tunings) <= 1


@pytest.mark.parametrize(
    ("start", "least", "most"), [(1, 300, 300), (26, 880, 1020), (400, 3600, 3600)]
)
def test_the_default_budget_follows_the_cost_of_a_launch(start, least, most, capsys):
    result, records = tuned(0, "runtime.onednn=true", "precision.xla=false", start=start)
    assert least <= result.tuning.budget <= most
    assert f"tune.budget=auto came to {result.tuning.budget:,.0f} s" in " ".join(
        map(str, result.notes)
    )
    display = progress.ProgressDisplay(result.sweep, [], 300, 1)
    for record in records[:4]:
        display.update([record])
    left = result.tuning.budget - sum(record.seconds for record in records[:4])
    assert capsys.readouterr().err.endswith(f"(about {words.duration(max(left, 1))} left)\n")


@pytest.mark.parametrize("budget", [45, 100, 200, 300])
def test_a_short_budget_is_kept_and_goes_on_the_likeliest_alternatives_first(budget):
    result, records = tuned(0, f"tune.budget={budget}")
    assert sum(record.seconds for record in records) <= budget
    searched = configs(result, records)
    assert len(searched) >= min(budget // 32, 4)
    assert [x.runtime.allocator for x in searched[:2]] == ["system", "tcmalloc"][: len(searched)]
    assert not any(x.precision.xla or x.runtime.onednn is False for x in searched[:4])
    assert "auto" not in " ".join(map(str, result.notes))


def test_a_winner_that_could_not_be_confirmed_is_named_and_not_chosen():
    result, _ = tuned(0, "tune.budget=100", noise=0.01)
    assert result.tuning.winner is not result.tuning.stock
    assert (result.tuning.chosen, result.tuning.gain) == (result.tuning.stock, None)
    assert any("left no time" in note.text for note in result.notes)
    found = document.conclusion(result)
    assert found["outcome"] == "undecided" and found["gain"] > 1
    assert "`expt resume s`" in found["sentence"]
    assert choosing.rows(result)[0] is result.tuning.stock
    assert standing(result.tuning.stock) == "best"
    (untried,) = (note for note in result.notes if note.code == "untried_settings")
    assert untried.casts_doubt and "precision.xla=true" in untried.text


def test_two_ranks_are_among_the_first_alternatives_if_they_are_swept():
    result, records = tuned(0, "placement.ranks=1,2", "tune.budget=70")
    assert configs(result, records)[1].placement.ranks == 2


def test_the_default_settings_are_not_tried_again_under_another_name():
    fixed = ("runtime.allocator=system", "runtime.hugepages=false", "threading=default")
    result, records = tuned(0, *fixed, "precision.xla=false")
    assert {config.runtime.onednn for config in configs(result, records)} == {None, False}


def test_a_clear_loser_is_given_up_once_and_is_no_failure():
    fixed = ("runtime.onednn=true", "runtime.hugepages=false", "threading=default")
    result, records = tuned(0, *fixed, noise=0.02)
    (loser,) = [one for one in result.trials if one.trial.config.precision.xla]
    assert (standing(loser), loser.throughput, len(loser.launches)) == ("given up", None, 1)
    assert "under a third of the best" in loser.error
    assert (result.status, result.tuning.beats_stock) == ("ok", True)
    assert max(record.seconds for record in records) < 40


def test_an_unlikely_choice_is_still_tried_when_there_is_time():
    def likes_xla(config):
        return 200.0 if config.precision.xla else 100.0

    tuning = tuned(0, "tune.budget=3000", rate_of=likes_xla, noise=0.02)[0].tuning
    assert tuning.chosen.trial.config.precision.xla
