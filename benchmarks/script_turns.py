"""What taking turns buys for a script, and whether it changes a figure or a ratio."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import turns
from benchmarks.harness import HERE, Row, with_frameworks
from benchmarks.turn_bias import sweep_of_cases
from expt.analysis.inference import rounds

_ROUNDS = int(os.environ.get("ROUNDS", "50"))
_CASES = ({"workload.samples_per_step": 100}, {"workload.samples_per_step": 105})
"""Counting a step as 105 samples plants a gain of exactly 5%."""


def run(folder: Path) -> Iterator[Row]:
    ways = {"auto": _ROUNDS, False: _ROUNDS * 2 // 5}
    cases = [
        case | {"measure.interleave": way, "measure.repeats": repeats}
        for way, repeats in ways.items()
        for case in _CASES
    ]
    command = (sys.executable, str(HERE / "programs/jobs/torch_epochs.py"))
    with with_frameworks():
        samples = sweep_of_cases(folder, cases, "workload=script", "--", *command)
    ours, theirs = (
        list(zip(samples[n].launches.values(), samples[n + 1].launches.values(), strict=True))
        for n in (0, 2)
    )
    times = [turns.time_to_tolerance(*turns.scatter_and_cost(pairs)) for pairs in (ours, theirs)]
    less = f"{times[1][0] / times[0][0]:.1f} × less"
    yield Row("time to a script's ratio within ±3%", times[0][1], times[1][1], less)
    for name, gain in (("a planted gain of 5% is found", 1.05), ("identical trials differ", 1.0)):
        yield Row(name, turns.verdicts(ours, gain), turns.verdicts(theirs, gain), "")
    terms = list(zip((0.5, 0.5, -0.5, -0.5), samples, strict=True))
    ratio, (low, high) = rounds.contrast(terms).ratio()
    yield Row("a figure in turns ÷ without", "", "", f"{ratio:.3f} ({low:.3f}–{high:.3f})")
