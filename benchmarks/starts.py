"""A script's launch, warm against cold, and a sweep's fixed cost against the first release."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median

from benchmarks.harness import HERE, Row, expt, first_release, paired_row, timed

_ROUNDS = int(os.environ.get("ROUNDS", "30"))
_TWO_LAUNCHES = ("measure.repeats=2", "measure.seconds=0.1")


def run(folder: Path) -> Iterator[Row]:
    yield from script_rows(folder, _ROUNDS, str(HERE / "programs/convnet.py"))
    yield fixed_cost_row(folder, 3)


def script_rows(folder: Path, rounds: int, *script: str) -> Iterator[Row]:
    """Both starts are trials of one sweep. The first round, which pays for the import, is left out
    of the times."""
    settings = ("measure.start=warm,cold", f"measure.repeats={rounds}", "measure.seconds=1")
    command = ("--", sys.executable, *script)
    report = expt(folder, "workload=script", *settings, "--json", *command).report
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
    """A sweep of two launches, less twice the second, for this tree and the first release."""
    programs = {"now": (sys.executable, "-m", "expt"), "first": first_release(folder)}
    costs: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(1 + rounds):  # the first creates the database
        for name, program in programs.items():
            sweep = timed(folder, *program, *_TWO_LAUNCHES, f"outputs={name}", "--json")
            _, second = sweep.report["trials"][0]["launches"]
            costs[name].append(sweep.seconds - 2 * second["seconds"])
    ours, theirs = (median(seconds[1:]) for seconds in costs.values())
    return Row("a sweep's fixed cost", f"{ours:.1f} s", f"{theirs:.1f} s", f"× {ours / theirs:.2f}")
