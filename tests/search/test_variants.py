"""A search inside a script, on launches that are made up."""

import random
from dataclasses import replace

import pytest

from expt.errors import FailureKind
from expt.hook._expt_hook.protocol import Sketch, Training, Update
from expt.report import document
from expt.search import course, weighing
from expt.store.records import Failure, Status
from tests.search.simulation import run_search, search_of
from tests.search.test_slow_launches import space
from tests.support import config_of, launch_of, rank_of

TRAITS = ("model", "loader", "indexed_loader", "convolutions", "unfused", "bfloat16", "compiled")


def tuned(
    *overrides, traits=TRAITS, repeats_samples=False, crashes=lambda _: False, luck=None, slow=None
):
    """Workers double its speed, a fused optimizer and bfloat16 add half, and nothing else helps."""
    chance, done = random.Random(0), []

    def launch(key, config):
        script, is_low = config.script, config.precision.name != "float32"
        rate = 100 * (2 if script.workers else 1) * 1.5 ** (bool(script.fused_optimizer) + is_low)
        rate *= 1 if script.fused_optimizer else (luck or {}).get(key.phase, 1)
        updates = [Update(0, [0.0]), Update(1, [1.0], 2.0 + 0.02 * is_low)]
        batches = {"0.1": [Sketch(8, float(bool(repeats_samples and script.workers)), 1.0)]}
        seen = {
            "framework": "torch",
            "traits": dict.fromkeys(traits, "t.py:1"),
            "input_share": 0.0 if script.workers else 0.5,
            "compute_dtype": config.precision.name,
            "knobs": {knob.KEY: knob.value for knob in config.knobs()},
        }
        record = launch_of(
            *(key.trial, key.repeat, rate * chance.lognormvariate(0, 0.003)),
            *([rank_of(seen=seen)], key.phase),
            seconds=1e4 if key.phase == slow else 2.0,
            started=len(done),
            training=Training(updates, batches, True, workers=script.workers or 0),
        )
        if crashes(script):
            failure = {"failure": Failure(FailureKind.EXIT_STATUS, "view"), "error": "view"}
            record = replace(record, status=Status.FAILED, throughput=None, **failure)
        done.append(record)
        return record

    return run_search(search_of(space(*overrides)), launch)[0]


def changes_of(result):
    return set(result.sweep.short_name(result.tuning.chosen.trial.index).split())


def test_the_winner_has_what_contributes_and_a_lower_precision_is_offered_beside_it():
    result = tuned()
    assert {word.partition("=")[0] for word in changes_of(result)} == {
        "script.workers",
        "script.fused_optimizer",
    }
    expected = {"script.workers": 2, "script.fused_optimizer": 1.5}
    assert result.tuning.contributions == pytest.approx(expected, rel=0.02)
    reason = document.conclusion(result)["reason"]
    assert "precision=bfloat16 it ran at ×1.5" in reason and "losses by 0.99%" in reason
    trial = result.tuning.chosen.trial
    assert config_of(*trial.overrides).script == trial.config.script


def test_one_unlucky_round_does_not_drop_a_change_that_the_search_saw_gain():
    result = tuned(luck={"weigh": 1.5})
    assert "script.fused_optimizer=true" in changes_of(result)
    assert "had tried precision=" not in str(document.conclusion(result)) + str(result.notes)


def test_a_likely_change_that_the_search_missed_is_found_in_turns():
    assert "script.fused_optimizer=true" in changes_of(tuned(luck={"search": 1.7}))


def test_a_combination_that_there_is_no_time_to_run_does_not_replace_the_leader(monkeypatch):
    monkeypatch.setattr(course._Course, "_is_worth_banking", lambda *_: False)
    monkeypatch.setattr(weighing, "useful_additions", lambda *_: {"script.prefetch": 7})
    tuning = tuned(slow="weigh").tuning
    assert tuning.winner.every_launch and tuning.is_undecided


def test_a_lower_precision_wins_if_it_is_allowed():
    assert "precision=bfloat16" in changes_of(tuned("tune.allow=precision"))


def test_a_change_that_alters_the_data_never_wins_and_hides_no_other_gain():
    result = tuned(repeats_samples=True)
    assert changes_of(result) == {"script.fused_optimizer=true"}
    with_workers = [x for x in result.trials if x.trial.config.script.workers]
    assert {one.training_check.verdict for one in with_workers} == {"differs"}


def test_a_change_that_crashes_is_reported_and_hides_no_other_gain():
    result = tuned(crashes=lambda script: script.channels_last)
    assert "script.fused_optimizer=true" in changes_of(result) and result.tuning.gain > 2.9
    assert 1 <= sum(one.status == Status.FAILED for one in result.trials) <= 2
    assert result.status == Status.OK


@pytest.mark.parametrize(
    ("overrides", "traits"),
    [(["script.workers=null"], TRAITS[:3] + TRAITS[-1:]), ([], ["compiled"])],
)
def test_a_key_that_is_fixed_or_does_not_apply_is_not_tried(overrides, traits):
    result = tuned(*overrides, traits=traits)
    assert not any("script." in trial.name for trial in result.sweep.trials)
