"""What a launch costs, against Hydra with the stock submitit launcher and MLflow."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from benchmarks.harness import HERE, Row, expt, timed

_ROUNDS = int(os.environ.get("ROUNDS", "2"))
_WINDOW = 2
_SWEEP = ("threading=omp1,omp2", "placement=shared,compact", f"measure.seconds={_WINDOW}")


def _stock_job(folder: Path, threads: int) -> float:
    """One job a command, as the launcher would otherwise start them all at once."""
    return timed(
        folder,
        *("env", f"PYTHONPATH={HERE}", "MLFLOW_DISABLE_TELEMETRY=true", sys.executable),
        *(str(HERE / "stock_stack.py"), "-m", "hydra/launcher=submitit_local"),
        *(f"+threads={threads}", f"+seconds={_WINDOW}", f"+store={folder}/stock.db"),
    ).seconds


def run(folder: Path, rounds: int = _ROUNDS) -> Iterator[Row]:
    # Neither side is timed while it creates its database.
    _stock_job(folder, 1)
    expt(folder, "measure.repeats=1", "measure.seconds=0.1")
    stock: list[float] = []
    whole: dict[str, list[float]] = {"false": [], "auto": []}
    short: dict[str, list[float]] = {"false": [], "auto": []}
    for _, way in itertools.product(range(rounds), whole):
        sweep = (*_SWEEP, f"measure.interleave={way}")
        stock += [_stock_job(folder, 1 + n) for n in range(2)]
        whole[way].append(expt(folder, *sweep, "measure.repeats=5").seconds)
        short[way].append(expt(folder, *sweep, "measure.repeats=1").seconds)
    theirs = fmean(stock) - _WINDOW
    for way, name in (("false", "time lost per extra warm launch"), ("auto", "the same, in turns")):
        ours = (fmean(whole[way]) - fmean(short[way])) / 16 - _WINDOW
        yield Row(name, f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f} × less")
    twenty, ours = 20 * fmean(stock), fmean(whole["auto"])
    yield Row(
        "4 trials × 5 launches × 2 s",
        *(f"{ours:.0f} s", f"{twenty:.0f} s", f"{twenty / ours:.1f} × less"),
    )
