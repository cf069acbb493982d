"""How soon `tune` confirms a gain in a script, idle and beside busy processes, and what the real
job then gains by its own clock."""

import contextlib
import math
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.forecasts import JOBS
from benchmarks.harness import HERE, Row, expt, with_frameworks
from expt.hardware import proc
from expt.store.folder import SweepStore

_SEARCHES = int(os.environ.get("ROUNDS", "10"))
_KERAS = f"{HERE / 'programs/keras_mlp.py'}"
_LEFT_OUT = ("keras_fit.py head", "tensorflow_loop.py", "torch_sorted.py", "torch_ppo.py")
_JOBS = {name: job for name, job in JOBS.items() if job not in _LEFT_OUT}


def run(folder: Path) -> Iterator[Row]:
    yield search(folder / "idle", "a Keras script", _KERAS)
    with busy_processes(2):
        for number in range(_SEARCHES):
            yield search(
                folder / f"busy{number}",
                "the same beside two busy processes",
                _KERAS,
                is_impatient=True,
            )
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


def search(folder: Path, name: str, program: str, *, is_impatient: bool = False) -> Row:
    """A gain counts as confirmed once `tune` prints that. An impatient user then presses Ctrl-C."""
    folder.mkdir(exist_ok=True)
    argv = [sys.executable, "-m", "expt", "tune", "workload=script", "--json", "--", sys.executable]
    start, confirmed = time.monotonic(), []
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*argv, *shlex.split(program)], cwd=folder, **pipes) as tuning:
        lines = (line for line in tuning.stderr if line.startswith("Confirmed so far"))
        for _ in lines:
            confirmed.append(time.monotonic() - start)
            if is_impatient:
                tuning.send_signal(signal.SIGINT)
    found = expt(folder, "report", "--json").report["conclusion"]
    sweep = SweepStore.find(None, folder / "outputs").sweep
    chosen = next(sweep.short_name(x.index) for x in sweep.trials if x.name == found["use"])
    first = f"first confirmed at {confirmed[0]:.0f} s, " if confirmed else ""
    low, high = found["interval"] or (0, 0)
    gain = f"{found['outcome']}, ×{found['gain']:.2f} ({low:.2f}–{high:.2f})"
    return Row(
        f"`tune`: {name}", f"`{chosen}`", gain, f"{first}over at {time.monotonic() - start:.0f} s"
    )


def real_gain(folder: Path, name: str, program: str) -> Row:
    """The whole job as typed, under `exec`, and under PyTorch's own launcher for CPUs."""
    words = shlex.split(program)
    commands = [
        (sys.executable, *words),
        (sys.executable, "-m", "expt", "exec", "--", sys.executable, *words),
        (sys.executable, "-m", "torch.backends.xeon.run_cpu", *words),
    ]
    plain, tuned, xeon = _seconds_in_turns(folder, commands)
    others = f"{plain:.0f} s as typed, {xeon:.0f} s under `run_cpu`"
    return Row(f"`exec`: {name}", f"{tuned:.0f} s", others, f"×{plain / tuned:.2f}")


def _seconds_in_turns(folder: Path, commands: Sequence[Sequence[str]]) -> list[float]:
    """Run jobs to their ends in turns of a second, so that all meet the machine's drift."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    jobs: dict[int, subprocess.Popen[bytes]] = {}
    seconds, running = [0.0] * len(commands), list(range(len(commands)))
    while running:
        for n in list(running):
            start = time.monotonic()
            if n not in jobs:
                jobs[n] = subprocess.Popen(commands[n], cwd=folder, **quiet)
            _signal_tree(jobs[n].pid, signal.SIGCONT)
            try:
                status = jobs[n].wait(1)
                running.remove(n)
                seconds[n] += math.nan if status else 0
            except subprocess.TimeoutExpired:
                _signal_tree(jobs[n].pid, signal.SIGSTOP)
            seconds[n] += time.monotonic() - start
    return seconds


def _signal_tree(root: int, number: int) -> None:
    """`run_cpu` starts its job in a session of its own."""
    for pid in (root, *proc.descendants(root)):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
