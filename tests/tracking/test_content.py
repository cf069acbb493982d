import json
from dataclasses import replace

from expt.tracking import content, descriptions, pages
from tests.report.test_conclusion import steady, sweep_of
from tests.support import result_of, trials_of


def test_the_machines_settings_are_tags_under_their_own_names_and_not_versions():
    settings = {"governor": "performance", "turbo": "off", "transparent_hugepages": "madvise"}
    result = result_of(trials_of("threading=omp1"), lambda trial: [1.0], numpy="2.0", **settings)
    for run in (content.sweep_run(result), content.trial_runs(result)[0][0]):
        assert settings.items() <= run.tags.items()
        assert [name for name in run.tags if name.startswith("version.")] == ["version.numpy"]


def test_a_sweep_with_a_winner_is_finished_and_a_failed_trial_shows_its_cause():
    result = sweep_of(steady(100), steady(200, 1), [None] * 5)
    cause, error = "rank 0 exited", "rank 0 exited; its last lines:\nTraceback\nMemoryError"
    result = replace(
        result, trials=(*result.trials[:2], replace(result.trials[2], error=error, cause=cause))
    )
    sweep, runs = content.sweep_run(result), content.trial_runs(result)
    assert (sweep.status, sweep.tags["status"]) == ("FINISHED", "failed")
    assert sweep.tags["outcome"] == "2.00 times as fast; 1 trial failed"
    assert runs[2][0].tags["outcome"] == "MemoryError (rank 0 exited)"
    state = json.loads(pages.trials_view("1", "sweep", "1", "", runs).state)
    assert (state["selectedColumns"][0], state["runsHiddenMode"]) == ("tags.`outcome`", "SHOW_ALL")
    assert content.sweep_run(sweep_of([None] * 5)).status == "FAILED"


def test_a_searchs_runs_are_named_after_their_rows_and_changes():
    runs = content.trial_runs(sweep_of(steady(100), steady(200, 1), stock=0))
    assert [run.name for run, _ in runs] == ["#1 batch=2", "#2 as typed"]
    assert runs[0][0].tags["trial"] == "workload.batch=2"


def test_an_experiments_links_are_renewed_and_what_a_user_wrote_there_is_kept():
    old, new = (pages.sweeps_view("1", "", others) for others in ([], ["2"]))
    stored = descriptions.of_experiment(old, [], None) + "\nOurs."
    assert descriptions.of_experiment(new, [], stored) == f"[All sweeps]({new.link})\nOurs."
    assert descriptions.of_experiment(new, [], "Ours.") == "Ours."
