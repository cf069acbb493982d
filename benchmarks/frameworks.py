"""PyTorch and JAX: whether expt's numbers are a bare loop's, and what `tune` finds.

PARTS chooses among `torch`, `jax`, `tune-torch`, `tune-jax` and `minilm`.
"""

import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import yaml

from benchmarks import shared_core
from benchmarks.fidelity import paired_row
from benchmarks.harness import HERE, Row, expt, timed

_PARTS = os.environ.get("PARTS", "torch jax tune-torch tune-jax minilm").split()
_ROUNDS = int(os.environ.get("ROUNDS", "10"))
_BUDGET = f"tune.budget={os.environ.get('BUDGET', 'auto')}"
_SECONDS = 3
_KEEP_MEMORY = ("MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={2**32}")
_PACKAGES = HERE.parent / ".venv/frameworks/site-packages"
_PROGRAMS = {"torch": HERE / "programs/torch_cnn.py", "jax": HERE / "programs/jax_mlp.py"}


def run(folder: Path) -> Iterator[Row]:
    path = os.pathsep.join(filter(None, [str(_PACKAGES), os.environ.get("PYTHONPATH")]))
    with mock.patch.dict(os.environ, PYTHONPATH=path):
        for framework, program in _PROGRAMS.items():
            if framework in _PARTS:
                yield from _against_bare_loop(folder, framework, str(program))
            if f"tune-{framework}" in _PARTS:
                yield _tuned(folder, HERE / f"programs/{framework}_cnn.py")[0]
        if "minilm" in _PARTS:
            yield from _against_run_cpu(folder, HERE / "programs/minilm.py")


def _against_bare_loop(folder: Path, framework: str, program: str) -> Iterator[Row]:
    """The script and the function each have a core, which they share with a bare loop.

    Each round has a new bare loop, since one process may be some percent slower than the next.
    Most of that is how often glibc returns memory to the kernel, so on both sides it never does.
    """
    script = (sys.executable, program)
    bare = ("env", *_KEEP_MEMORY, *script)
    keys = ("measure.seconds=4", "measure.repeats=1", *(f"+env.{x}" for x in _KEEP_MEMORY))
    function = (f"workload.target={program}:build", f"workload.framework={framework}")
    sweeps = {
        "workload=script": (*keys, "--", *script),
        "workload=python": (*keys, *function, "measure.warmup=2"),
    }

    def compare(workload: str, core: int) -> Row:
        sweep, pairs = (workload, *sweeps[workload]), []
        for number in range(_ROUNDS):
            own = folder / f"{framework}{core}-{number}"
            pairs += shared_core.throughputs(own, core, bare, sweep, head_start=1)
        ours, theirs = map(list, zip(*pairs, strict=True))
        return paired_row(f"{framework}, `{workload}` against a bare loop", ours, theirs)

    with ThreadPoolExecutor() as threads:
        yield from threads.map(compare, sweeps, sorted(os.sched_getaffinity(0)))


def _tuned(folder: Path, program: Path, *keys: str) -> tuple[Row, dict[str, str]]:
    """A row on the search, and the settings that it chose."""
    command = ("--json", "--", sys.executable, str(program))
    tuned = expt(folder, "tune", "workload=script", _BUDGET, *keys, *command)
    tuning, trials = tuned.report["tuning"], {x["name"]: x for x in tuned.report["trials"]}
    winner, stock = trials[tuning["winner"]], trials["stock"]
    verdict = "the defaults were best" if winner is stock else "not confirmed"
    if tuning["interval"]:
        low, high = tuning["interval"]
        verdict = f"×{tuning['gain']:.2f} ({low:.2f}–{high:.2f})"
    row = Row(
        f"`tune` on {program.name}: `{winner['name']}`",
        *(f"{winner['throughput']:,.0f}/s", f"{stock['throughput']:,.0f}/s stock"),
        f"{verdict}, found in {tuned.seconds:.0f} s",
    )
    return row, {} if winner is stock else winner["varied"]


def _against_run_cpu(folder: Path, program: Path) -> Iterator[Row]:
    """The sentences are independent, so `tune` may also run a copy on each core."""
    timed(folder, sys.executable, str(program), "--download")
    offline = {"env": {"HF_HUB_OFFLINE": "1"}}
    ranks = f"placement.ranks=1,{len(os.sched_getaffinity(0))}"
    row, settings = _tuned(folder, program, ranks, "+env.HF_HUB_OFFLINE=1")
    yield row
    script = {"workload": "script", "workload.argv": [sys.executable, str(program)]} | offline
    launcher = [sys.executable, "-m", "torch.backends.xeon.run_cpu", str(program)]
    tuned, defaults, heuristics = _in_rounds(
        folder,
        script | {"placement": "compact"} | {key: yaml.safe_load(x) for key, x in settings.items()},
        script | {"placement": "inherit"},
        script | {"placement": "inherit", "workload.argv": launcher},
    )
    yield paired_row("MiniLM, tuned against PyTorch's defaults", tuned, defaults)
    yield paired_row("MiniLM, tuned against `torch.backends.xeon.run_cpu`", tuned, heuristics)


def _in_rounds(folder: Path, *cases: dict[str, Any]) -> list[list[float]]:
    """Each case's throughput in every round of one sweep."""
    (folder / "cases.yaml").write_text(json.dumps({"cases": cases}))
    keys = ("study=cases.yaml", f"measure.repeats={_ROUNDS}", f"measure.seconds={_SECONDS}")
    trials = expt(folder, *keys, "--json").report["trials"]
    return [[launch["throughput"] for launch in trial["launches"]] for trial in trials]
