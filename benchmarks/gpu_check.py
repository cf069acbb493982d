"""`make gpu-check`: does expt work on this machine's GPU? It needs PyTorch and JAX, and no network.

Each row ends in `ok` or `FAILED`, and so does the exit status.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import HERE, Row, expt, timed

_TORCH, _JAX = (str(HERE / "programs" / name) for name in ("gpu_torch.py", "gpu_jax.py"))
_ONCE = ("workload=script", "measure.repeats=1", "--json")
_TOLERANCE = 0.1


def _row(measure: str, ours: object, baseline: object, is_right: object) -> Row:
    return Row(measure, str(ours), str(baseline), "ok" if is_right else "FAILED")


def _trial(folder: Path, *arguments: str) -> Any:
    return expt(folder, *_ONCE, *arguments).report["trials"][0]


def detection(folder: Path) -> Iterator[Row]:
    ask = ("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
    names = subprocess.run(ask, capture_output=True, text=True, check=True).stdout.splitlines()
    shown = expt(folder, "topology", "--json").output
    yield _row("GPUs found", shown.count(names[0]), len(names), all(x in shown for x in names))


def binding(folder: Path) -> Iterator[Row]:
    keys = ("placement=gpu", "placement.gpus_per_rank=1", "placement.cpus_per_rank=2")
    trial = _trial(folder, *keys, "--", sys.executable, _TORCH, "convolutions")
    (rank,), metrics = trial["launches"][0]["ranks"], trial["metrics"]
    is_bound = rank["verdict"] == "match" and len(rank["gpus"]) == 1
    yield _row("a bound rank's CPUs", rank["observed_cpus"], rank["cpus"], is_bound)
    for name, least in (("gpu_utilization", 80), ("gpu_memory_mb", 500), ("gpu_watts", 30)):
        found = metrics.get(name) or 0
        yield _row(f"NVML's `{name}`", f"{found:,.0f}", f"at least {least}", found >= least)


def figures(folder: Path) -> Iterator[Row]:
    programs = {f"PyTorch, {x}": (_TORCH, x) for x in ("convolutions", "small", "graph")}
    for name, program in (programs | {"JAX": (_JAX,)}).items():
        yield from _rows_of(name, _figure(folder, name, program))


def _figure(folder: Path, name: str, program: tuple[str, ...]) -> Iterator[Row]:
    truth = float(timed(folder, sys.executable, *program, "clock").output)
    trial = _trial(folder, "workload.samples_per_step=1", "--", sys.executable, *program)
    ours = trial["metrics"]["step_throughput"]
    ratio = f"{ours:,.1f} (×{ours / truth:.3f})"
    yield _row(f"steps/s: {name}", ratio, f"{truth:,.1f}", abs(ours / truth - 1) < _TOLERANCE)
    if name in ("PyTorch, convolutions", "JAX"):
        parts = expt(folder, "explain", "--json").report["trials"][0]["parts"]
        share = parts["compute"] / sum(parts.values())
        yield _row(f"`explain`'s compute: {name}", f"{share:.0%}", "at least 80%", share >= 0.8)


def tuning(folder: Path) -> Iterator[Row]:
    command = ("--", sys.executable, _TORCH, "convolutions")
    report = expt(folder, "tune", "workload=script", "tune.budget=120", "--json", *command).report
    found = report["conclusion"]
    yield _row("a short `tune`", f"×{found['gain']:.2f}", "a gain", found["outcome"] == "gain")
    plain = float(timed(folder, sys.executable, _TORCH, "convolutions", "clock").output)
    tuned = float(expt(folder, "exec", *command, "clock").output)
    yield _row("its winner under `exec`", f"×{tuned / plain:.2f}", "above 1", tuned > plain)


def _rows_of(name: str, rows: Iterator[Row]) -> Iterator[Row]:
    try:
        yield from rows
    except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
        print(error, file=sys.stderr)
        yield _row(name, "an error", "", False)


def main() -> int:
    start, has_failed = time.monotonic(), False
    print("| Check | expt | Expected | Result |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(os.environ.get("KEEP") or temporary)
        for check in (detection, binding, figures, tuning):
            for row in _rows_of(check.__name__, check(folder)):
                has_failed |= row.result != "ok"
                print(f"| {' | '.join(row)} |", flush=True)
    print(f"\n{'FAILED' if has_failed else 'ok'}, in {time.monotonic() - start:.0f} s")
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
