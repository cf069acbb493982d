"""`tune`'s search against Optuna's TPE and chance, replayed on recorded grids. SEEDS is 200."""

import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

import threadpoolctl

from benchmarks import grids, replay
from benchmarks.harness import Row
from expt.config.schema import Trial

_SEEDS = int(os.environ.get("SEEDS", "200"))
_REPEATS, _TOLERANCE = 5, 0.03
_SCORINGS = {"fresh noise": replay.Resampled, "held-out launches": replay.HeldOut}


def run(folder: Path) -> Iterator[Row]:
    with ProcessPoolExecutor(initializer=threadpoolctl.threadpool_limits, initargs=(1,)) as pool:
        for name in grids.NAMES:
            settings = grids.load(name)
            trials, allowed = grids.trials(name, settings, folder), len(settings) * _REPEATS // 10
            for scoring in _SCORINGS:
                one_seed = partial(_shares, trials, settings, allowed, scoring)
                found = pool.map(one_seed, range(_SEEDS), chunksize=10)
                ours, tpe, chance, grid = map(_summary, zip(*found, strict=True))
                yield Row(
                    f"{name}, {allowed} launches among {len(settings)} settings, {scoring}",
                    *(ours, f"TPE {tpe}; random {chance}", f"the full grid: {grid}"),
                )


def _shares(
    trials: tuple[Trial, ...], settings: list[grids.Setting], allowed: int, scoring: str, seed: int
) -> list[float]:
    """Return the score of each method's choice, as a share of the best score."""
    source = _SCORINGS[scoring](settings, seed)
    choices = (
        replay.tune(trials, settings, source.launcher(), allowed, seed),
        replay.tpe(settings, source.launcher(), allowed, seed),
        replay.at_random(settings, source.launcher(), allowed, seed),
        replay.full_grid(settings, source.launcher(), source.most_launches),
    )
    return [source.scores[choice] / max(source.scores) for choice in choices]


def _summary(shares: tuple[float, ...]) -> str:
    """Return how often the choice was within 3% of the best, and its mean share of the best."""
    return f"{fmean(share >= 1 - _TOLERANCE for share in shares):.0%} ({fmean(shares):.3f})"
