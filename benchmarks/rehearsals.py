"""What discarding a launch's writes costs, beside launches that really write."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import HERE, Row, expt, paired_row, timed, with_frameworks

_ROUNDS = f"measure.repeats={os.environ.get('ROUNDS', '10')}"
_READER = (sys.executable, str(HERE / "programs/read_files.py"))
_READING = (r"workload.metric='rate: (\S+)'", "workload.skip=1", "workload.stop_after=0.5")


def run(folder: Path) -> Iterator[Row]:
    for kib in ("4", "110"):
        timed(folder, *_READER, f"real-{kib}", kib, "--once")
        yield _row(f"reading files of {kib} KiB", folder, _READING, *_READER, f"real-{kib}", kib)
    # Each trial has a folder of its own, or the rehearsal would find the other's real files.
    prepared = (*_READER, "made-${workload.writable}", "110")
    yield _row("the same, prepared by an earlier launch", folder, _READING, *prepared)
    training = ("workload=script", "measure.seconds=1.5")
    with with_frameworks():
        program = (sys.executable, str(HERE / "programs/torch_cnn.py"))
        yield _row("a PyTorch script's figure", folder, training, *program)


def _row(measure: str, folder: Path, keys: tuple[str, ...], *command: str) -> Row:
    sweep = (*keys, _ROUNDS, "workload.writable=[],[/]", "--json", "--", *command)
    trials = expt(folder, *sweep).report["trials"]
    trials.sort(key=lambda trial: trial["config"]["workload"]["writable"])
    return paired_row(measure, *([x["throughput"] for x in t["launches"]] for t in trials))
