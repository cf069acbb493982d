"""The warm-up and the window, on simulated events."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from expt.errors import LaunchError
from tests.rehearsal.simulation import Simulation


@settings(max_examples=40)
@given(st.floats(0.005, 20), st.integers(1, 4096), st.integers(1, 8))
def test_a_steady_loop_gives_its_pace_from_a_window_that_is_long_enough(step, batch, together):
    run = Simulation(max_warmup=1000)
    fit = run.source()
    run.call(fit, 7, batch * together, steps=together, traced=True)
    for _ in run.iterations():
        run.call(fit, step * together, batch * together, steps=together)
    result = run.result()
    assert (result.throughput, result.unit) == (approx(batch / step), "samples/s")
    assert result.step_ms == approx([step * 1e3] * result.steps)
    assert result.steps >= 5 and result.seconds >= 2
    assert result.warmup_seconds <= 1.2 + 6 * step * together
    assert (result.window.obstacle, result.ended_early, result.notes) == (None, False, [])


@pytest.mark.parametrize("seed", range(10))
def test_noise_does_not_hold_up_the_warmup(seed):
    run, noise = Simulation(), random.Random(seed)
    fit = run.source()
    for _ in run.iterations():
        run.call(fit, noise.uniform(0.01, 0.03))
    assert run.result().warmup_seconds < 2
    assert run.result().throughput == approx(1600, rel=0.1)


@pytest.mark.parametrize(
    ("first", "later", "steps"), [(2.8, 2.8, 3), (2.8, 0.3, 7), (0.3, 0.3, 7), (0.9, 0.9, 5)]
)
def test_only_a_loop_that_stays_below_its_floor_is_cut_short(first, later, steps):
    run = Simulation(give_up_below=32)
    fit = run.source()
    run.call(fit, 20, traced=True)
    for number in run.iterations():
        run.call(fit, first if number < 2 else later)
    result = run.result()
    assert (result.steps, result.throughput) == (steps, approx(32 / later))
    assert (result.window.obstacle is None) == (steps > 3)


def test_the_window_waits_until_it_is_opened():
    run = Simulation()
    fit = run.source()
    run.wait = lambda _: run.measurement.advance(run.now)
    for _ in range(500):
        run.call(fit, 0.02)
    assert run.measurement.is_ready and not run.measurement.is_timed
    run.measurement.open_window(run.now + 0.001)
    for _ in run.iterations():
        run.call(fit, 0.02)
    assert run.result().window.start == approx(10.02)


def test_a_pace_that_is_still_improving_is_waited_for():
    run = Simulation()
    fit = run.source()
    for _ in run.iterations():
        run.call(fit, max(0.02, 0.08 - 0.01 * run.now))
    assert run.result().throughput == approx(1600, rel=0.02)


def test_a_pace_that_never_settles_is_timed_at_the_bound_and_says_so():
    run = Simulation(max_warmup=6)
    fit = run.source()
    for _ in run.iterations():
        run.call(fit, 0.002 * 1.5**run.now)
    result = run.result()
    assert result.window.obstacle and "never settled" in result.notes[0].text
    assert result.warmup_seconds == approx(6, abs=0.1)


def test_a_window_in_which_the_pace_changes_starts_again():
    run = Simulation()
    fit = run.source()
    for _ in run.iterations():
        run.call(fit, 0.02 if run.now < 2 else 0.05)
    assert (run.result().throughput, run.result().window.obstacle) == (approx(640), None)


@settings(max_examples=40)
@given(
    st.integers(1, 190), st.floats(0, 0.5) | st.floats(0, 30), st.integers(1, 32), st.floats(0, 3)
)
def test_short_epochs_give_the_long_runs_figure_without_validation(length, overhead, last, aside):
    run = Simulation()
    fit, evaluate = run.source(), run.source("evaluate")
    for _ in run.iterations():
        pipeline = run.pipeline(epoch_length=length)
        for at in range(length):
            run.call(fit, 0.03, None, fetched=last if at == length - 1 else 32, pipeline=pipeline)
        run.call(evaluate, aside / 2)
        run.call(evaluate, aside / 2)
        run.end_epoch(overhead)
        run.save(aside)
    result = run.result()
    assert result.throughput == approx((32 * (length - 1) + last) / (0.03 * length + overhead))
    if aside > 1e-3:
        epochs = result.steps // length
        for kind in ("validation", "checkpoint"):
            assert result.asides[kind].count == epochs
            assert result.asides[kind].seconds == approx(epochs * aside)


def test_the_end_of_a_long_epoch_does_not_weigh_on_a_short_window():
    run = Simulation(warmup=19)
    fit = run.source()
    for at in run.iterations():
        run.call(fit, 0.02)
        if at == 999:
            run.end_epoch(0.5)
    assert run.result().throughput == approx(1600)
    assert run.result().asides["epoch change"].seconds == approx(0.52)


@pytest.mark.parametrize("length", [100, None])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_pass_that_fills_a_cache_is_not_the_steady_state(length, repeats):
    run = Simulation()
    fit = run.source()
    for at in run.iterations():
        if at == 0 or (at % 100 == 0 and not repeats):
            pipeline = run.pipeline(fills_cache=True, cache_length=length)
        run.call(fit, 0.1 if at < 100 else 0.02, pipeline=pipeline)
    assert (run.result().throughput, run.result().window.obstacle) == (approx(1600), None)


def test_a_cache_that_a_short_trial_pass_left_unfilled_is_still_waited_for():
    run = Simulation()
    fit = run.source()
    for at in run.iterations():
        if at % 100 == 3 or at == 0:
            pipeline = run.pipeline(fills_cache=True, cache_length=100, length=100)
        run.call(fit, 0.1 if at < 103 else 0.02, pipeline=pipeline)
    assert run.result().throughput == approx(1600)


def test_a_cache_too_large_to_fill_within_the_bound_is_named():
    run = Simulation(max_warmup=5)
    fit, pipeline = run.source(), run.pipeline(fills_cache=True, cache_length=10_000)
    for _ in run.iterations():
        run.call(fit, 0.1, pipeline=pipeline)
    assert run.result().window.obstacle and "filling a cache" in run.result().notes[0].text


@settings(max_examples=40)
@given(st.integers(1, 100), st.floats(1.0, 5), st.booleans())
def test_a_full_prefetch_buffer_is_not_the_steady_state(buffer, slowness, sees_waits):
    run = Simulation(max_warmup=100)
    fit, pipeline = run.source(), run.pipeline(prefetched=buffer)
    for at in run.iterations():
        wait = max((at - buffer) * 0.05 * slowness - run.now, 0)
        run.call(fit, wait + 0.05, pipeline=pipeline, waited=wait if sees_waits else 0)
    assert run.result().throughput == approx(32 / 0.05 / slowness, rel=0.1)


def test_an_input_bound_loop_waits_for_autotuning():
    run = Simulation(seconds=1)
    fit, pipeline = run.source(), run.pipeline(autotuned=True)
    for _ in run.iterations():
        wait = 0.03 if run.now < 2.6 else 0.01
        run.call(fit, 0.01 + wait, pipeline=pipeline, waited=wait)
    assert run.result().throughput == approx(1600)


def test_an_epoch_that_starts_by_filling_a_shuffle_buffer_is_timed_whole():
    run = Simulation()
    fit = run.source()
    for at in run.iterations():
        if at % 500 == 0:
            pipeline = run.pipeline(length=500, epoch_length=500, shuffled=500)
        run.call(fit, 5.02 if at % 500 == 0 else 0.02, pipeline=pipeline)
    assert run.result().throughput == approx(500 * 32 / 15)


@pytest.mark.parametrize("xla", [False, True])
def test_one_retrace_or_recompilation_in_the_window_is_left_out(xla):
    run = Simulation()
    fit = run.source(xla=xla)
    for at in run.iterations():
        if at == 80:
            run.call(fit, 3, 7, traced=not xla)
        run.call(fit, 0.02)
    assert run.result().throughput == approx(1600)
    assert run.result().asides["retracing"].seconds == approx(3)


def test_retracing_at_every_step_is_the_jobs_own_pace():
    run = Simulation(max_warmup=3)
    step = run.source("function", trains=True)
    for _ in run.iterations():
        run.call(step, 0.2, traced=True)
    assert run.result().throughput == approx(160)
    assert "still retracing" in run.result().notes[0].text


@pytest.mark.parametrize("lag", [7, 10, 13])
def test_on_a_device_that_runs_behind_the_window_lies_between_two_waits(lag):
    run = Simulation()
    fit = run.source()
    for at in run.iterations():
        is_synced = at % lag == 0
        run.call(fit, 0.03 * lag - 0.001 * (lag - 1) if is_synced else 0.001, synced=is_synced)
    assert run.result().throughput == approx(32 / 0.03)
    assert "GPU" in run.result().notes[-1].text


def test_an_unknown_batch_gives_steps_a_second_and_says_what_that_means():
    run = Simulation()
    step = run.source("function", trains=True)
    for _ in run.iterations():
        run.call(step, 0.02, None)
    result = run.result()
    assert (result.throughput, result.unit) == (approx(50), "steps/s")
    assert "batch sizes cannot be compared" in result.notes[0].text


@pytest.mark.parametrize("steps", [60, 70, 120])
def test_a_program_that_ends_early_is_measured_as_far_as_it_went(steps):
    run = Simulation()
    fit = run.source()
    run.call(fit, 5, traced=True)
    for _ in range(steps):
        run.call(fit, 0.02)
    result = run.result()
    assert (result.throughput, result.ended_early) == (approx(1600), True)
    assert "ended before its window" in result.notes[-1].text


@given(st.integers(1, 8))
def test_a_loop_of_a_few_steps_fails_saying_so(steps):
    run = Simulation()
    fit = run.source()
    for _ in range(steps):
        run.call(fit, 0.02)
    with pytest.raises(LaunchError, match=r"fit at /job/train.py:0 ended too soon"):
        run.result()


@pytest.mark.parametrize("workers", [3, 8])
def test_a_window_holds_whole_bursts_of_workers_that_are_behind(workers):
    run = Simulation()
    fit, pipeline = run.source(), run.pipeline(workers=workers)
    for number in run.iterations():
        run.call(fit, 0.01 if number % workers else 0.9, pipeline=pipeline)
    assert run.result().throughput == approx(32 * workers / (0.9 + 0.01 * (workers - 1)))
