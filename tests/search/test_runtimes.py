"""A search of a command keeps to the knobs of what its first launch loaded."""

import itertools

import pytest

from expt.cli import invocation
from expt.driver import composing
from tests.search.simulation import run_search, search_of
from tests.support import PYTHON, launch_of, rank_of

FIXED = ("runtime.allocator=system", "runtime.hugepages=false", "placement.smt=false")
THREADS, OMP = "threading.intra_op", "threading.omp"
TENSORFLOWS = {THREADS, "threading.inter_op", "precision.xla", "runtime.onednn"}


def searched(runtimes, framework, *words):
    """The keys that any launch had away from their defaults, and the search's result."""
    arguments = invocation.read(["placement.cpus_per_rank=2", *FIXED, *words]).arguments
    sweep = search_of(composing.search(arguments).trials)

    def launch(key, config):
        pools = config.threading
        seen = dict.fromkeys(("intra_op", "inter_op", "onednn", "xla"))
        ranks = [rank_of(seen=seen | {"runtimes": runtimes, "framework": framework})]
        speed = 200 if 1 in (pools.intra_op, pools.omp) else 100
        return launch_of(key.trial, key.repeat, speed + key.repeat, ranks, key.phase)

    result, records = run_search(sweep, launch)
    stock = sweep.trials[0].varied
    tried = (sweep.trials[record.key.trial].varied.items() for record in records)
    return {key for varied in tried for key, value in varied if value != stock[key]}, result


@pytest.mark.parametrize(
    ("runtimes", "framework", "keys"),
    [
        (("blas", "openmp", "torch"), "torch", {THREADS}),
        (("blas", "jax", "tensorflow"), "jax", {THREADS}),
        (("blas", "tensorflow"), "tensorflow", TENSORFLOWS),
        (("openmp", "tensorflow", "torch"), None, TENSORFLOWS),
        (("openmp",), None, {OMP}),
        ((), None, {OMP}),
    ],
)
def test_only_the_knobs_of_the_loaded_runtimes_are_tried(runtimes, framework, keys):
    tried, result = searched(runtimes, framework, "--", "true")
    assert tried == keys
    assert result.tuning.gain == pytest.approx(2, rel=0.1)
    assert not any("before it had tried" in note.text for note in result.notes)


def test_fixing_one_of_tensorflows_knobs_loses_no_setting_of_the_others():
    keys = ("runtime.onednn=true", "threading.inter_op=0", "--", "true")
    tried, result = searched(("tensorflow",), "tensorflow", *keys)
    assert tried == {THREADS, "precision.xla"} and result.tuning.beats_stock


def test_a_knob_that_is_passed_to_the_command_is_searched_whatever_that_loads():
    assert THREADS in searched((), None, "--", "true", "${threading.intra_op}")[0]


@pytest.mark.parametrize("blind", range(12))
@pytest.mark.parametrize("usually", [None, ("tensorflow",)])
@pytest.mark.sites
def test_one_launch_that_shows_no_framework_does_not_end_the_search_of_its_knobs(usually, blind):
    words = ["placement.cpus_per_rank=2", "runtime.allocator=system", "--", "true"]
    sweep = search_of(composing.search(invocation.read(words).arguments).trials)
    numbers = itertools.count()

    def launch(key, config):
        runtimes = () if next(numbers) == blind else usually
        seen = dict.fromkeys(("intra_op", "inter_op", "onednn", "xla")) | {"runtimes": runtimes}
        speed = (150 if config.runtime.onednn else 100) * (1 + config.threading.inter_op)
        return launch_of(key.trial, key.repeat, speed, [rank_of(seen=seen)], key.phase)

    result, _ = run_search(sweep, launch)
    assert result.tuning.gain == pytest.approx(3)
    assert not any("runtime.onednn" in note.text for note in result.notes)


def test_a_real_command_is_seen_to_load_blas_and_gets_omp_num_threads(shell):
    code = (
        "import numpy, os, time; time.sleep(1);"
        "print('rate', 9000 if os.environ.get('OMP_NUM_THREADS') == '1' else 1000)"
    )
    keys = (*FIXED, "measure.repeats=2", r"workload.metric=rate (\d+)")
    stock, other = shell.json("tune", *keys, "--", PYTHON, "-c", code)["trials"]
    assert stock["launches"][0]["ranks"][0]["observed"]["runtimes"] == ["blas"]
    assert (stock["framework"], other["varied"][OMP], other["throughput"]) == (None, "1", 9000)
