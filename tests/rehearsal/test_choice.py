"""Which loop is timed, what a step holds, and when a program may be killed. Simulated events."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from expt.errors import LaunchError
from expt.hook._expt_hook import protocol
from expt.rehearsal import choice
from expt.rehearsal.choice import Priority
from tests.rehearsal.simulation import Simulation


def preprocess_evaluate_train(run):
    clean = run.source("function", "clean", dtype=None)
    evaluate, fit = run.source("evaluate"), run.source()
    for source, seconds in ((clean, 0.01), (evaluate, 0.02)):
        for _ in range(1000):
            run.call(source, seconds)
    for _ in run.iterations():
        run.call(fit, 0.04)
    return run.result()


def test_training_is_waited_for_where_the_source_trains():
    result = preprocess_evaluate_train(Simulation(Priority.TRAINING))
    assert (result.source.kind, result.source.line, result.throughput) == ("fit", 20, approx(800))
    assert [f"{loop.name} at {loop.file}:{loop.line}" for loop in result.others] == [
        "clean at /job/train.py:0",
        "evaluate at /job/train.py:10",
    ]


@pytest.mark.parametrize(
    ("key", "throughput"),
    [
        ("clean", 3200),
        ("function", 3200),
        ("evaluate", 1600),
        ("train.py:10", 1600),
        ("/job/train.py:20", 800),
    ],
)
def test_a_key_chooses_the_loop(key, throughput):
    result = preprocess_evaluate_train(Simulation(Priority.TRAINING, loop=key))
    assert result.throughput == approx(throughput)


@pytest.mark.parametrize("key", ["rain.py:10", "train.py:11", ":10", "predict", ""])
def test_a_key_that_matches_nothing_lists_the_loops(key):
    with pytest.raises(LaunchError, match=r"No loop matched .* evaluate at /job/train.py:10"):
        preprocess_evaluate_train(Simulation(loop=key, patience=40))


def test_inference_is_timed_with_a_note_if_the_expected_training_never_comes():
    run = Simulation(Priority.TRAINING, patience=20)
    predict = run.source("predict")
    for _ in run.iterations():
        run.call(predict, 0.02)
    assert run.result().source.kind == "predict" and run.result().window.start > 20
    assert "workload.loop=/job/train.py:0" in run.result().notes[0].text


def test_a_loop_that_runs_no_model_is_not_timed_in_silence():
    run = Simulation()
    clean = run.source("function", "clean", dtype=None)
    for _ in run.iterations():
        run.call(clean, 0.01)
    result = run.result()
    assert (
        result.source.name == "clean" and "neither trains nor runs a model" in result.notes[0].text
    )


def test_a_short_first_fit_gives_way_to_the_next():
    run = Simulation()
    head, whole = run.source(), run.source()
    for _ in range(20):
        run.call(head, 0.01)
    for _ in run.iterations():
        run.call(whole, 0.05)
    assert (run.result().source.line, run.result().throughput) == (10, approx(640))


@pytest.mark.parametrize("critic_steps", [1, 5])
@pytest.mark.parametrize("generator_first", [False, True])
def test_a_gans_step_holds_both_of_its_functions(critic_steps, generator_first):
    run = Simulation(seconds=20)
    critic, generator = (run.source("function", trains=True) for _ in range(2))
    if generator_first:
        run.call(generator, 0.03, None)
    for _ in run.iterations():
        for _ in range(critic_steps):
            run.call(critic, 0.02)
        run.call(generator, 0.03, None)
    expected = 32 * critic_steps / (0.02 * critic_steps + 0.03)
    assert (run.result().throughput, run.result().asides) == (approx(expected, rel=0.005), {})


def test_a_rare_second_training_function_does_not_take_the_loops_place():
    run = Simulation(seconds=20)
    step, regularize = (run.source("function", trains=True) for _ in range(2))
    for at in run.iterations():
        run.call(step, 0.02)
        for _ in range(2 if at % 10 == 9 else 0):
            run.call(regularize, 0.05, 4)
    assert run.result().throughput == approx(320 / 0.3, rel=0.01)


def test_training_too_short_to_time_fails_though_the_program_goes_on():
    run = Simulation(patience=10)
    fit, predict = run.source(), run.source("predict")
    run.call(fit, 1)
    for _ in run.iterations():
        run.call(predict, 0.02)
    with pytest.raises(LaunchError, match=r"too soon.*workload.loop.*predict at /job/train.py:10"):
        run.result()


def test_a_model_that_runs_in_every_step_counts_and_one_that_runs_now_and_then_does_not():
    run = Simulation()
    teacher, validate = run.source("predict"), run.source("function")
    step = run.source("function", trains=True)
    for at in run.iterations():
        run.call(teacher, 0.01)
        run.call(step, 0.03)
        for batch in range(5 if at % 20 == 19 else 0):
            run.now += 0.05 if batch else 0  # validation's own waits for input
            run.call(validate, 0.1, 500)
    result = run.result()
    assert result.throughput == approx(800)
    assert result.asides["validation"].seconds == approx(0.7 * result.asides["validation"].count)


def test_samples_come_from_the_forward_passes_and_not_from_the_gradients_shapes():
    run = Simulation()
    forward, apply = run.source("forward"), run.source("function", trains=True, dtype=None)
    for _ in run.iterations():
        for _ in range(4):
            run.call(forward, 0.01, 8)
        run.call(apply, 0.01, 128)
    assert (run.result().throughput, run.result().compute_dtype) == (approx(640), "float32")


def test_an_unbatched_datasets_elements_are_not_counted_as_batches():
    run = Simulation()
    step = run.source("optimizer")
    run.send(protocol.Pipeline(99, protocol.Stages(batched=False)))
    for _ in run.iterations():
        run.call(step, 0.02, None, fetched=224, pipeline=99)
    assert run.result().unit == "steps/s"


@pytest.mark.parametrize("late", [0, 8])
def test_two_processes_that_each_train_are_refused(late):
    run = Simulation()
    first, second = run.source(), run.source(process=run.start_process())
    for _ in run.iterations():
        run.call(first, 0.02)
        if run.now > late:
            run.call(second, 0.02)
    with pytest.raises(LaunchError, match="2 processes or threads"):
        run.result()


@pytest.mark.parametrize(("declared", "samples"), [(None, 32 + 16), (100, 100)])
def test_the_ranks_that_a_program_starts_are_one_job_led_by_its_first(declared, samples):
    run = Simulation(samples_per_step=declared)
    other = run.start_process()
    run.send(protocol.Member(1))
    run.send(protocol.Member(0), other)
    second, first = run.source(), run.source(process=other)
    for _ in run.iterations():
        run.call(first, 0.01, 32)
        run.call(second, 0.01, 16)
    assert (run.result().throughput, run.result().others) == (approx(samples / 0.02), [])
    assert [one.number for one in run.measurement.team(run.measurement.leader)] == [first, second]


def test_a_worker_that_only_preprocesses_is_named_and_does_no_harm():
    run = Simulation()
    fit, clean = run.source(), run.source("function", dtype=None, process=run.start_process())
    for _ in run.iterations():
        run.call(clean, 0)
        run.call(fit, 0.02)
    assert (run.result().throughput, run.result().others[0].kind) == (approx(1600), "function")
    assert run.measurement.leader.process is run.process


def test_patience_ends_the_wait_for_a_loop():
    run = Simulation(patience=10)
    run.wait(9)
    assert not run.measurement.is_ready
    run.wait(2)
    assert run.measurement.is_ready and run.measurement.is_timed
    with pytest.raises(LaunchError, match=r"no loop that expt knows in 10 s.*workload.stop_after"):
        run.result()


def test_an_error_in_the_hook_withholds_even_a_complete_figure():
    run = Simulation()
    fit = run.source()
    for _ in run.iterations():
        run.call(fit, 0.02)
    run.send(protocol.Error("expt's hook failed"))
    with pytest.raises(LaunchError, match="hook failed"):
        run.result()


def test_a_program_may_be_killed_once_parked_or_stuck_but_never_in_a_save():
    run = Simulation()
    fit, measurement = run.source(), run.measurement
    for _ in run.iterations():
        run.call(fit, 0.02)
    assert not measurement.is_safe_to_kill(run.now + 100)
    measurement.park(run.now)
    assert not measurement.is_safe_to_kill(run.now + 1)
    assert measurement.is_safe_to_kill(run.now + 3)
    run.send(protocol.Saving(2))
    run.send(protocol.Parked())
    assert not measurement.is_safe_to_kill(run.now + 100)
    run.send(protocol.Saved(2, run.now, run.now))
    assert measurement.is_safe_to_kill(run.now)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(0, 7), st.floats(0, 2), st.booleans(), st.booleans()),
        min_size=1,
        max_size=12,
    ),
    st.integers(1, 60),
)
def test_any_pattern_of_calls_gives_a_consistent_figure_or_a_clear_failure(pattern, repeats):
    run = Simulation(max_warmup=5)
    kinds = ["fit", "evaluate", "predict", "function", "optimizer", "forward"]
    sources = [run.source(kind) for kind in kinds]
    for what, seconds, traced, synced in pattern * repeats:
        if what < len(sources):
            run.call(sources[what], seconds, traced=traced, synced=synced)
        elif what == len(sources):
            run.save(seconds)
        else:
            run.end_epoch(seconds)
    try:
        result = run.result()
    except LaunchError as error:
        assert "too soon" in str(error) or "no loop" in str(error)
        return
    assert sum(result.step_ms) == approx(1e3 * result.seconds)
    assert 0 < result.seconds <= result.window.steps[-1].end - result.window.start + 1e-6
    assert result.steps == len(result.step_ms) >= 5


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model.predict(x)\nmodel.fit(x)", Priority.TRAINING),
        ("with tf.GradientTape() as tape: pass", Priority.TRAINING),
        ("# model.fit(x)\nmodel.predict('.fit(')", Priority.INFERENCE),
        ("fit(x)", Priority.NONE),
        ("model.fit(", Priority.NONE),
    ],
)
def test_a_programs_source_tells_what_to_expect(tmp_path, text, expected):
    (tmp_path / "main.py").write_text(text)
    assert choice.expected_priority([tmp_path / "gone.py", tmp_path / "main.py"]) == expected
