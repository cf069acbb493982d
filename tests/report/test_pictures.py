"""What the pictures say, read from their plots before they become pixels."""

from dataclasses import replace

import pytest

from expt.analysis.summary import results
from expt.rehearsal.forecast import Forecast
from expt.report import details, pictures
from expt.report.blocks import Picture
from expt.store.records import SearchState, Weighing
from tests.support import launch_of, rank_of, result_of, trials_of

pytestmark = pytest.mark.slow

TRIALS = trials_of("+vars.a=1,2", "+vars.b=1,3", "+vars.c=1,5", "measure.repeats=1")


@pytest.fixture
def said(monkeypatch):
    """Returns a sweep's pictures by name, each as its caption and the texts inside it."""

    def finished(plot, name, caption, trials=()):
        return Picture(name, caption, [text.get_text() for text in plot.texts])

    monkeypatch.setattr(pictures.canvas, "finished", finished)
    return lambda result: {x.name: (x.caption, x.png) for x in pictures.draw(result)}


def product(trial):
    values = trial.config.vars
    return values["a"] * values["b"] * values["c"]


def summary(records, stock=None, search=None):
    sweep = replace(result_of(TRIALS, lambda _: []).sweep, stock=stock)
    return results.summarize(sweep, records, {}, {}, search)


def test_each_cell_of_a_heat_map_is_one_trial_and_one_without_a_figure_is_empty(said):
    def rate(trial):
        return None if product(trial) == 2 else product(trial) ** 2 / trial.config.vars["a"]

    drawn = said(result_of(TRIALS, lambda trial: [rate(trial)]))
    caption, cells = drawn["heat_map"]
    assert caption.endswith("with vars.a=2.") and sorted(cells) == ["18", "450", "50", "–"]
    assert "interval" not in drawn["throughput"][0]


def test_a_search_shows_each_changes_gain_and_no_heat_map(said):
    tried = [trial for trial in TRIALS if product(trial) in (1, 2, 6, 30, 15)]
    records = [launch_of(x.index, 0, product(x), phase="search") for x in tried]
    drawn = said(summary(records, 0, SearchState(winner=7, is_over=True)))
    assert "heat_map" not in drawn
    assert drawn["gains"][1] == [
        "all together: ×30.00",
        "vars.c=5: ×5.00",
        "vars.b=3: ×3.00",
        "vars.a=2: ×2.00",
    ]


def test_a_weighed_change_has_the_gain_that_the_text_gives_it(said):
    trials = trials_of("runtime.onednn=false,true", "precision.xla=false,true")
    records = [launch_of(0, 0, 1.0, phase="search"), launch_of(3, 0, 6.0, phase="search")]
    records += [
        launch_of(n, 1, rate, phase="weigh") for n, rate in {1: 2.0, 2: 3.0, 3: 6.0}.items()
    ]
    weighing = Weighing(3, 1, {"runtime.onednn": 1, "precision.xla": 2})
    search = SearchState(winner=3, is_over=True, weighings=(weighing,))
    sweep = replace(result_of(trials, lambda _: []).sweep, stock=0)
    result = results.summarize(sweep, records, {}, {}, search)
    assert result.tuning.contributions == pytest.approx({"runtime.onednn": 3, "precision.xla": 2})
    assert said(result)["gains"][1][1:] == [
        "runtime.onednn=true: ×3.00",
        "precision.xla=true: ×2.00",
    ]


def test_the_median_step_and_the_jobs_time_are_those_of_the_table(said):
    job = Forecast(600.0, (500.0, 700.0), None, {"steps": 500.0, "validation": 100.0})
    ranks, metrics = [rank_of(step_ms=(1.0, 2.0, 9.0))], {"step_ms_median": 4.0}
    result = summary([launch_of(0, 0, 5.0, ranks, metrics=metrics, forecast=job)])
    drawn, table = said(result), details.facts(result.trials[0])
    assert drawn["step_times"][1][0].endswith(f": {table['step ms, median']}")
    assert drawn["job"][1][0].endswith(f": {table['time to finish']}")
