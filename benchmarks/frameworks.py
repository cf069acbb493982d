"""What `tune` finds for PyTorch and JAX scripts. PARTS chooses among them."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import HERE, Row, expt, paired_row, timed, with_frameworks

_PARTS = os.environ.get("PARTS", "torch jax minilm").split()
_ROUNDS = int(os.environ.get("ROUNDS", "10"))
_BUDGET = f"tune.budget={os.environ.get('BUDGET', 'auto')}"
_SECONDS = 3


def run(folder: Path) -> Iterator[Row]:
    with with_frameworks():
        for framework in ("torch", "jax"):
            if framework in _PARTS:
                yield _tuned(folder, HERE / f"programs/{framework}_cnn.py")[0]
        if "minilm" in _PARTS:
            yield from _against_run_cpu(folder, HERE / "programs/minilm.py")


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
