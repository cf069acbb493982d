import itertools
import json
import subprocess
from array import array
from types import SimpleNamespace

import pytest

from expt.execution.rank import timing
from tests.support import PROGRAMS, PYTHON


def calls_to_settle(monkeypatch, peaks, seconds):
    """Each call takes an eighth of a second, and leaves the next of `peaks`."""
    calls = []
    monkeypatch.setattr(timing, "_peak_mib", iter(peaks).__next__)
    assert timing.settle(lambda: calls.append(1), seconds, lambda: len(calls) / 8) == 1 / 8
    return len(calls)


def test_the_warm_up_lasts_as_long_as_asked(monkeypatch):
    assert calls_to_settle(monkeypatch, itertools.repeat(100), 1) == 8


def test_the_warm_up_goes_on_until_memory_stops_growing(monkeypatch):
    assert calls_to_settle(monkeypatch, [100, 116, 116, 132, 148, 148, 148, 148], 0.05) == 6


def test_a_step_that_leaks_is_warmed_for_only_a_second_more(monkeypatch):
    assert calls_to_settle(monkeypatch, itertools.count(0, 16), 0.25) == 10


@pytest.mark.parametrize(("step_seconds", "notes"), [(10.0, 1), (30.0, 0)])
def test_a_wait_for_the_gpu_that_is_much_of_a_step_is_noted(step_seconds, notes):
    waits = []
    window = timing.TimedSteps(array("d", [step_seconds] * 5), 5 * step_seconds, None)
    assert len(timing.wait_notes(lambda: waits.append(1), [window], lambda: len(waits))) == notes


@pytest.mark.slow
def test_a_gpus_calls_are_queued_before_one_wait_and_all_count():
    done = subprocess.run([PYTHON, PROGRAMS / "queued_calls.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    product_bytes = 4 * (512 * 128 + 128 * 256 + 512 * 256)
    assert json.loads(done.stdout) == {
        "matmul": {"order": ["call"] * 16 + ["wait"], "items": 32, "traffic": 32 * product_bytes},
        "stream": {"order": ["call"] * 16 + ["wait"], "items": 0.050331648, "traffic": 48 << 20},
        "stored matmul": {"order": ["call", "wait"], "items": 2, "traffic": 2 * product_bytes},
    }


def test_the_cores_that_work_wants_are_its_cpu_and_queueing_time_over_its_length(monkeypatch):
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=iter([10, 14]).__next__))
    monkeypatch.setattr(timing, "_cpu_seconds_wanted", iter([3, 4]).__next__)
    assert timing.with_cores_wanted(lambda: 7) == (7, 0.25)
