"""What `expt explain` keeps in a sweep's folder. The records' fields are also its JSON.

explanations/ID/                    a sweep of its own, which holds the launches and the traces
explanations/ID/explanation.json    the result, once those are complete
"""

import contextlib
from pathlib import Path

import msgspec

from expt.notes import Note
from expt.store import migrations
from expt.store.files import write_atomically
from expt.store.folder import SweepStore
from expt.store.profiles import Operation

_NAME = "explanation.json"


class Cost(msgspec.Struct, frozen=True):
    """A stage of the input pipeline, a line of Python or a rank, with its milliseconds a step."""

    name: str
    ms: float


class LateRank(msgspec.Struct, frozen=True):
    rank: int
    host: str
    ms: float
    """How much longer its own work takes in a step than the median of the other ranks'."""
    where: str
    """The part or operation that most of this is in."""


class Reach(msgspec.Struct, frozen=True):
    """How near a trial is to what `matmul` and `stream` reach with its placement."""

    limit: str
    """`compute` or `memory`: the ceiling that it would meet first."""
    headroom: float
    """The factor by which it would be faster at that ceiling."""
    gflops: float | None
    matmul_gflops: float | None
    gb_per_s: float | None
    stream_gb_per_s: float | None


class ExplainedFinding(msgspec.Struct, frozen=True):
    code: str
    message: str
    advice: str = msgspec.field(name="try")
    evidence: dict[str, float] = {}


class ExplainedTrial(msgspec.Struct, frozen=True):
    """Where one trial's step goes. Times are milliseconds a step; None was not measured."""

    name: str
    index: int
    """Its position among the sweep's trials."""
    step_ms: float
    """Under the profiler, if there are `parts`."""
    work: float
    """What all its ranks do in one step, counted in `unit` without its `/s`."""
    unit: str
    parts: dict[str, float] | None = None
    """None where the program could only be seen from `outside`."""
    operations: tuple[Operation, ...] = ()
    outside: dict[str, float] | None = None
    """In place of `parts`: the step as the kernel's accounts split it."""
    page_faults_ms: float = 0.0
    """How much of `compute` and `other` went to the kernel's page faults, as an estimate."""
    cores_used: float | None = None
    unprofiled_step_ms: float | None = None
    profiler_ms: float | None = None
    """What the profiler cost: `step_ms` and `left_out_ms`, less `unprofiled_step_ms`."""
    left_out_ms: float = 0.0
    """How much of that has been taken out of the parts, and is not in `step_ms`."""
    slowest_stage: Cost | None = None
    slowest_line: Cost | None = None
    late_rank: LateRank | None = None
    reach: Reach | None = None
    findings: tuple[ExplainedFinding, ...] = ()
    traces: tuple[str, ...] = ()
    """Folders that XProf opens, relative to the sweep's folder."""
    kernels: dict[str, float] = {}
    """The GPU's share of `compute`, by kernel."""
    phases: dict[str, float] = {}
    """Its operations by `forward`, `backward` and `update`. Empty if it does not train."""
    layers: dict[str, float] = {}
    """Its costliest layers, forward and backward, each without the layers inside it."""
    lines: dict[str, float] = {}
    """Its costliest FILE:LINEs, with their operations, gradients and Python."""
    job: dict[str, float] = {}
    """The seconds of a script's whole job by part, as the sweep forecast them."""
    job_is_epoch: bool = False
    """Whether those are of one epoch, as the job's length is unknown."""
    label: str = ""
    """What its columns are called."""


class Difference(msgspec.Struct, frozen=True):
    name: str
    ms: float
    """What it costs more in the second trial, for the work of one step of the first."""
    part: str


class Advice(msgspec.Struct, frozen=True):
    overrides: str = msgspec.field(name="try")
    trial: str
    code: str
    """The finding that it answers."""
    ratio: float | None = None
    """The throughput with it, over that without."""
    interval: tuple[float, float] | None = None
    verdict: str = "untried"
    """`untried`, `helped`, `unclear`, `slower` or `failed`."""
    removes_finding: bool | None = None
    error: str | None = None


class Explanation(msgspec.Struct, frozen=True):
    sweep: str
    id: str
    sentence: str
    trials: tuple[ExplainedTrial, ...]
    """The trial that was asked for, then the one that it is set against, if any."""
    differences: tuple[Difference, ...] = ()
    """By operation, and by part for the rest, largest first. They add up to the whole. There are
    none unless `comparison` is `explained`."""
    differences_by_part: tuple[Difference, ...] = ()
    advice: tuple[Advice, ...] = ()
    notes: tuple[Note, ...] = ()
    comparison: str | None = None
    """`explained`; `no_difference` if the unprofiled launches show none between the steps; or
    `distorted` if the profiles do not have the one that they show. None if nothing is compared."""


def folder(store: SweepStore) -> Path:
    """Return the folder of the sweeps that hold the launches of a sweep's explanations."""
    return store.path / "explanations"


def is_finished(launches: SweepStore) -> bool:
    return (launches.path / _NAME).exists()


def save(launches: SweepStore, explanation: Explanation) -> None:
    write_atomically(launches.path / _NAME, msgspec.json.encode(explanation))


def read_all(store: SweepStore) -> list[Explanation]:
    """Return every finished explanation of a sweep that can be read, newest first."""
    found = []
    for launches in reversed(SweepStore.all_in(folder(store))):
        with contextlib.suppress(OSError, msgspec.MsgspecError):
            found.append(migrations.decode((launches.path / _NAME).read_bytes(), Explanation))
    return found


def load(store: SweepStore) -> list[Explanation]:
    """Return a sweep's explanations, newest first: the latest one of each pair of trials."""
    latest: dict[tuple[int, ...], Explanation] = {}
    for found in read_all(store):
        latest.setdefault(tuple(trial.index for trial in found.trials), found)
    return list(latest.values())


def trace_files(store: SweepStore, explanation: Explanation) -> dict[str, Path]:
    """Return the traces' files that are still there, each by a relative name to copy it under."""
    folders = [(trial, store.path / name) for trial in explanation.trials for name in trial.traces]
    return {
        f"{explanation.id}/t{trial.index:04}-{trace.name}/{file.relative_to(trace)}": file
        for trial, trace in folders
        for file in sorted(trace.rglob("*"))
        if file.is_file()
    }
