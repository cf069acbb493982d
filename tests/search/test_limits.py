"""Wide ranges, memory, knobs that do nothing, and launches that are cut short."""

import math
import random
from dataclasses import replace
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.analysis.scheduling import schedule
from expt.analysis.summary import results
from expt.cli.main import main
from expt.config import sizes
from expt.errors import BadInput, FailureKind
from expt.report import answer, pictures
from expt.report.ranking import standing
from expt.search import course
from expt.store.records import Failure, SearchState
from tests.search.simulation import run_search, search_of
from tests.support import by_name, launch_of, rank_of, result_of, trials_of

BATCHES = "+vars.batch=" + ",".join(str(1 << power) for power in range(14))


def searched(trials, fields_of, width=1):
    """`fields_of(config)` gives a launch's throughput, and other fields of its record."""

    def launch(key, config):
        fields = fields_of(config)
        return launch_of(key.trial, key.repeat, phase=key.phase, **fields)

    return run_search(search_of(trials), launch, width)


def holding(megabytes):
    return [rank_of(seen={"peak_memory_bytes": megabytes * 10**6})]


@pytest.mark.slow
def test_a_peak_among_128_sizes_is_found_in_twenty_launches():
    trials, shares = trials_of("+vars.batch=range(8,1032,8)", "tune.budget=75"), []
    for seed in range(10):
        chance = random.Random(seed)
        peak = chance.uniform(4, 9)

        def truth(config, peak=peak):
            return 1 / (1 + 0.12 * (math.log2(config.vars["batch"]) - peak) ** 2)

        def fields(config, chance=chance, truth=truth):
            return {"throughput": truth(config) * chance.lognormvariate(0, 0.02)}

        result, records = searched(trials, fields)
        assert sum(record.key.phase == "search" for record in records) <= 22
        shares.append(truth(result.tuning.winner.trial.config))
    assert fmean(share >= 0.97 for share in shares) >= 0.9


def test_running_out_of_memory_bounds_the_larger_sizes():
    def fields(config):
        if (batch := config.vars["batch"]) > 64:
            return {"throughput": None, "failure": Failure(FailureKind.OUT_OF_MEMORY, "no memory")}
        return {"throughput": 100 + 20 * math.log2(batch)}

    result, records = searched(trials_of(BATCHES), fields)
    failed = [record.key.trial for record in records if record.failure]
    assert failed == sorted(set(failed), reverse=True) and 0 < len(failed) <= 4
    assert result.tuning.chosen.trial.config.vars == {"batch": 64}


def test_the_winner_is_the_fastest_within_the_memory_limit():
    def fields(config):
        batch = config.vars["batch"]
        return {"throughput": 100 + 20 * math.log2(batch), "ranks": holding(100 + 10 * batch)}

    result, _ = searched(trials_of(BATCHES, "tune.max_memory=1G"), fields)
    assert result.tuning.chosen.trial.config.vars == {"batch": 64}
    over = [one for one in result.trials if one.over_memory_limit]
    assert {standing(one) for one in over} == {"over limit"}
    assert any("tune.max_memory=1G" in note.text for note in result.notes)


def test_a_search_in_which_nothing_fits_says_so():
    trials = trials_of("+vars.a=0,1", "tune.max_memory=50M")
    result, _ = searched(trials, lambda _: {"throughput": 1.0, "ranks": holding(100)})
    assert result.best() is None
    assert "tune.max_memory" in answer.build(result).lead.sentence


def test_the_memory_limit_holds_in_an_ordinary_sweep_and_adds_up_a_nodes_ranks():
    sweep = result_of(trials_of("+vars.a=0,1", "tune.max_memory=1GB"), lambda _: []).sweep
    layouts = [holding(600) * 2, holding(900)]
    records = [launch_of(n, r, 200.0 / (n + 1), layouts[n]) for n in (0, 1) for r in range(5)]
    result = results.summarize(sweep, records, {}, {})
    assert [standing(one) for one in result.trials] == ["over limit", "best"]
    assert results.ranking_only(sweep, records, {}).best().trial.index == 1
    assert "did not meet tune.max_memory" in answer.build(result).lead.sentence


@given(st.integers(1, 10**6), st.sampled_from("KMGT"))
def test_sizes_are_binary_as_in_slurm_unless_they_end_in_a_plain_b(number, prefix):
    power = "KMGT".index(prefix) + 1
    binary = (f"{number}{prefix}", f"{number} {prefix}iB", f"{number}{prefix.lower()}")
    assert {sizes.in_bytes(text) for text in binary} == {number * 1024**power}
    assert sizes.in_bytes(f"{number}{prefix}B") == pytest.approx(number * 1000**power)


@pytest.mark.parametrize("size", ["lots", "64", "-1G", "0", "1e99"])
def test_a_bad_memory_limit_is_refused(size):
    with pytest.raises(BadInput, match=r"tune\.max_memory.*such as 500M or 64G"):
        trials_of(f"tune.max_memory={size}")


def test_a_knob_that_does_not_reach_the_workload_is_dropped():
    knobs = ("runtime.allocator=system,tcmalloc,jemalloc", "threading.inter_op=0,1")

    def fields(config):
        seen = {"allocator": "system", "inter_op": config.threading.inter_op or 2}
        return {"throughput": 100.0 + 30 * config.threading.inter_op, "ranks": [rank_of(seen=seen)]}

    result, _ = searched(trials_of(*knobs), fields)
    assert sum(x.trial.config.runtime.allocator != "system" for x in result.trials) == 1
    assert result.tuning.chosen.trial.config.threading.inter_op == 1
    assert any("stopped varying runtime.allocator" in note.text for note in result.notes)


@pytest.mark.parametrize("others", [(), ("threading.inter_op=0,1",), ("+vars.a=1,2,4",)])
def test_a_value_that_does_not_reach_the_workload_hides_no_gain_of_another(others):
    def fields(config):
        allocator = config.runtime.allocator.replace("jemalloc", "system")
        seen = {"allocator": allocator, "inter_op": config.threading.inter_op or 2}
        speed = 150.0 if allocator == "tcmalloc" else 100.0
        return {"throughput": speed, "ranks": [rank_of(seen=seen)]}

    result, _ = searched(trials_of("runtime.allocator=system,tcmalloc,jemalloc", *others), fields)
    assert result.tuning.chosen.trial.config.runtime.allocator == "tcmalloc"
    assert not any("stopped varying" in note.text for note in result.notes)


@pytest.mark.parametrize(
    ("start", "override", "short"),
    [(0.4, "tune.screen=0.25", 0.5), (10, "tune.screen=0.25", 2), (0.4, "tune.screen=1", 2)],
)
def test_the_search_shortens_its_window_only_where_that_saves_much(start, override, short):
    def fields(config):
        seconds = config.measure.seconds
        return {"throughput": 1.0 + config.vars["a"], "seconds": start + seconds}

    _, (first, *others) = searched(trials_of("+vars.a=0,1,2", override), fields)
    windows = {(x.key.phase, round(x.seconds - start, 6)) for x in others}
    assert (first.seconds, windows) == (start + 2, {("search", short), ("confirm", 2)})


def test_launches_that_run_side_by_side_are_of_different_settings():
    def fields(config):
        return {"throughput": 100 + 20 * math.log2(config.vars["batch"])}

    result, records = searched(trials_of(BATCHES), fields, width=4)
    assert len({record.key for record in records}) == len(records)
    assert len({record.key.trial for record in records[:5]}) == 5
    assert result.tuning.chosen.trial.config.vars["batch"] >= 4096


def test_a_search_whose_decisions_were_lost_goes_on_with_its_winner():
    result, records = searched(trials_of(BATCHES), lambda c: {"throughput": c.vars["batch"] + 9.0})
    state = course.recover(result.sweep, schedule.by_trial(records[:-2]))
    winner = result.tuning.winner.trial.index
    assert (state.winner, state.is_over) == (winner, False)
    due = schedule.unfinished(state, schedule.by_trial(records[:-2]))
    assert {(key.trial, key.phase) for key in due} == {(0, "confirm"), (winner, "confirm")}
    done = schedule.by_trial(records)
    assert course.advance(result.sweep, done, SearchState(winner=state.winner)).state.is_over


@pytest.mark.slow
def test_a_latency_limit_adds_a_picture_of_throughput_against_p99():
    def fields(config):
        batch = config.vars["batch"]
        return {"throughput": 100 + 20 * math.log2(batch), "metrics": {"step_ms_p99": batch / 2}}

    result, _ = searched(trials_of(BATCHES, "tune.max_latency_ms=20"), fields)
    assert result.tuning.chosen.trial.config.vars == {"batch": 32}
    assert "throughput_against_p99.png" in [picture.name for picture in pictures.draw(result)]
    unlimited = replace(result.trials[0], trial=trials_of()[0])
    assert pictures.charts.throughput_against_p99([unlimited], "") is None


def test_a_command_that_is_clearly_losing_is_ended(shell):
    fixed = ("threading=default", "runtime.allocator=system", "runtime.hugepages=false")
    fixed += ("runtime.onednn=true", "precision.xla=false", "measure.repeats=2")
    report = shell.json("tune", *fixed, "+vars.s=0,600", "--", "sleep", "${vars.s}")
    loser = by_name(report)["vars.s=600"]
    assert (loser["status"], loser["throughput"]) == ("cancelled", None)
    assert "over twice as long" in loser["error"]
    assert (report["tuning"]["chosen"], report["tuning"]["budget"]) == ("stock", 300)
    assert "Nothing is missing" in shell.run("resume").stderr


def test_plan_shows_a_searchs_space_and_cost(capsys):
    fixed = ("threading=default", "runtime.allocator=system", "runtime.hugepages=false")
    assert main(["plan", "--tune", *fixed, "placement.ranks=1", "workload.batch=range(1,15)"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "runtime.onednn null false, true" in said
    assert "1, 2, 3, … 14 (14 values)" in said
    assert "launches, within 5 min, or the time of 32 launches" in said
