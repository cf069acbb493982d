"""Whether the slice that `workload=script` times has the speed of the script's own long run.

The two share a core. There TensorFlow idles for seconds at the start of some epochs, which would
leave the core to the other, so the epoch is made longer than the benchmark.
"""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import shared_core
from benchmarks.harness import HERE, Row, paired_row, timed

_ROUNDS_A_CORE = int(os.environ.get("ROUNDS", "10")) // 2
_HEAD_START_SECONDS = 30
_PROGRAMS = HERE / "programs"


def run(folder: Path) -> Iterator[Row]:
    mobilenet = str(_PROGRAMS / "mobilenet.py")
    timed(folder, sys.executable, mobilenet, "--data", "images", "--write-data")
    _lengthen_epoch(folder / "images", times=4 * _ROUNDS_A_CORE)
    long_run = [*_training("long"), "--epochs", "100000"]
    keys = ("workload=script", "measure.seconds=12", f"measure.repeats={_ROUNDS_A_CORE}")
    sweep = (*keys, "--", *_training("${launch.id}"))

    def on_core(core: int) -> list[tuple[float, float]]:
        own = folder / f"core{core}"
        return shared_core.throughputs(own, core, long_run, sweep, _HEAD_START_SECONDS)

    with ThreadPoolExecutor() as threads:
        each_core = threads.map(on_core, sorted(os.sched_getaffinity(0))[:2])
        sliced, own = zip(*(pair for pairs in each_core for pair in pairs), strict=True)
    yield paired_row("a slice of MobileNetV2's training, against its long run", [*sliced], [*own])


def _lengthen_epoch(images: Path, times: int) -> None:
    for image in list(images.glob("*/*.jpg")):
        for copy in range(1, times):
            image.with_stem(f"{image.stem}-{copy}").hardlink_to(image)


def _training(name: str) -> list[str]:
    clocked = [sys.executable, str(_PROGRAMS / "own_clock.py")]
    return [*clocked, "--data", "../images", "--checkpoint", f"{name}.weights.h5"]
