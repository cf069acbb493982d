"""Timing whole programs."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
_FIRST_RELEASE = "aef6e3b"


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


def first_release(folder: Path) -> tuple[str, ...]:
    """Unpack the first release from git's history, and return the command that runs it."""
    tree = folder / "release"
    tree.mkdir()
    export = ["git", "archive", _FIRST_RELEASE, "expt", "conf"]
    archive = subprocess.check_output(export, cwd=HERE.parent)
    subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
    (tree / "conf").rename(tree / "expt/conf")
    compileall.compile_dir(tree / "expt", quiet=1)  # as pip does
    return "env", f"PYTHONPATH={tree}", sys.executable, "-m", "expt"
