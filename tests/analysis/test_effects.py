import random

import pytest

from expt.analysis.decision import comparison, effects
from tests.support import result_of, trials_of

GRID = trials_of("+vars.a=0,1", "+vars.b=0,1", "+vars.c=0,1")


def noisy(mean_of, seed=0, trials=GRID, **environment):
    chance = random.Random(seed)

    def throughputs(trial):
        return [mean_of(**trial.config.vars) * chance.lognormvariate(0, 0.04) for _ in range(5)]

    return result_of(trials, throughputs, **environment)


def test_each_keys_effect_comes_with_an_interval_largest_first():
    first, second, third = effects.find(noisy(lambda a, b, c: 100 * 0.8**a * 2**b))
    assert [(e.key, e.significant, e.depends_on) for e in (first, second, third)] == [
        ("vars.b", True, None),
        ("vars.a", True, None),
        ("vars.c", False, None),
    ]
    assert first.interval[0] < 2 < first.interval[1]
    assert second.sentence.startswith("vars.a from 0 to 1 lowers throughput, ×0.")


def test_an_effect_that_depends_on_another_key_says_so():
    found = {
        effect.key: effect for effect in effects.find(noisy(lambda a, b, c: 100 + 200 * a * b))
    }
    assert (found["vars.a"].depends_on, found["vars.b"].depends_on) == ("vars.b", "vars.a")
    assert "it depends on vars.b" in found["vars.a"].sentence


@pytest.mark.slow
def test_nothing_is_found_in_noise():
    sweeps = [effects.find(noisy(lambda **_: 100, seed)) for seed in range(100)]
    assert sum(any(effect.significant for effect in found) for found in sweeps) <= 8


@pytest.mark.parametrize(
    ("factor", "threshold", "verdict", "regressed"),
    [
        (0.7, 0.05, "slower", True),
        (0.7, 0.5, "slower", False),
        (1.4, 0.05, "faster", False),
        (1, 0, "unclear", False),
    ],
)
def test_a_comparison_regresses_only_when_significant_and_beyond_the_threshold(
    factor, threshold, verdict, regressed
):
    before = noisy(lambda **_: 100, tensorflow="2.21")
    after = noisy(lambda **_: 100 * factor, 1, tensorflow="2.22")
    found = comparison.compare(before, after, threshold)
    assert {(match.verdict, match.regressed) for match in found.trials} == {(verdict, regressed)}
    assert found.environment_changes == {"tensorflow": ("2.21", "2.22")}


def test_trials_match_by_their_settings_whatever_their_names():
    fewer = trials_of("+vars.c=1,0", "+vars.b=1", "+vars.a=0")
    found = comparison.compare(
        noisy(lambda a, b, c: 1 + c), noisy(lambda a, b, c: 1 + c, 1, fewer), 0.05
    )
    assert [match.ratio for match in found.trials] == pytest.approx([1, 1], rel=0.1)
    assert (len(found.only_before), found.only_after) == (6, [])


def test_a_trial_that_now_fails_is_a_regression():
    (match,) = comparison.compare(
        noisy(lambda **_: 1, 0, GRID[:1]), result_of(GRID[:1], lambda _: [None] * 2), 0.05
    ).trials
    assert (match.verdict, match.regressed) == ("failed", True)
