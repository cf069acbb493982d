"""Ordinary TensorFlow programs with the hook.

Each count is held against the program's own log of the same stretch of time, and each figure
against its planted sleeps, which no true figure can beat. benchmarks/planted.py has the accuracy.
"""

import sys
from pathlib import Path

import pytest

from tests.rehearsal.driver import PROGRAMS, Rank, measure
from tests.support import WITHOUT_EXTRAS

PYTHON = sys.executable
pytestmark = [pytest.mark.tensorflow, pytest.mark.sites]


def check(rank, result, samples, seconds):
    """`samples` pass in a mean step, whose planted sleeps take `seconds`."""
    assert result.unit == "samples/s"
    assert result.throughput * result.seconds / result.steps == pytest.approx(samples, rel=0.03)
    assert result.throughput <= 1.03 * samples / seconds
    asides = result.asides.values()
    assert result.seconds <= result.window.steps[-1].end - result.window.start + 1e-6
    assert (
        result.seconds + sum(aside.seconds for aside in asides)
        >= result.window.steps[-1].end - result.window.start - 1e-6
    )
    # At either end, the program may log a step on the other side of the moment that the hook saw.
    logged = rank.logged_samples(result.window.start, result.window.steps[-1].end)
    left_out = sum(result.asides[x].count for x in {"retracing", "epoch change"} & {*result.asides})
    surplus = (sum(logged) - round(result.throughput * result.seconds)) / max(logged)
    assert -2 <= surplus <= 2 + left_out


def run(folder, argv, samples, seconds, **settings):
    if isinstance(argv, str):
        argv = [PYTHON, PROGRAMS / argv]
    variables = {"PYTHONPATH": f"{PROGRAMS}:{WITHOUT_EXTRAS}"}
    with Rank(argv, folder, variables=variables, **settings) as rank:
        [result] = measure(rank)
        check(rank, result, samples, seconds)
    assert not list(folder.glob("after_the_loop*"))
    return rank, result


def called(result):
    """The program's line that the result names."""
    return Path(result.source.file).read_text().splitlines()[result.source.line - 1].strip()


def test_fit_on_arrays_counts_partial_batches(tmp_path):
    argv = [PYTHON, PROGRAMS / "fit_arrays.py", "--batch-size", 64, "--rows", 200]
    _, result = run(tmp_path, argv, 50, 0.03)
    assert (result.source.kind, result.compute_dtype, result.xla) == ("fit", "float32", False)
    assert called(result).startswith("model.fit(")
    assert set(result.versions) == {"python", "tensorflow", "keras", "numpy"}
    assert result.libraries.onednn is not None and result.libraries.intra_op is None


def test_hydra_with_a_custom_train_step_and_several_steps_a_call(tmp_path):
    run(tmp_path, [PYTHON, PROGRAMS / "fit_hydra.py", "+batch_size=48"], 48, 0.02)


def test_a_package_that_preprocesses_and_evaluates_first_gets_its_training_loop(tmp_path):
    _, result = run(tmp_path, [PYTHON, "-m", "trainer"], 24, 0.03)
    assert Path(result.source.file).name == "training.py"
    assert {loop.name for loop in result.others} == {"normalize", "evaluate"}


def test_a_generator_in_a_child_process_behind_a_shell_script(tmp_path):
    rank, _ = run(tmp_path, ["sh", PROGRAMS / "run.sh"], 16, 0.04, min_steps=25)
    assert rank.pid != rank.process.pid


@pytest.mark.alone
def test_a_full_prefetch_buffer_is_drained_first(tmp_path):
    rank, result = run(tmp_path, "fit_prefetch.py", 16, 0.055)
    assert rank.steps_before(result.window.start) >= 36


def test_a_cache_is_filled_first(tmp_path):
    rank, result = run(tmp_path, "fit_cache.py", 10, 0.02, max_warmup=100)
    assert rank.steps_before(result.window.start) >= 50


def test_validation_and_checkpoints_are_reported_apart(tmp_path):
    _, result = run(tmp_path, "fit_validation.py", 16, 0.03)
    validation, checkpoint = result.asides["validation"], result.asides["checkpoint"]
    assert validation.count == checkpoint.count >= 1
    assert validation.seconds >= validation.count * 12 * 0.03


def test_a_gan_with_nested_functions_and_a_validation_function(tmp_path):
    _, result = run(tmp_path, "gan.py", 32, 0.04)
    assert (result.source.kind, called(result)) == ("function", "train_critic(real)")
    assert {"validation", "checkpoint"} <= set(result.asides)


def test_closing_an_iterator_and_its_unused_batch_are_not_the_next_steps(tmp_path):
    _, result = run(tmp_path, "cut_short.py", 8, 0.03)
    validation = result.asides["validation"]
    assert validation.seconds >= 0.3 * validation.count > 0


def test_an_eager_optimizer(tmp_path):
    _, result = run(tmp_path, "eager.py", 24, 0.04)
    assert (result.source.kind, result.source.name, result.compute_dtype) == (
        "optimizer",
        "SGD",
        "float32",
    )


def test_a_loop_of_single_batches(tmp_path):
    _, result = run(tmp_path, "on_batch.py", 20, 0.04)
    assert (result.source.name, result.asides) == ("train_on_batch", {})


def test_tf_keras_with_partial_batches_and_a_policy_from_outside(tmp_path):
    _, result = run(tmp_path, "legacy_keras.py", 200 / 7, 0.03, precision="mixed")
    assert result.compute_dtype == "float16" and "tf_keras" in result.versions


def test_a_program_that_only_predicts(tmp_path):
    _, result = run(tmp_path, "predict_only.py", 50, 0.025)
    assert result.source.kind == "predict" and not any(
        "seems to" in note.text for note in result.notes
    )


def test_precision_and_xla_are_observed(tmp_path):
    _, result = run(tmp_path, "compiled.py", 32, 0.02, precision="bfloat16")
    assert (result.compute_dtype, result.xla) == ("bfloat16", True)
