"""What watching adds to each step of a real job: in the job, and in the watcher beside it."""

import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from benchmarks.harness import HERE, Row, expt, with_frameworks

_ROUNDS = int(os.environ.get("ROUNDS", "5"))
_PROGRAM = (sys.executable, str(HERE / "programs/watched_steps.py"))
_SECONDS, _STEPS = 0.01, 1500


def run(folder: Path) -> Iterator[Row]:
    command = ("--", *_PROGRAM, str(_SECONDS), str(_STEPS))

    def microseconds(watch: str) -> list[float]:
        with mock.patch.dict(os.environ, EXPT_WATCH=watch):
            return list(map(float, expt(folder, "exec", *command).output.split()))

    with with_frameworks():
        expt(folder, "workload=script", "measure.repeats=1", *command)
        rounds = [(*microseconds("1"), microseconds("0")[0]) for _ in range(_ROUNDS)]
    watched, watcher, bare = map(statistics.median, zip(*rounds, strict=True))
    yield Row(
        "CPU time of a watched PyTorch step, and of its watcher",
        f"{watched:.0f} µs and {watcher:.0f} µs",
        f"{bare:.0f} µs",
        f"{(watched + watcher - bare) / _SECONDS / 1e6:.1%} of 10 ms, in {_ROUNDS} rounds",
    )
