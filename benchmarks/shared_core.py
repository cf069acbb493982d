"""Comparing expt's figure with the pace of a run that it does not observe, free of drift.

The machine's speed drifts by more than the difference in question. So the unobserved run shares one
core with each launch, which gives them equal time, and the two are compared over the same seconds.
That holds only while both compute. Both log their steps to the file that STEP_LOG names.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import timed


class Step(NamedTuple):
    start: float
    end: float
    samples: float


def throughputs(
    folder: Path, core: int, program: Sequence[str], sweep: Sequence[str], head_start: float
) -> list[tuple[float, float]]:
    """Return each launch's throughput in the `sweep`, with that of `program` during its window."""
    pinned = ("taskset", "-c", str(core))
    folder.mkdir()
    with subprocess.Popen(
        [*pinned, *program],
        cwd=folder,
        env=os.environ | {"STEP_LOG": "long.log"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # as a rank has, so that the kernel gives each the same share
    ) as long_run:
        try:
            while not _count_stepping(folder, "long.log") and long_run.poll() is None:
                time.sleep(0.2)
            time.sleep(head_start)
            expt = (
                *pinned,
                sys.executable,
                "-m",
                "expt",
                "+env.STEP_LOG=${launch.id}.log",
                "workload.writable=[.]",
            )
            alone = ["workload.whole_job=false"] * ("workload=script" in sweep)
            launches = _sweep_beside(long_run, folder, (*expt, "--json", *alone, *sweep))
        finally:
            os.killpg(long_run.pid, signal.SIGKILL)
    long_steps, pairs = _steps(folder / "long.log"), []
    for launch in launches:
        window = _steps(folder / f"{launch['id']}.log")[-launch["ranks"][0]["steps"] :]
        pairs.append((launch["throughput"], _pace(long_steps, window[0].start, window[-1].end)))
    return pairs


def _sweep_beside(long_run: subprocess.Popen[bytes], folder: Path, argv: Sequence[str]) -> Any:
    """The sweep's launches. To save time, the long run is paused while one of them starts up."""
    with ThreadPoolExecutor() as threads:
        sweep = threads.submit(timed, folder, *argv)
        while not sweep.done():
            ended = len(list(folder.glob("outputs/*/launches/t*.json")))
            is_stepping = _count_stepping(folder, "t*.log") > ended
            os.killpg(long_run.pid, signal.SIGCONT if is_stepping else signal.SIGSTOP)
            time.sleep(0.2)
    return sweep.result().report["trials"][0]["launches"]


def _count_stepping(folder: Path, logs: str) -> int:
    return sum(log.stat().st_size > 0 for log in folder.glob(logs))


def _steps(log: Path) -> list[Step]:
    return [Step(*map(float, line.split())) for line in log.read_text().splitlines()]


def _pace(steps: list[Step], start: float, end: float) -> float:
    """Samples a second, over the steps that lie wholly between two moments."""
    inside = [step for step in steps if start <= step.start and step.end <= end]
    return sum(step.samples for step in inside) / sum(step.end - step.start for step in inside)
