"""What taking turns buys for a script, and whether it changes a figure or a ratio."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import turns
from benchmarks.harness import HERE, Row, with_frameworks
from benchmarks.turn_bias import Case, sweep_of_cases
from expt.analysis.inference import rounds
from expt.analysis.inference.rounds import Sample

_ROUNDS = int(os.environ.get("ROUNDS", "50"))
_CASES = ({"workload.samples_per_step": 100}, {"workload.samples_per_step": 105})
"""Counting a step as 105 samples plants a gain of exactly 5%."""


def run(folder: Path) -> Iterator[Row]:
    ways = (
        {"measure.repeats": _ROUNDS},
        {"measure.repeats": _ROUNDS * 2 // 5, "measure.interleave": False},
    )
    samples = _sweep(folder, [case | way for way in ways for case in _CASES])
    ours, theirs = _pairs(*samples[:2]), _pairs(*samples[2:])
    times = [turns.time_to_tolerance(*turns.scatter_and_cost(pairs)) for pairs in (ours, theirs)]
    less = f"{times[1][0] / times[0][0]:.1f} × less"
    yield Row("time to a script's ratio within ±3%", times[0][1], times[1][1], less)
    for name, gain in (("a planted gain of 5% is found", 1.05), ("identical trials differ", 1.0)):
        yield Row(name, turns.verdicts(ours, gain), turns.verdicts(theirs, gain), "")
    terms = list(zip((0.5, 0.5, -0.5, -0.5), samples, strict=True))
    ratio, (low, high) = rounds.contrast(terms).ratio()
    yield Row("a figure in turns ÷ without", "", "", f"{ratio:.3f} ({low:.3f}–{high:.3f})")
    steady = {"measure.repeats": _ROUNDS * 2 // 3, "runtime.allocator": "tcmalloc"}
    pairs = _pairs(*_sweep(folder, [case | steady for case in _CASES]))
    _, time = turns.time_to_tolerance(*turns.scatter_and_cost(pairs))
    found, false = (turns.verdicts(pairs, gain) for gain in (1.05, 1.0))
    yield Row(
        "in turns, both under tcmalloc", time, "", f"5% found in {found}, a false gap in {false}"
    )


def _sweep(folder: Path, cases: list[Case]) -> list[Sample]:
    command = (sys.executable, str(HERE / "programs/jobs/torch_epochs.py"))
    with with_frameworks():
        return sweep_of_cases(folder, cases, "workload=script", "--", *command)


def _pairs(plain: Sample, planted: Sample) -> list[turns.Pair]:
    return list(zip(plain.launches.values(), planted.launches.values(), strict=True))
