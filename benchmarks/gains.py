"""What `tune` and `exec` gain by the real job's own clock, beside the winner's keys outside the
script, the usual checklist applied by hand, and PyTorch's launcher for CPUs."""

import contextlib
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.deciding import search
from benchmarks.harness import HERE, Row, expt, with_frameworks
from expt.store.folder import SweepStore

Edits = Mapping[str, str]
Command = tuple[str, ...]

_WORKERS = "num_workers=2, persistent_workers=True"
_CHANNELS_LAST = {"classifier()": "classifier().to(memory_format=torch.channels_last)"}
_FUSED = {"parameters())": "parameters(), fused=True)"}
_CHECKLISTS: dict[str, Edits] = {
    "keras_fit.py": {'crossentropy")': 'crossentropy", steps_per_execution=16)'},
    "with_trainer.py": {},  # its optimizer is fused already, and its data is in memory
    "with_lightning.py": {"48_000), 64": f"48_000), 64, {_WORKERS}"} | _CHANNELS_LAST | _FUSED,
    "with_accelerate.py": {"shuffle=True": f"shuffle=True, {_WORKERS}"} | _CHANNELS_LAST | _FUSED,
    "with_flax.py": {"jit\ndef update": "jit(donate_argnums=(0, 1))\ndef update"},
    "torch_epochs.py": {"num_workers=1": _WORKERS} | _CHANNELS_LAST | _FUSED,
    "torch_steps.py": _FUSED,
    "torch_gan.py": {"12_800), 64": f"12_800), 64, {_WORKERS}"} | _CHANNELS_LAST,
}
"""By job: the edits that the frameworks' guides to performance advise, where they apply. Compiling
is left out, as these jobs are too short to win its time back."""
_CHECKLIST_VARIABLES = ("LD_PRELOAD=libtcmalloc_minimal.so.4", "TF_ENABLE_ONEDNN_OPTS=1")
_ONE_LAUNCH = ("workload=script", "workload.whole_job=false", "measure.repeats=1")
_OWNER = "BENCHMARK_JOB"
_RIVALS = ("outside only", "checklist", "`run_cpu`")


def run(folder: Path) -> Iterator[Row]:
    gains = []
    with with_frameworks():
        for job, edits in _CHECKLISTS.items():
            if re.search(os.environ.get("JOBS", ""), job):
                shutil.copytree(HERE / "programs/jobs", folder / job)
                gains.append((yield from compare(folder / job, [job], edits)))
    ours, *others = map(geometric_mean, zip(*gains, strict=True))
    yield Row("the geometric mean", f"×{ours:.2f}", _beside_rivals(others), "")


def compare(folder: Path, words: Sequence[str], edits: Edits) -> Generator[Row, None, list[float]]:
    """Return the gains of `exec` and of its rivals, on the script and arguments in `words`."""
    typed, name = (sys.executable, *words), f"`{words[0]}`"
    by_hand = _edited(folder / words[0], edits)
    yield (found := search(folder, name, words))
    keys = [key for key in found.ours.strip("`").split() if "=" in key]
    outside = [key for key in keys if not key.startswith("script.")]
    tuned = alone = _under_exec(folder, typed)
    if outside and outside != keys:
        expt(folder, *_ONE_LAUNCH, *outside, "--", *typed)
        alone = _under_exec(folder, typed)
    checklist = ("env", *_CHECKLIST_VARIABLES, sys.executable, str(by_hand), *words[1:])
    run_cpu = (sys.executable, "-m", "torch.backends.xeon.run_cpu", *words)
    commands = [typed, tuned, alone if outside else typed, checklist, run_cpu]
    plain, *seconds = map(_seconds_in_turns(folder, commands).__getitem__, commands)
    ours, *others = gains = [plain / each for each in seconds]
    yield Row(f"`exec`: {name}", f"×{ours:.2f}", _beside_rivals(others), f"{plain:.0f} s as typed")
    return gains


def _under_exec(folder: Path, command: Command) -> Command:
    sweep = SweepStore.find(None, folder / "outputs").path
    return sys.executable, "-m", "expt", "exec", str(sweep), "--", *command


def _beside_rivals(gains: Sequence[float]) -> str:
    return ", ".join(f"{name} ×{gain:.2f}" for name, gain in zip(_RIVALS, gains, strict=True))


def _edited(script: Path, edits: Edits) -> Path:
    text, copy = script.read_text(), script.with_stem(f"{script.stem}_by_hand")
    for old, new in edits.items():
        if old not in text:
            raise ValueError(f"{script.name} has no {old!r} to edit")
        text = text.replace(old, new)
    copy.write_text(text)
    return copy


def _seconds_in_turns(folder: Path, commands: Sequence[Command]) -> dict[Command, float]:
    """Run jobs to their ends in turns of a second, so that all meet the machine's drift."""
    jobs = {x: _Job(folder / f"job{n}.log", x) for n, x in enumerate(commands)}
    while running := [job for job in jobs.values() if not job.has_ended]:
        for job in running:
            job.take_turn()
    return {command: job.seconds for command, job in jobs.items()}


class _Job:
    """Its processes are known by a variable, since `exec` detaches its watcher."""

    def __init__(self, log: Path, command: Sequence[str]) -> None:
        self._log, self._command = log, command
        self._process: subprocess.Popen[bytes] | None = None
        self.seconds, self.has_ended = 0.0, False

    def take_turn(self) -> None:
        self._signal(signal.SIGCONT)
        start = time.monotonic()
        if not self._process:
            with self._log.open("w") as log:
                place = {"cwd": self._log.parent, "env": os.environ | {_OWNER: str(self._log)}}
                self._process = subprocess.Popen(self._command, stdout=log, stderr=log, **place)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.seconds += time.monotonic() - start
        self.has_ended = self._process.returncode is not None
        if not self.has_ended:
            self._signal(signal.SIGSTOP)
        elif self._process.returncode or "Traceback" in self._log.read_text():
            self.seconds = math.nan  # `run_cpu` ends with 0 whatever became of its job
        while self.has_ended and self._signal(signal.SIGCONT):
            time.sleep(0.1)

    def _signal(self, number: int) -> int:
        """Return how many processes got it."""
        count, mark = 0, f"{_OWNER}={self._log}\0".encode()
        for file in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in file.read_bytes():
                    os.kill(int(file.parent.name), number)
                    count += 1
        return count
