"""Hurrying real processes: on each Python whose frames the hook reads, and with Keras."""

import sys

import pytest
from pytest import approx

from expt.rehearsal.settings import JobSettings
from tests.rehearsal.driver import PROGRAMS, Rank, measure
from tests.sites import software
from tests.support import WITHOUT_EXTRAS

OTHER_PYTHONS = ("oldest", "python-3.12", "python-3.13")
NESTED = """\
import contextlib, time, keras
model, batch, saved = keras.Model(), keras.Batch(), []

def batches(count):
    for at in range(count):
        yield at

def epoch(number, *, count):
    seen = lambda: number  # a cell, which has a slot of its own
    with contextlib.nullcontext():
        try:
            for at, (_, _) in enumerate(zip(batches(count), [0] * count)):
                model.train_on_batch(batch, lambda: time.sleep(0.01))
        finally:
            seen()

for number in range(50):
    epoch(number, count=2000)
    if (number + 1) % 10 == 0:
        print("SAVED", number, flush=True)
        model.save("weights", 0.5)
open("after_the_loop", "w")
"""


def rehearse(folder, argv, path):
    settings = {"seconds": 0.3, "max_warmup": 0.5, "job": JobSettings()}
    with Rank(argv, folder, variables={"PYTHONPATH": path}, **settings) as rank:
        measure(rank)
        reading = rank.loop.finish()
    assert not list(folder.glob("after_the_loop*"))
    working = reading.forecast.seconds - reading.forecast.parts["start-up"]
    return rank, reading.forecast.parts, reading.throughput * working


@pytest.mark.parametrize(
    "name",
    [None, *(pytest.param(x, marks=pytest.mark.sites) for x in OTHER_PYTHONS)],
)
def test_loops_are_read_through_their_wrappers_and_a_branch_is_entered(tmp_path, name):
    python = software.from_conda_forge(name) / "bin/python" if name else sys.executable
    (tmp_path / "job.py").write_text(NESTED)
    rank, parts, samples = rehearse(tmp_path, [python, "job.py"], str(PROGRAMS / "stand_in"))
    assert samples == approx(50 * 2000 * 10, rel=0.001)
    assert parts["steps"] >= 0.99 * 50 * 2000 * 0.01 and parts["checkpoint"] >= 0.9 * 5 * 0.5
    assert rank.output.read_text() == "SAVED 0\n"


def test_the_loop_that_forked_a_program_is_not_one_of_its_own(tmp_path):
    (tmp_path / "job.py").write_text("""\
import multiprocessing, keras
def train():
    model = keras.Model()
    for _ in range(10**5):
        model.train_on_batch(keras.Batch())
    open("after_the_loop", "w")
for role in (train, print, print):
    multiprocessing.get_context("fork").Process(target=role).start()
""")
    _, _, samples = rehearse(tmp_path, [sys.executable, "job.py"], str(PROGRAMS / "stand_in"))
    assert samples == approx(10 * 10**5, rel=0.001)


@pytest.mark.tensorflow
def test_keras_is_hurried_through_validation_and_into_a_second_fit(tmp_path):
    argv = [sys.executable, PROGRAMS / "fit_twice.py"]
    _, parts, samples = rehearse(tmp_path, argv, f"{PROGRAMS}:{WITHOUT_EXTRAS}")
    assert samples == approx((20 + 30) * 1000 * 8, rel=0.01)
    assert parts["steps"] >= 0.99 * 1000 * (20 * 0.01 + 30 * 0.02)
    assert parts["validation"] >= 0.95 * 30 * 500 * 0.01
