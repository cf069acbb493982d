"""What the profiled launches of a sweep leave in its folder.

profiled.json                      the indices of the trials whose launches are profiled
profiles/LAUNCH_ID/rank0.json      where the rank's steps went
profiles/LAUNCH_ID/rank0/          the framework's own trace
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from expt.store.files import write_atomically
from expt.store.folder import SweepStore

PARTS = ("input", "compute", "communication", "python", "other")
GPU_PARTS = ("transfer", "launch", "cpu")
"""The further parts of a step that uses a GPU."""
OF_OPERATIONS = ("compute", "launch", "cpu")
"""The parts that are also split by pass, layer and line."""

_TRIALS = "profiled.json"


@dataclass(frozen=True)
class Operation:
    """All operations of one type. Those that run at once share the time equally."""

    name: str
    ms: float
    """Their share of a step's wall time."""
    calls: float
    """How often they run in a step."""


@dataclass(frozen=True)
class RankProfile:
    """One rank's mean step under the profiler. Every time is in milliseconds a step."""

    parts: dict[str, float] = field(default_factory=dict)
    """The time in each of `PARTS`, and on a GPU of `GPU_PARTS`. Together they are the step."""
    operations: tuple[Operation, ...] = ()
    """They add up to the part `compute`."""
    stages: dict[str, float] = field(default_factory=dict)
    """The time that each stage of the input pipeline takes itself, waited for or not."""
    lines: dict[str, float] = field(default_factory=dict)
    """The part `python`, as far as it was sampled, by FILE:LINE."""
    unprofiled_step_ms: float = 0.0
    """The mean step just before the profiler started."""
    timed_step_ms: float = 0.0
    """The step behind the launch's throughput. It is that one, unless a step has its own clock."""
    left_out_ms: float = 0.0
    """What the profiler cost and has been taken out of `compute`, or on a GPU out of `launch`."""
    kernels: dict[str, float] = field(default_factory=dict)
    """The GPU's share of `compute`, by kernel."""
    phases: dict[str, float] = field(default_factory=dict)
    """The operations with their launches, where known, by `forward`, `backward`, `update`."""
    layers: dict[str, float] = field(default_factory=dict)
    """The same by layer, without the layers inside it."""
    operation_lines: dict[str, float] = field(default_factory=dict)
    """The same by FILE:LINE."""
    error: str | None = None
    """Why there is no profile."""

    @property
    def step_ms(self) -> float:
        return sum(self.parts.values())


def request(store: SweepStore, trials: Sequence[int]) -> None:
    """Have the launches of these trials profiled."""
    write_atomically(store.path / _TRIALS, msgspec.json.encode(trials))


def requested(store: SweepStore) -> set[int]:
    """Return the trials whose launches are profiled: none, in a user's own sweep."""
    path = store.path / _TRIALS
    return msgspec.json.decode(path.read_bytes(), type=set[int]) if path.exists() else set()


def trace_folder(store: SweepStore, launch_id: str, rank: int) -> Path:
    return store.path / "profiles" / launch_id / f"rank{rank}"


def write(folder: Path, profile: RankProfile) -> None:
    """Store a rank's profile beside the folder of its trace."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(folder.with_suffix(".json"), msgspec.json.encode(profile))


def read(folder: Path) -> RankProfile:
    """Return the profile beside the folder of a trace, or one that says why there is none."""
    try:
        return msgspec.json.decode(folder.with_suffix(".json").read_bytes(), type=RankProfile)
    except (OSError, msgspec.MsgspecError) as error:
        return RankProfile(error=f"a rank's profile cannot be read ({error})")
