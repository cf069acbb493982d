import functools
import random
import shlex
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.analysis.decision import choosing
from expt.analysis.summary import results
from expt.notes import Note
from expt.report import document
from expt.report.ranking import standing
from expt.store.explanations import Advice
from expt.store.records import SearchState
from expt.tracking import content
from tests.report.forms import markdown_of, page_of, print_report
from tests.support import launch_of, rank_of, result_of
from tests.support import trials_of as compose
from tests.tracking.sweeps import explanation_of

trials_of = functools.cache(compose)

STEADY = (1.0, 1.01, 0.99, 1.005, 0.995)
FAULTING = {"user_seconds": 2.2, "system_seconds": 1.6, "minor_faults": 400_000}
CROWDED = {"user_seconds": 2.0, "busy_cores": 2.0}


def steady(mean, shift=0):
    return [mean * STEADY[(n + shift) % 5] for n in range(5)]


def sweep_of(*values, seen=(), overrides=(), stock=None, **fields):
    """A trial for each list of throughputs. The first is the baseline; `seen` is by trial too."""
    batches = ",".join(str(n + 1) for n in range(len(values)))
    repeats = f"measure.repeats={max(map(len, values))}"
    made = result_of(trials_of(f"workload.batch={batches}", repeats, *overrides), lambda _: [])
    phase = "measure" if stock is None else "confirm"
    records = [
        launch_of(n, repeat, value, [rank_of(seen=dict(enumerate(seen)).get(n))], phase, **fields)
        for n, some in enumerate(values)
        for repeat, value in enumerate(some)
    ]
    search = None if stock is None else SearchState(winner=1, is_over=True)
    return results.summarize(replace(made.sweep, stock=stock), records, made.machines, {}, search)


def concluded(*values, **options):
    return document.conclusion(sweep_of(*values, **options))


def test_a_gain_is_the_ratio_to_the_baseline_and_is_said_as_a_gain():
    found = concluded(steady(100), steady(50, 1), steady(300, 2))
    assert (found["best"], found["baseline"]) == ("workload.batch=3", "workload.batch=1")
    assert found["gain"] == pytest.approx(3)
    low, high = found["interval"]
    assert 2.9 < low < 3 < high < 3.1
    assert found["sentence"] == (
        f"Use workload.batch=3: 300 matmuls/s, 3.00 times as fast "
        f"(95% interval {low:.2f}–{high:.2f}) as the baseline, workload.batch=1."
    )
    assert found["command"] == "expt exec 2030-01-01_00-00-00-abcd -- YOUR_COMMAND"
    assert found["warnings"] == []
    assert "12% faster (95% interval" in concluded(steady(100), steady(112, 1))["sentence"]


def test_a_tie_keeps_the_baseline_and_the_command_applies_that():
    result = sweep_of(steady(100), steady(100.3, 2))
    found = document.conclusion(result)
    assert (found["outcome"], found["best"]) == ("tie", "workload.batch=2")
    assert found["sentence"].startswith("Keep the baseline, workload.batch=1: 100 matmuls/s")
    words = shlex.split(found["command"])
    assert choosing.choose(result, words[words.index("--trial") + 1]).trial.name == found["use"]
    assert found["use"] == found["baseline"]


@pytest.mark.parametrize("values", [([100], [200]), ([100, 60], [150, 200])], ids=["one", "two"])
def test_launches_that_cannot_decide_claim_nothing_and_are_not_a_green_tie(values):
    result = sweep_of(*values)
    found = document.conclusion(result)
    assert (found["outcome"], found["reason"]) == ("undecided", None)
    assert not any(claim in found["sentence"] for claim in ("Use ", "Keep ", "faster", "as fast"))
    assert "measure.repeats=5" in found["warnings"][0]
    assert standing(result.trials[0]) in ("undecided", "1 launch")
    page = page_of(result)
    assert 'class="tied"' not in page and 'class="conclusion gain"' not in page


def test_among_equal_trials_a_gain_is_claimed_at_most_one_time_in_twenty():
    chance = random.Random(1)
    sweeps = (
        sweep_of(*([chance.lognormvariate(0, 0.05) for _ in range(3)] for _ in range(8)))
        for _ in range(150)
    )
    found = [document.conclusion(result) for result in sweeps]
    assert sum(one["outcome"] == "gain" for one in found) <= 0.05 * len(found)
    assert sum(one["interval"][0] > 1 for one in found) <= 0.05 * len(found)


def test_a_baseline_that_missed_the_machines_fast_rounds_is_not_blamed_for_it():
    result = sweep_of(steady(100)[:3], [200, 201, 199, 400, 404])
    found, baseline = document.conclusion(result), result.trials[0]
    assert found["gain"] == pytest.approx(2) == 1 / baseline.ratio_to_best
    assert found["interval"] == tuple(1 / end for end in reversed(baseline.ratio_interval))


@given(
    st.lists(
        st.lists(st.sampled_from([None, 1.0, 1.01, 2.0, 2.02, 50.0]), max_size=3),
        min_size=4,
        max_size=4,
    )
)
def test_any_sweep_has_a_conclusion_that_agrees_with_its_figures(rates):
    trials = trials_of("workload=matmul,stream", "threading=omp2,default", "measure.repeats=3")
    result = result_of(trials, lambda trial: rates[trial.index])
    found, named = document.conclusion(result), {one.trial.name: one for one in result.trials}
    assert named.get(found["best"]) is result.best()
    assert named[found["baseline"]] is choosing.baseline(result)
    for one in (found, *found["others"]):
        best, baseline = named.get(one["best"]), named[one["baseline"]]
        assert (one["command"] is None) == (best is None)
        if one["gain"]:
            assert best.unit == baseline.unit
            if len(best.values) == len(baseline.values):
                assert one["gain"] == pytest.approx(best.throughput / baseline.throughput)
        if one["interval"]:
            assert one["interval"][0] <= one["gain"] <= one["interval"][1]
        if "times as fast" in one["sentence"] or "% faster" in one["sentence"]:
            assert one["interval"][0] > 1 and baseline.tied_with_best is False
    assert len(found["others"]) == 1
    assert markdown_of(result) and page_of(result)


def test_a_baseline_that_failed_gives_no_gain_however_fast_its_other_launches_were():
    found = concluded([900, None, 900, 900, 900], steady(100))
    assert (found["use"], found["gain"], found["interval"]) == ("workload.batch=2", None, None)
    assert found["sentence"].endswith("the baseline, workload.batch=1, which failed.")
    assert found["warnings"] == ["1 trial failed (#2), and took no part in the ranking."]
    assert "every trial failed" in concluded([None, None], [None, None])["sentence"]


def test_a_baseline_that_is_best_is_kept_and_its_lead_is_said_as_a_gain():
    found = concluded(steady(200), steady(100, 1))
    assert (found["outcome"], found["gain"]) == ("baseline_is_best", 1)
    assert found["reason"].startswith("It is 2.00 times as fast (95% interval 1.9")
    assert found["reason"].endswith("--trial 1 --against 2` profiles both.")


def test_a_search_claims_only_what_its_fresh_launches_show():
    won = concluded(steady(100), steady(200, 1), stock=0)
    assert won["gain"] == pytest.approx(2) and won["sentence"].endswith("as the default settings.")
    noisy = concluded([100, 60, 140], [200, 250, 90], stock=0)
    assert (noisy["outcome"], noisy["use"]) == ("undecided", noisy["baseline"])
    assert noisy["sentence"].startswith("Undecided: workload.batch=2 ran at ×1.80 (95% interval")
    assert "measure.repeats=6`" in noisy["sentence"]


@pytest.mark.parametrize(
    ("values", "stock", "outcome", "best", "other"),
    [
        ((steady(100), steady(200, 1)), 0, "gain", 1, "slower"),
        ((steady(100), steady(100.2, 1)), 0, "baseline_is_best", 0, "tied"),
        (([100, 60, 140], [200, 250, 90]), 0, "undecided", 0, "undecided"),
        ((steady(100), steady(100)), None, "baseline_is_best", 0, "tied"),
    ],
)
def test_the_one_row_marked_best_is_the_first_and_what_exec_runs(
    values, stock, outcome, best, other
):
    result = sweep_of(*values, stock=stock)
    rows = choosing.rows(result)
    assert [standing(one) for one in rows] == ["best", other]
    assert choosing.choose(result, "best") is rows[0] is result.trials[best]
    assert document.conclusion(result)["outcome"] == outcome


def test_the_reason_is_a_finding_only_if_the_fast_trials_lack_it():
    alone = concluded(steady(100), steady(200, 1), seen=[FAULTING])
    assert "in the baseline, 42% of rank 0's CPU time went to the kernel" in alone["reason"]
    values = steady(100), steady(200, 1), steady(199.9, 2)
    also_in_a_tie = concluded(*values, seen=[FAULTING, None, FAULTING])
    assert "kernel" not in also_in_a_tie["reason"] and "expt explain" in also_in_a_tie["reason"]


def test_a_profile_of_the_two_trials_becomes_the_reason_in_every_form(capsys):
    result = sweep_of(steady(100), steady(200, 1), steady(150), seen=[FAULTING])
    pair = explanation_of(result.sweep.trials, {1: 4.0, 0: 9.0})
    found = [explanation_of(result.sweep.trials, {1: 4.0, 2: 6.0}, "newer"), pair]
    assert "5 are in MatMul" in pair.sentence
    report = document.report(result, found)
    assert report["conclusion"]["reason"] == pair.sentence
    assert [x["sentence"] for x in report["explanations"]] == [x.sentence for x in found]
    assert content.sweep_run(result, found).description[1] == pair.sentence
    print_report(result, found)
    assert capsys.readouterr().out.splitlines()[1] == pair.sentence
    for text in (markdown_of(result, found), page_of(result, [], found)):
        assert text.index(pair.sentence) < text.index("Apply it") < text.index(found[0].sentence)
        assert "A is workload.batch=2 (#1); B is workload.batch=1 (#3)." in text


@pytest.mark.parametrize(
    ("ms_by_index", "said"),
    [
        ({0: 9.0, 1: 4.0}, "Of the 5 ms less a step"),
        ({1: 9.0, 0: 4.0}, "Under the profiler, the baseline was not the slower one."),
        ({0: 4.0, 1: 9.0}, "Under the profiler, the baseline was not the slower one."),
        ({1: 4.0}, "No finding explains the gap"),
    ],
)
def test_a_profile_is_the_reason_only_if_it_saw_the_same_gap(ms_by_index, said):
    result = sweep_of(steady(100), steady(200, 1))
    found = explanation_of(result.sweep.trials, ms_by_index)
    assert said in document.conclusion(result, [found])["reason"]


def test_advice_joins_the_conclusion_only_if_its_latest_try_helped_the_trial_to_use():
    result = sweep_of(steady(100))
    helped = Advice("runtime.hugepages=true", "workload=matmul", "", 1.2, (1.1, 1.3), "helped")
    unclear = Advice(helped.overrides, helped.trial, "", 1.0, (0.9, 1.1), "unclear")

    def reason(*pieces):
        found = [explanation_of(result.sweep.trials, {0: 4.0}, advice=(x,)) for x in pieces]
        return document.conclusion(result, found)["reason"]

    assert reason(helped, unclear) == (
        "Of the 5 ms that workload=matmul takes a step, 4 are in MatMul and 1 in Python. "
        "With runtime.hugepages=true it was 20% faster (95% interval 10–30%) than without."
    )
    assert "hugepages" not in reason(unclear, helped)


def test_every_form_opens_with_the_conclusion_and_has_its_warnings_there_alone(capsys):
    doubt = Note.doubt("unsettled", "The loop's pace never settled: it slows.")
    remark = Note("timed_loop", "Timed fit at train.py:3.")
    result = sweep_of(steady(100), steady(200, 1), seen=[CROWDED], notes=(remark, doubt))
    report = document.report(result)
    found = report["conclusion"]
    assert list(report)[:2] == ["format", "conclusion"]
    assert [warning.split()[0] for warning in found["warnings"]] == ["busy_machine", "The"]
    print_report(result)
    printed, description = capsys.readouterr().out, "\n".join(content.sweep_run(result).description)
    assert printed.startswith(found["sentence"])
    assert description.startswith(f"**{found['sentence']}**") and "never settled" in description
    for text in (printed, markdown_of(result), page_of(result)):
        parts = found["sentence"], found["command"], "busy_machine", "never settled", "its interval"
        places = [text.index(part) for part in (*parts, remark.text)]
        assert places == sorted(places)
        assert text.count("busy_machine") == text.count("never settled") == 1


def test_an_unfinished_sweep_says_so_first():
    assert concluded(steady(100), [200])["warnings"][0].startswith("Launches are missing")


def test_many_warnings_do_not_bury_the_tables_and_none_is_lost():
    many = tuple(Note.doubt("retraced", f"{n} of the timed steps retraced.") for n in range(40))
    text = markdown_of(sweep_of(steady(100), notes=many))
    assert 0 < text.count("**Warning:**") < 10
    assert all(f" {note}" in text for note in many)


def test_every_form_has_its_parts_in_one_order(capsys):
    values = steady(100), steady(200, 1), [None] * 5
    result = sweep_of(*values, seen=[None, FAULTING], notes=(Note("timed", "Timed fit."),))
    print_report(result)
    error = result.trials[2].error.splitlines()[0]
    parts = "Apply it", "3 trials, 15", "its interval", "per rank", error, "kernel", "Timed fit."
    page = page_of(result).partition("<body>")[2]
    for text in (capsys.readouterr().out, markdown_of(result), page):
        places = [text.index(part) for part in parts]
        assert places == sorted(places)


def test_a_notes_severity_and_not_its_words_makes_it_a_warning():
    notes = Note("a", "warning: it runs too fast."), Note.doubt("b", "B."), Note.warning("c", "C.")
    report = document.report(sweep_of(steady(100), notes=notes))
    assert report["conclusion"]["warnings"] == ["B.", "C."]
    for found in (report, *report["trials"]):
        assert found["notes"] == ["warning: it runs too fast.", "B.", "warning: C."]
        assert found["note_codes"] == ["a", "b", "c"]


def test_a_command_names_the_sweeps_folder_and_needs_no_program_if_the_trial_has_one():
    found = concluded(steady(100), overrides=["outputs=my runs"])
    assert shlex.split(found["command"])[2] == "my runs/2030-01-01_00-00-00-abcd"
    own = result_of(trials_of("--", "true"), lambda _: steady(1))
    assert document.conclusion(own)["command"] == "expt exec 2030-01-01_00-00-00-abcd"
