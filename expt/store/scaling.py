"""What `expt scale` finds, and what it keeps beside its trials.

scaling/ID/             a sweep that profiles each size once
scaling/steps.json      where each size's steps went, by its trial's index
job.sbatch              the script for the recommended size
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from expt.store.files import write_atomically
from expt.store.records import Sweep

VERB, SCRIPT = "scale", "job.sbatch"

Interval = tuple[float, float]


@dataclass(frozen=True)
class Steps:
    """Where one size's steps went under the profiler."""

    shares: dict[str, float]
    """Of a step, by part: those of a profile, and `late rank`. They add up to 1."""
    late_rank: int | None = None
    collective_gb_per_s: float | None = None


@dataclass(frozen=True)
class Size:
    """The job at one size. docs/scale.md describes the fields, which are those of the JSON."""

    nodes: int
    ranks: int
    cpus_per_rank: int
    gpus: int
    units: int
    throughput: float
    speedup: float
    efficiency: float
    job_seconds: float | None
    node_hours: float | None
    measured: bool = True
    trial: str = ""
    samples_per_step: float | None = None
    intervals: dict[str, Interval | None] = field(default_factory=dict)
    causes: dict[str, float] = field(default_factory=dict)
    late_rank: int | None = None
    collective_gb_per_s: float | None = None


@dataclass(frozen=True)
class Model:
    """The time of a piece of work on n units: 1 / n + serial (1 - 1 / n) + growth (n - 1)."""

    serial: float
    growth: float
    error: float
    """Its error in the largest size's speed-up, when it was fitted to the others alone."""


@dataclass(frozen=True)
class Scaling:
    sizes: tuple[Size, ...]
    recommended: Size | None
    kind: Literal["strong", "weak", "mixed", "unknown"]
    counts: str
    """What `units` are: ranks, cores or GPUs."""
    unit: str
    model: Model | None = None
    sbatch: str | None = None


def is_of_sizes(sweep: Sweep) -> bool:
    return sweep.command[:1] == (VERB,)


def folder(sweep: Path) -> Path:
    return sweep / "scaling"


def write_steps(sweep: Path, steps: dict[int, Steps]) -> None:
    write_atomically(folder(sweep) / "steps.json", msgspec.json.encode(steps))


def read_steps(sweep: Path) -> dict[int, Steps]:
    """Return the profiles' outcome by trial, which is empty if they have not been taken."""
    try:
        stored = (folder(sweep) / "steps.json").read_bytes()
        return msgspec.json.decode(stored, type=dict[int, Steps])
    except (OSError, msgspec.MsgspecError):
        return {}
