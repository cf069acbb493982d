"""Ties, effects and comparisons, from the real schedule and summary of simulated launches."""

import csv
import io
import itertools
import math
import random
from dataclasses import dataclass, replace

import pytest

from expt.analysis.decision import comparison, effects
from expt.analysis.scheduling import schedule
from expt.analysis.summary import results
from expt.cli import compare
from expt.notes import Note
from expt.report import answer, document, pictures, spreadsheet
from expt.report.ranking import standing
from expt.search import course
from expt.store.records import RankRecord, SearchState, Sweep
from expt.workloads.base import Workload
from tests.report.forms import details_of
from tests.support import launch_of, rank_of, result_of, ties, trials_of

TEMPLATE = replace(launch_of(0, 0, 1.0), ranks=(RankRecord(0, "n1", "0", "0"),))
PAIR, GRID = ("+vars.a=0,1",), ("+vars.a=0,1", "+vars.b=0,1")
STOPPING = ("measure.tolerance=0.03", "measure.repeats=2", "measure.max_repeats=12")


def run(trials, launch, stock=None):
    """`launch(trial)` gives the fields of one launch's record."""
    sweep = Sweep("s", 0, (), ".", tuple(trials), stock=stock)
    records = []
    search = None if stock is None else SearchState()
    while True:
        history = schedule.by_trial(records)
        search = search and course.advance(sweep, history, search).state
        if not (keys := schedule.due_launches(sweep, history, search)):
            break
        records += [replace(TEMPLATE, key=key, **launch(trials[key.trial])) for key in keys]
    return results.summarize(sweep, records, {}, {}, search)


def noisy(chance, spreads, means=(100,)):
    def launch(trial):
        spread, mean = spreads[trial.index % len(spreads)], means[trial.index % len(means)]
        return {"throughput": mean * chance.lognormvariate(-(spread**2) / 2, spread)}

    return launch


def standings(result):
    return [standing(one) for one in result.trials]


def at_most_five_percent(alarms):
    """Allows for two standard errors of the simulation."""
    return sum(alarms) / len(alarms) <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / len(alarms))


@pytest.fixture
def no_findings(monkeypatch):
    """Findings have no part in a verdict, and would take most of a simulation's time."""
    monkeypatch.setattr(results.findings, "diagnose", lambda *_: ())


@pytest.mark.slow
@pytest.mark.usefixtures("no_findings")
@pytest.mark.parametrize(
    ("measure", "spreads", "runs"),
    [
        (["measure.repeats=2"], (0.01, 0.08), 1000),
        (["measure.repeats=3"], (0.01, 0.08), 1000),
        (["measure.repeats=2"], (0.01, 0.01, 0.01, 0.08), 600),
        (STOPPING, (0.03, 0.03), 400),
        (STOPPING, (0.05, 0.05), 400),
        (STOPPING, (0.01, 0.05), 400),
        (STOPPING, (0.005, 0.15, 0.03, 0.03), 400),
        ((*STOPPING, "measure.stop_on=ratio"), (0.03, 0.03), 400),
        ((*STOPPING, "measure.stop_on=ratio"), (0.05, 0.05), 400),
        ((*STOPPING, "measure.stop_on=ratio"), (0.01, 0.05), 400),
    ],
)
@pytest.mark.sites
def test_identical_trials_differ_in_five_percent_of_sweeps_at_most(measure, spreads, runs):
    launch = noisy(random.Random(0), spreads)
    trials = trials_of(*GRID, *measure)
    sweeps = [run(trials, launch) for _ in range(runs)]
    assert at_most_five_percent(["slower" in standings(one) for one in sweeps])
    assert at_most_five_percent([any(e.significant for e in effects.find(x)) for x in sweeps])


@pytest.mark.slow
@pytest.mark.usefixtures("no_findings")
@pytest.mark.parametrize(
    ("before", "after", "spreads"),
    [
        (["measure.repeats=2"], ["measure.repeats=2"], (0.01, 0.08)),
        (["measure.repeats=3"], ["measure.repeats=3"], (0.01, 0.08)),
        (["measure.repeats=5"], ["measure.repeats=2"], (0.01, 0.08)),
        (STOPPING, STOPPING, (0.04, 0.04)),
        (STOPPING, ["measure.repeats=5"], (0.05, 0.01)),
    ],
)
def test_identical_sweeps_differ_in_five_percent_of_comparisons_at_most(before, after, spreads):
    chance = random.Random(0)
    sides = [
        (trials_of(*measure), noisy(chance, [spread]))
        for measure, spread in zip((before, after), spreads, strict=True)
    ]
    found = [comparison.compare(*(run(*side) for side in sides), 0) for _ in range(700)]
    assert at_most_five_percent([one.trials[0].verdict != "unclear" for one in found])


@pytest.mark.slow
@pytest.mark.parametrize(("count", "ratio"), list(itertools.product([2, 3], [1, 8, 30])))
def test_two_trials_hold_the_level_whatever_their_noise(count, ratio):
    chance = random.Random(0)

    def alarm():
        spreads = (0.08, 0.08 / ratio)
        samples = [[chance.lognormvariate(0, s) for _ in range(count)] for s in spreads]
        return not all(ties(samples))

    assert at_most_five_percent([alarm() for _ in range(4000)])


@pytest.mark.slow
@pytest.mark.usefixtures("no_findings")
@pytest.mark.parametrize(
    ("measure", "spread", "slow"),
    [
        (["measure.repeats=5"], 0.03, 85),
        (["measure.repeats=3"], 0.03, 70),
        (["measure.repeats=2"], 0.01, 40),
        (STOPPING, 0.03, 88),
    ],
)
def test_a_real_difference_is_found_nine_times_in_ten(measure, spread, slow):
    chance, trials, found = random.Random(0), trials_of(*GRID, *measure), []
    for _ in range(60):
        even, mixed = (run(trials, noisy(chance, [spread], x)) for x in ([100], [100, slow]))
        match = comparison.compare(even, mixed, 0.05).trials[1]
        found.append(
            (standings(mixed)[1] == "slower", effects.find(mixed)[0].significant, match.regressed)
        )
    assert min(map(sum, zip(*found, strict=True))) >= 54


def printed(*milliseconds):
    """Launches of a program that prints its step time in whole milliseconds."""

    def launch(trial):
        shown = round(milliseconds[trial.index % len(milliseconds)])
        return {"throughput": 1000 / shown, "rounding": 0.5 / (shown - 0.5)}

    return launch


@pytest.mark.slow
@pytest.mark.parametrize("whole", [1, 2, 9, 40])
def test_no_verdict_comes_from_rounding(whole):
    fast, slow = whole + 0.49, whole + 0.51
    result = run(trials_of(*GRID), printed(fast, slow))
    assert [one.ratio_to_best == 1 for one in result.trials] == [True, False, True, False]
    assert all(one.tied_with_best for one in result.trials)
    assert result.trials[1].undecided == (whole < 40)
    assert sum("Rounding" in note.text for note in result.notes) == 1
    for one, truth in zip(result.trials, (fast, slow), strict=False):
        assert 0 < one.interval[0] < 1000 / truth < one.interval[1]
    effect = effects.find(result)[0]
    assert (effect.significant, effect.depends_on) == (False, None)
    assert effect.interval[0] < 1 < effect.interval[1]
    assert "rounding" in effect.sentence

    one, other = (run(trials_of(), printed(ms)) for ms in (fast, slow))
    for sides in ((one, other), (other, one)):
        (match,) = comparison.compare(*sides, 0).trials
        assert (match.verdict, match.regressed, match.within_rounding) == ("unclear", False, True)


def test_a_gain_that_rounding_could_explain_does_not_beat_stock():
    result = run(trials_of(*PAIR), printed(1.51, 1.49), stock=0)
    tuning = result.tuning
    assert (tuning.gain, tuning.beats_stock) == (pytest.approx(2), False)
    assert tuning.chosen is tuning.stock
    assert "Rounding" in answer.tuning_sentence(result)


def test_a_gap_beyond_rounding_keeps_its_verdict_even_with_a_share_of_one():
    result = run(trials_of(*PAIR), printed(1, 4))
    assert (standings(result), result.notes) == (["best", "slower"], ())
    assert run(trials_of(*PAIR), printed(4, 1), stock=0).tuning.beats_stock


def test_rounding_is_not_repeated_away():
    result = run(trials_of(*STOPPING), printed(2))
    assert len(result.trials[0].launches) == 3
    assert "wider than measure.tolerance" in result.notes[0].text


@pytest.mark.slow
@pytest.mark.parametrize("rounding", [0, 0.2])
def test_a_launchs_rounding_is_reported_where_one_rank_has_no_figure(rounding):
    ranks = (rank_of(throughput=None), rank_of(1, throughput=333.0))
    fields = {"throughput": 333.0, "rounding": rounding, "ranks": ranks}
    result = run(trials_of("workload.metric=keras", "--", "true"), lambda _: fields)
    assert document.report(result)["trials"][0]["launches"][0]["rounding"] == rounding
    assert details_of(result)[0].rows
    assert pictures.draw(result)


def test_the_notes_of_launches_are_reported_once_each():
    both = Note("both", "Both.")
    result = run(trials_of(*PAIR), lambda t: {"notes": (both, Note("one", f"Only {t.index}."))})
    assert document.report(result)["notes"] == ["Both.", "Only 0.", "Only 1."]
    assert document.report(result)["trials"][1]["notes"] == ["Both.", "Only 1."]
    assert next(csv.DictReader(io.StringIO(spreadsheet.render(result))))["notes"] == "Both. Only 0."


@pytest.mark.parametrize("stock", [None, 0])
@pytest.mark.parametrize(
    ("metrics", "label"), [({"step_ms_p99": 74}, "over limit"), ({}, "no p99")]
)
def test_a_trial_that_does_not_meet_the_latency_limit_is_never_best(stock, metrics, label):
    launches = [
        {"throughput": 200.0, "metrics": metrics},
        {"throughput": 100.0, "metrics": {"step_ms_p99": 25}},
    ]
    trials = trials_of(*PAIR, "tune.max_latency_ms=25")
    result = run(trials, lambda trial: launches[trial.index], stock)
    assert standings(result) == [label, "best"]
    assert result.rankings()[0][0] is result.trials[1]
    assert any("No p99" in note.text for note in result.notes) == (not metrics)
    assert standings(run(trials, lambda _: launches[0], stock)) == [label, label]


def test_a_search_that_measured_no_p99_says_so():
    result = run(trials_of(*PAIR, "tune.max_latency_ms=25"), lambda _: {}, stock=0)
    assert "no p99 was measured" in answer.tuning_sentence(result)


@dataclass(frozen=True)
class Averaged(Workload):
    average: str = "time"

    def measuring_method(self):
        return f"the mean by {self.average}"


def test_sweeps_of_different_methods_match_and_the_comparison_says_so(capsys):
    def swept(values, name, **keys):
        trials = [
            replace(t, name=f"{name}{t.index}", config=replace(t.config, workload=Averaged(**keys)))
            for t in trials_of(f"+vars.a={values}")
        ]
        return result_of(trials, lambda trial: [1.0 + trial.config.vars["a"]] * 5)

    old, new = swept("0,1", "old"), swept("1,0", "new", average="steps")
    found = comparison.compare(old, new, 0.05)
    changed = ("the mean by time", "the mean by steps")
    assert [(match.ratio, match.method_change) for match in found.trials] == [(1, changed)] * 2
    compare._print(found)
    assert capsys.readouterr().out.count("differ in method") == 1
    assert {match.method_change for match in comparison.compare(old, old, 0).trials} == {None}


def test_compare_names_a_changed_governor_but_not_one_that_was_not_recorded():
    def changes(before, after):
        sides = (result_of(trials_of(), lambda trial: [1.0, 1.1], **one) for one in (before, after))
        return comparison.compare(*sides, threshold=0.05).environment_changes

    fast, slow = {"governor": "performance"}, {"governor": "powersave"}
    assert changes(fast, slow) == {"governor": ("performance", "powersave")}
    assert changes({}, slow) == {}
