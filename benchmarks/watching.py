"""What watching adds to each step of a real job: in the job, and in the watcher beside it.

A watched and a bare copy share one core over the same seconds, so the machine's drift cancels.
"""

import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.harness import HERE, Row, expt, timed, with_frameworks

_ROUNDS = int(os.environ.get("ROUNDS", "5"))
_PROGRAM = (sys.executable, str(HERE / "programs/watched_steps.py"))
_SLEEPS = ("0.0015", "0.03")
"""The shortest steps that are counted, and the shortest that are timed."""
_START_UP_SECONDS = {"torch": 10, "keras": 18, "jax": 7}


def run(folder: Path) -> Iterator[Row]:
    with with_frameworks():
        for kind in _START_UP_SECONDS:
            for sleep in _SLEEPS:
                yield _cost(folder / f"{kind}-{sleep}", kind, sleep)


def _cost(folder: Path, kind: str, sleep: str) -> Row:
    (elsewhere := folder / "bare").mkdir(parents=True)
    command = (*_PROGRAM, kind, sleep)
    brief = ("measure.repeats=1", "measure.seconds=0.5", "workload.whole_job=false")
    expt(folder, "workload=script", *brief, "--", *command)
    watched = (sys.executable, "-m", "expt", "exec", "--", *command)
    rounds = []
    for _ in range(_ROUNDS):
        start = f"START={time.time() + _START_UP_SECONDS[kind]}"
        pinned = ("env", start, "taskset", "-c", str(min(os.sched_getaffinity(0))))
        with ThreadPoolExecutor() as pool:
            both = [
                pool.submit(timed, where, *pinned, *argv)
                for where, argv in ((folder, watched), (elsewhere, command))
            ]
        (own, watcher), (bare, _) = (map(float, x.result().output.split()) for x in both)
        rounds.append((own - bare, watcher, bare))
    more, watcher, bare = map(median, zip(*rounds, strict=True))
    step = 1e6 * float(sleep) + bare
    return Row(
        f"a watched step of {step / 1e3:.2g} ms in {kind}",
        f"{more:+.0f} µs, and {watcher:.0f} µs in its watcher",
        f"{bare:.0f} µs of CPU",
        f"{more / step:+.1%}",
    )
