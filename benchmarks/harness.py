"""Timing whole programs, and the rows that report on them."""

import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from unittest import mock

from expt.analysis.inference.statistics import Estimate

HERE = Path(__file__).parent
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}
"""Without these, how often glibc hands memory back differs between two runs of one program."""


class Row(NamedTuple):
    measure: str
    ours: str
    baseline: str
    result: str


class Timed(NamedTuple):
    seconds: float
    peak_megabytes: float
    """Of the largest process."""
    output: str

    @property
    def report(self) -> Any:
        return json.loads(self.output)


def timed(folder: Path, *argv: str) -> Timed:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(argv, cwd=folder, stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        out.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{argv} failed:\n{errors.read()[-2000:]}")
        return Timed(seconds, usage.ru_maxrss / 1024, out.read())


def expt(folder: Path, *arguments: str) -> Timed:
    return timed(folder, sys.executable, "-m", "expt", *arguments)


def paired_row(measure: str, ours: list[float], theirs: list[float]) -> Row:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    spread = Estimate.from_launches(ratios)
    paired = replace(spread, value=fmean(map(math.log, ratios)))
    ratio, (low, high) = paired.ratio()
    return Row(
        measure,
        *(f"{fmean(ours):,.0f}/s", f"{fmean(theirs):,.0f}/s"),
        f"{ratio:.3f} ({low:.3f}–{high:.3f}), {len(ratios)} rounds",
    )


def with_frameworks() -> contextlib.AbstractContextManager[object]:
    """Let programs import the PyTorch and JAX that `make bench` installs."""
    paths = (str(HERE.parent / ".venv/frameworks/site-packages"), os.environ.get("PYTHONPATH"))
    return mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(filter(None, paths)))
