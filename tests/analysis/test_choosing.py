import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from expt.analysis.decision import choosing
from expt.analysis.summary import results
from expt.errors import BadInput
from expt.store.records import JobState, Status
from tests.report.forms import rankings_of
from tests.support import result_of, trials_of


@functools.cache
def four_trials():
    return trials_of("workload=matmul,stream", "threading=omp2,default", "measure.repeats=3")


@settings(max_examples=50)
@given(
    st.lists(st.lists(st.sampled_from([None, 1.0, 2.0, 5.0]), max_size=3), min_size=4, max_size=4)
)
def test_numbers_and_the_best_are_the_reports_with_or_without_statistics(rates):
    made = result_of(four_trials(), lambda trial: rates[trial.index])
    launches = [launch for one in made.trials for launch in one.launches]
    ended = dict.fromkeys(range(4), JobState(Status.CANCELLED))
    full = results.summarize(made.sweep, launches, made.machines, ended)
    quick = results.ranking_only(full.sweep, launches, full.machines)
    shown = [row[:2] for table in rankings_of(full) for row in table.rows]
    for result in (full, quick):
        assert [[n, choosing.choose(result, n).trial.name] for n, _ in shown] == shown
        if best := full.best():
            assert choosing.choose(result, "best").trial == best.trial
        else:
            with pytest.raises(BadInput, match="no best trial"):
                choosing.choose(result, "best")


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        (["threading=omp2,default", "precision.xla=true,false"], "=default precision.xla=false"),
        (["threading=omp4,omp2"], "threading=omp4"),
        (["placement.memory=none,local", "threading.intra_op=2,1"], "=local threading.intra_op=2"),
    ],
)
def test_the_baseline_is_the_first_trial_nearest_the_defaults(overrides, name):
    result = result_of(trials_of(*overrides), lambda trial: [1.0 + trial.index])
    assert choosing.choose(result, "baseline").trial.name.endswith(name)


@pytest.mark.parametrize(
    "wanted", ["0", "5", "-1", "", "²", "bset", "9" * 5000], ids=lambda x: x[:5]
)
def test_an_unknown_trial_is_bad_input(wanted):
    with pytest.raises(BadInput, match="There is no trial"):
        choosing.choose(result_of(four_trials(), lambda trial: [1.0]), wanted)
