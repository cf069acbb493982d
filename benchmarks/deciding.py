"""How soon `tune` confirms a gain in a script, idle and beside busy processes, and what the real
job then gains by its own clock."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import HERE, Row, expt, timed, with_frameworks
from expt.store.folder import SweepStore

_SEARCHES = int(os.environ.get("ROUNDS", "10"))
_KERAS = f"{HERE / 'programs/keras_mlp.py'}"
_JOBS = {
    "Keras's `fit`": "keras_fit.py",
    "Trainer": "with_trainer.py",
    "Lightning": "with_lightning.py",
    "Accelerate": "with_accelerate.py",
    "Flax": "with_flax.py",
    "PyTorch, by epochs": "torch_epochs.py",
    "PyTorch, by steps": "torch_steps.py",
    "a GAN": "torch_gan.py",
}


def run(folder: Path) -> Iterator[Row]:
    yield search(folder / "idle", "a Keras script", _KERAS)
    with busy_processes(2):
        for number in range(_SEARCHES):
            yield search(folder / f"busy{number}", "the same beside two busy processes", _KERAS)
    with with_frameworks():
        for name, job in _JOBS.items():
            yield search(folder / job, name, str(HERE / "programs/jobs" / job))
            yield real_gain(folder / job, name, str(HERE / "programs/jobs" / job))


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    spinning = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in spinning:
            process.kill()
            process.wait()


def search(folder: Path, name: str, program: str) -> Row:
    """A gain counts as confirmed from the moment at which `tune` prints that it is."""
    folder.mkdir(exist_ok=True)
    argv = [sys.executable, "-m", "expt", "tune", "workload=script", "--json", "--", sys.executable]
    start, confirmed = time.monotonic(), []
    with (folder / "report.json").open("w+") as report:
        pipes = {"stdout": report, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*argv, *shlex.split(program)], cwd=folder, **pipes) as tuning:
            lines = (line for line in tuning.stderr if line.startswith("Confirmed so far"))
            confirmed = [time.monotonic() - start for _ in lines]
        found = json.loads((folder / "report.json").read_text())["conclusion"]
    sweep = SweepStore.find(None, folder / "outputs").sweep
    chosen = next(sweep.short_name(x.index) for x in sweep.trials if x.name == found["use"])
    first = f"first confirmed at {confirmed[0]:.0f} s, " if confirmed else ""
    low, high = found["interval"] or (0, 0)
    gain = f"{found['outcome']}, ×{found['gain']:.2f} ({low:.2f}–{high:.2f})"
    return Row(
        f"`tune`: {name}", f"`{chosen}`", gain, f"{first}over at {time.monotonic() - start:.0f} s"
    )


def real_gain(folder: Path, name: str, program: str) -> Row:
    """The order is as typed, tuned, tuned, as typed, which cancels a steady drift."""
    command = (sys.executable, *shlex.split(program))
    plain = timed(folder, *command).seconds
    tuned = sum(expt(folder, "exec", "--", *command).seconds for _ in range(2))
    plain += timed(folder, *command).seconds
    return Row(
        f"`exec`: {name}", f"{tuned / 2:.0f} s", f"{plain / 2:.0f} s", f"×{plain / tuned:.2f}"
    )
