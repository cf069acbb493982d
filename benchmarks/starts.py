"""A script's launch, warm against cold, and a sweep's fixed cost."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median

from benchmarks.harness import HERE, Row, expt, paired_row, timed

_ROUNDS = int(os.environ.get("ROUNDS", "30"))
_IMPORTS = "import tensorflow, matplotlib.figure, mlflow"
_TWO_LAUNCHES = ("measure.repeats=2", "measure.seconds=0.1")


def run(folder: Path) -> Iterator[Row]:
    yield from script_rows(folder, _ROUNDS, str(HERE / "programs/convnet.py"))
    yield fixed_cost_row(folder, 3)


def script_rows(folder: Path, rounds: int, *script: str) -> Iterator[Row]:
    """Both starts are trials of one sweep. The first round, which pays for the import, is left out
    of the times."""
    settings = ("measure.start=warm,cold", f"measure.repeats={rounds}", "measure.seconds=1")
    command = ("--", sys.executable, *script)
    report = expt(
        folder, "workload=script", "workload.whole_job=false", *settings, "--json", *command
    ).report
    warm, cold = (trial["launches"] for trial in report["trials"])
    if any(launch["start"] != "warm" for launch in warm):
        raise RuntimeError("the script did not start warm")
    ours, theirs = (
        fmean(x["seconds"] - x["metrics"]["window_seconds"] for x in launches[1:])
        for launches in (warm, cold)
    )
    yield Row(
        "time lost per extra launch of a Keras script",
        *(f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f} × less"),
    )
    rates = ([launch["throughput"] for launch in launches] for launches in (warm, cold))
    yield paired_row("a script's throughput, warm against cold", *rates)


def fixed_cost_row(folder: Path, rounds: int) -> Row:
    """Time a sweep of two launches, less twice the second, and the imports that it needs."""
    costs, imports = [], []
    for _ in range(1 + rounds):  # the first creates the database
        sweep = expt(folder, *_TWO_LAUNCHES, "--json")
        _, second = sweep.report["trials"][0]["launches"]
        costs.append(sweep.seconds - 2 * second["seconds"])
        imports.append(timed(folder, sys.executable, "-c", _IMPORTS).seconds)
    ours, theirs = median(costs[1:]), median(imports[1:])
    return Row("a sweep's fixed cost", f"{ours:.1f} s", f"{theirs:.1f} s", f"× {ours / theirs:.2f}")
