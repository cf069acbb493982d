"""Whether each way of timing gives the pace that a program logs by its own clock.

The programs are the tests' own, whose steps sleep or spin for a known time.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from benchmarks.harness import HERE, Row, expt

_PROGRAMS = HERE.parent / "tests/programs"
_SCRIPTS = (
    *("fit_arrays", "fit_hydra", "fit_prefetch", "fit_cache", "fit_validation", "gan"),
    *("cut_short", "eager", "on_batch", "legacy_keras", "predict_only", "compiled"),
)
_JOBS = {"multi_worker": "tf_config", "mpi_allreduce": "mpi"}
_DELAYED = {"fit_slow_map": (), "late_rank": ("placement.ranks=2", "workload.rendezvous=mpi")}
_SHORTEST_WAIT_SECONDS = 0.04
"""A longer gap between two steps is another launch's turn."""
_ONCE = ("--json", "measure.repeats=1", "workload.writable=[.]")


def run(folder: Path) -> Iterator[Row]:
    for name in _SCRIPTS:
        yield _script(folder / name, name)
    for name, rendezvous in _JOBS.items():
        yield _script(folder / name, name, "placement.ranks=2", f"workload.rendezvous={rendezvous}")
    yield _keras_bar(folder / "bar")
    yield from _turns(folder)
    yield from causes(folder)


def _script(folder: Path, name: str, *keys: str) -> Row:
    folder.mkdir()
    command = (sys.executable, str(_PROGRAMS / f"scripts/{name}.py"))
    sweep = ("workload=script", "workload.whole_job=false", *_ONCE, *keys)
    (trial,) = expt(folder, *sweep, "--", *command).report["trials"]
    own = sum(
        _own_pace(folder / f"steps.log{rank['rank']}", rank["metrics"]["window_seconds"])
        for rank in trial["launches"][0]["ranks"]
    )
    return _row(f"`{name}.py`", trial["throughput"], own)


def _keras_bar(folder: Path) -> Row:
    folder.mkdir()
    keys = ("workload.metric=keras", "workload.stop_after=2", "workload.items_per_step=32")
    command = (sys.executable, str(_PROGRAMS / "scripts/fit_arrays.py"), "--rows", "3200000")
    (trial,) = expt(folder, *_ONCE, *keys, "--", *command).report["trials"]
    return _row("Keras's progress bar", trial["throughput"], _own_pace(folder / "steps.log0", 2))


def _turns(folder: Path) -> Iterator[Row]:
    keys = ("workload=python", f"workload.target={_PROGRAMS / 'turns.py'}:logged")
    sweep = ("placement.ranks=1,2", "measure.interleave=true")
    for trial in expt(folder, *keys, *_ONCE, *sweep).report["trials"]:
        own = 0.0
        for log in folder.glob(f"outputs/*/**/{trial['launches'][0]['id']}/rank*.log"):
            ends = [float(x.split()[2]) for x in log.read_text().splitlines() if x[:4] == "STEP"]
            gaps = [later - earlier for earlier, later in itertools.pairwise(ends)]
            own += 1 / fmean(gap for gap in gaps if gap < _SHORTEST_WAIT_SECONDS)
        yield _row(f"2 ms steps in turns, `{trial['name']}`", trial["throughput"], own)


def causes(folder: Path) -> Iterator[Row]:
    """The size that `explain` gives to 20 ms planted in one part of a step."""
    sweep = ("measure.repeats=1", "measure.seconds=0.6")
    target, key = f"workload.target={_PROGRAMS}/causes.py:build", "workload.args.cause"
    expt(
        folder, "workload=python", target, f"+{key}=none,loader,prefetched,operation,python", *sweep
    )
    for well, ill in ("prefetched", "loader"), ("none", "operation"), ("none", "python"):
        yield _explained(folder, ill, "--trial", f"{key}={well}", "--against", f"{key}={ill}")
    for name, keys in _DELAYED.items():
        command = ("--", sys.executable, str(_PROGRAMS / f"scripts/{name}.py"), "${vars.delay}")
        expt(folder, "workload=script", "+vars.delay=0,0.02", *sweep, *keys, *command)
        yield _explained(folder, name, "--against", "vars.delay=0.02")


def _explained(folder: Path, name: str, *pair: str) -> Row:
    found = expt(folder, "explain", "--json", *pair).report
    first, slower = found["differences"][0], found["trials"][1]
    profiled = f"profiled steps ×{slower['step_ms'] / slower['unprofiled_step_ms']:.2f}"
    return Row(f"`{name}`, as {first['name']}", f"{first['ms']:.1f} ms", "20 ms", profiled)


def _own_pace(log: Path, seconds: float) -> float:
    """Return the samples a second over the last `seconds` of logged steps, without the asides."""
    lines = [line.split() for line in reversed(log.read_text().splitlines())]
    samples, spent = 0, 0.0
    for (end, count), (start, _) in itertools.pairwise(lines):
        if count != "aside" and spent < seconds:
            samples, spent = samples + int(count), spent + float(end) - float(start)
    return samples / spent


def _row(measure: str, ours: float, own: float) -> Row:
    return Row(
        f"{measure} against its own log", f"{ours:,.0f}/s", f"{own:,.0f}/s", f"{ours / own:.3f}"
    )
