"""What taking turns buys: the time until a ratio is known, and how often a small gain is found."""

import itertools
import json
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

from scipy import stats

from benchmarks.harness import HERE, Row, expt, timed
from expt.analysis.inference import rounds
from expt.store.folder import SweepStore
from expt.store.records import LaunchRecord

_ROUNDS = int(os.environ.get("ROUNDS", "100"))
_PARTS = 4
"""The three methods alternate this often, as the machine's noise changes by the minute."""
_STEPS = HERE / "programs/turn_steps.py"
_GAIN, _TOLERANCE, _REPEATS = 1.05, 0.03, 5

Pair = tuple[LaunchRecord, LaunchRecord]


def run(folder: Path) -> Iterator[Row]:
    in_turns: list[Pair] = []
    apart: list[Pair] = []
    pyperf_logs, pyperf_seconds = [], 0.0
    for part in range(_PARTS):
        in_turns += _sweep(folder, "auto", _ROUNDS // _PARTS, part)
        apart += _sweep(folder, "false", _ROUNDS // _PARTS * 2 // 5, part)
        logs, seconds = _pyperf(folder, max(_ROUNDS // _PARTS // 5, 2), part)
        pyperf_logs += logs
        pyperf_seconds += seconds
    ours = time_to_tolerance(*scatter_and_cost(in_turns))
    for name, theirs in (
        ("`measure.interleave=false`", time_to_tolerance(*scatter_and_cost(apart))),
        ("pyperf", time_to_tolerance(stdev(pyperf_logs), pyperf_seconds / len(pyperf_logs))),
    ):
        result = f"{theirs[0] / ours[0]:.1f} × less"
        yield Row(f"time to a ratio within ±3%, against {name}", ours[1], theirs[1], result)
    for name, gain in (("a planted gain of 5% is found", _GAIN), ("identical trials differ", 1.0)):
        yield Row(name, verdicts(in_turns, gain), verdicts(apart, gain), "")


def _sweep(folder: Path, interleave: str, repeats: int, seed: int) -> list[Pair]:
    """Return each round's launches: the plain one, and the one with the planted gain."""
    expt(
        folder,
        *("workload=python", f"workload.target={_STEPS}:product", "threading=omp2"),
        *(f"+workload.args.gain=1,{_GAIN}", f"measure.interleave={interleave}"),
        *(f"measure.repeats={repeats}", f"measure.seed={seed}"),
    )
    records = SweepStore.find(None, folder / "outputs").launches()
    ordered = sorted(records, key=lambda record: (record.key.repeat, record.key.trial))
    return list(zip(ordered[::2], ordered[1::2], strict=True))


def _pyperf(folder: Path, processes: int, part: int) -> tuple[list[float], float]:
    """Run the benchmark twice, as to compare two settings. Return the log ratios of the two runs'
    processes, and the seconds taken. The loop count is given, so no process only calibrates."""
    means, seconds = [], 0.0
    for side in "ab":
        file = folder / f"{part}{side}.json"
        options = (f"--processes={processes}", "--loops=8", f"--output={file}")
        seconds += timed(folder, sys.executable, str(_STEPS), *options).seconds
        runs = json.loads(file.read_text())["benchmarks"][0]["runs"]
        means.append([fmean(one["values"]) for one in runs])
    return [math.log(a / b) for a, b in zip(*means, strict=True)], seconds


def scatter_and_cost(pairs: list[Pair]) -> tuple[float, float]:
    logs = [math.log((b.throughput or 0) / (a.throughput or 0)) for a, b in pairs]
    return stdev(logs), fmean(sum(x.seconds - x.import_seconds for x in pair) for pair in pairs)


def time_to_tolerance(scatter: float, seconds_a_round: float) -> tuple[float, str]:
    """Return the seconds until Student's interval is that narrow, as a number and in words."""
    count = next(
        n
        for n in itertools.count(3)
        if stats.t.ppf(0.975, n - 1) * scatter / math.sqrt(n) <= math.log1p(_TOLERANCE)
    )
    seconds = count * seconds_a_round
    return seconds, f"{seconds:.0f} s: {count} rounds, scatter {scatter:.1%}"


def verdicts(pairs: list[Pair], gain: float) -> str:
    """Cut the rounds into sweeps of the default length, and count those that find a difference.

    `gain` replaces the planted one. If it is a gain, the difference must have its sign.
    """
    found = []
    for start in range(0, len(pairs) - _REPEATS + 1, _REPEATS):
        plain, planted = zip(*pairs[start : start + _REPEATS], strict=True)
        scaled = [replace(x, throughput=(x.throughput or 0) * gain / _GAIN) for x in planted]
        samples = [rounds.Sample(dict(enumerate(side))) for side in (plain, scaled)]
        best = int(samples[1].mean > samples[0].mean)
        found.append(rounds.standings(samples, best)[1 - best].is_slower and (best or gain == 1))
    return f"{sum(map(bool, found))} of {len(found)} sweeps"
