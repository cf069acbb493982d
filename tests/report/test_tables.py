import csv
import io
from dataclasses import replace

import pytest

from expt.report import details, document, spreadsheet
from tests.report.forms import details_of, markdown_of, print_report, rankings_of
from tests.support import rank_of, result_of, trials_of


@pytest.fixture(scope="module")
def result():
    trials = trials_of("threading=omp1,omp2", "placement=shared,compact", "measure.repeats=3")
    rates = [[100, 101, 99], [99, 100, 100], [50, 51, 50], [60, 140, 70]]
    return result_of(trials, lambda trial: rates[trial.index])


def test_what_is_the_same_in_every_trial_leaves_the_tables_for_one_sentence(result):
    (ranking,), (facts,) = rankings_of(result), details_of(result)
    (shared,) = (x for x in markdown_of(result).splitlines() if x.startswith("In every trial"))
    assert "ranks × threads" not in ranking.header
    assert facts.header == ["#", "per rank"]
    for fact in ("ranks × threads = 1 × 2", "CPUs observed = r0: 0-1", "allocator = system"):
        assert fact in shared


def test_empty_columns_leave_the_tables_and_a_lone_trial_keeps_the_rest():
    lone = result_of(trials_of("measure.repeats=1"), lambda _: [1.0])
    (ranking,), (facts,) = rankings_of(lone), details_of(lone)
    assert not {"95% interval", "its interval"} & set(ranking.header)
    assert "allocator" in facts.header and "In every trial" not in markdown_of(lone)


def test_the_ratios_interval_and_undecided_reach_the_table_the_json_and_the_csv(result):
    (ranking,), (trials,) = rankings_of(result), result.rankings()
    assert [row[-1] for row in ranking.rows] == [
        "best",
        "tied, baseline",
        "undecided",
        "slower",
    ]
    low, high = trials[3].ratio_interval
    assert ranking.rows[3][-2] == f"{low:.2f}–{high:.2f}"
    assert document.trial(trials[3])["ratio_interval"] == (low, high)
    assert [document.trial(one)["undecided"] for one in trials] == [0, 0, 1, 0]
    last = list(csv.DictReader(io.StringIO(spreadsheet.render(result))))[3]
    assert (float(last["ratio_low"]), float(last["ratio_high"])) == (low, high)


def test_a_narrow_terminal_keeps_the_verdict_beside_the_name(result, monkeypatch, capsys):
    monkeypatch.setattr("expt.report.console._WIDTH_OF_A_FILE", 80)
    print_report(result)
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("4 ")]
    assert rows[0][:5] == ["4", "threading=omp2", "placement=shared", "50.3", "slower"]
    assert len(rows) == 2


def test_cpus_are_labelled_by_rank_and_many_ranks_stay_short():
    assert details.cpus_by_rank([rank_of(0, "0"), rank_of(1, "1")]) == "r0: 0; r1: 1"
    assert details.cpus_by_rank([rank_of(0, "0-1")]) == "r0: 0-1"
    many = [rank_of(n, str(n)) for n in range(128)]
    assert details.cpus_by_rank(many) == "r0: 0; r1: 1; …; r127: 127"


def test_time_that_was_left_out_is_shown_only_if_there_was_some(result):
    metrics = {"left_out_validation_seconds": 1.5, "left_out_checkpoint_seconds": 0.0}
    facts = details.facts(replace(result.trials[0], metrics=metrics))
    assert facts.keys() & metrics.keys() == {"left_out_validation_seconds"}
