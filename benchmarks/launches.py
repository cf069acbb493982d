"""What a launch costs, against Hydra with the stock submitit launcher and MLflow."""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from benchmarks.harness import HERE, Row, expt, timed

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


def run(folder: Path, rounds: int = 2) -> Iterator[Row]:
    # Neither side is timed while it creates its database.
    _stock_job(folder, 1)
    expt(folder, "measure.repeats=1", "measure.seconds=0.1")
    stock, whole, short = [], [], []
    for _ in range(rounds):
        stock += [_stock_job(folder, 1 + n % 2) for n in range(5)]
        whole.append(expt(folder, *_SWEEP, "measure.repeats=5").seconds)
        stock += [_stock_job(folder, 1 + n % 2) for n in range(5)]
        short.append(expt(folder, *_SWEEP, "measure.repeats=1").seconds)
    ours, theirs = (fmean(whole) - fmean(short)) / 16 - _WINDOW, fmean(stock) - _WINDOW
    yield Row(
        "time lost per extra warm launch",
        *(f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f} × less"),
    )
    twenty = 20 * fmean(stock)
    yield Row(
        "4 trials × 5 launches × 2 s",
        *(f"{fmean(whole):.0f} s", f"{twenty:.0f} s", f"{twenty / fmean(whole):.1f} × less"),
    )
