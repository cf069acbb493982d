"""What the real jobs of `expt exec` leave in their sweep's folder.

runs/RUN/run.json       what was started, and what had been forecast
runs/RUN/rank0.jsonl    a reading on each line, from the rank's watcher
runs/RUN/exit           its last byte is the job's exit status, and its time the job's end
"""

import contextlib
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from expt.hardware import proc
from expt.store.files import write_atomically

_MOST_READINGS = 200
"""How many of a rank's readings are loaded, evenly from all."""


@dataclass(frozen=True)
class Expectation:
    """What a trial's rehearsals say of its job."""

    throughput: float
    unit: str
    start_up_seconds: float = 0.0
    step_seconds: float | None = None
    declared_samples: float | None = None
    """`workload.samples_per_step`, or the rehearsals' where the steps are only counted."""
    seconds: float | None = None
    """It and the next two are given only if the job's command is the very one that was measured."""
    interval: tuple[float, float] | None = None
    steps: float | None = None


@dataclass(frozen=True)
class Start:
    trial: int
    name: str
    """The trial's."""
    started: float
    expected: Expectation
    cpus: tuple[str | None, ...]
    """By rank, the CPUs that it is bound to."""
    host: str
    pid: int
    pid_started: str
    """With `host` and `pid`, the process that lives as long as the job."""
    limit_seconds: float | None = None


@dataclass(frozen=True)
class Reading:
    """One look at a rank. Counts and sums run from the end of its loop's first step."""

    seconds: float
    """Since the rank started."""
    memory_bytes: int = 0
    free_bytes: int = 0
    """What its machine and its cgroup would still give."""
    cpus: str = ""
    cpu_seconds: float = 0.0
    gpu_utilization: float | None = None
    gpu_bytes: int | None = None
    gpu_free_bytes: int | None = None
    steps: int = 0
    samples: dict[str, float] = field(default_factory=dict)
    """By a name that is the same in loops which work on the same samples."""
    loop_seconds: float = 0.0
    """Up to the end of its latest step."""
    idle_seconds: float = 0.0
    """Since then."""
    longest_gap_seconds: float = 0.0
    step_seconds: float = 0.0
    """In steps, without validation and checkpoints."""
    input_seconds: float = 0.0
    forward_seconds: float = 0.0
    """From each step's start to the end of its forward pass, which is before ranks meet."""
    done: float | None = None
    """The share of its loops' iterations that have run."""
    is_last: bool = False


@dataclass(frozen=True)
class Stored:
    id: str
    start: Start
    readings: dict[int, list[Reading]]
    """By rank, oldest first. No list is empty."""
    exit_status: int | None
    changed: float
    """When it was last written to."""
    ended: float
    """When its exit status was."""
    is_alive: bool | None
    """None on another machine."""


def create(folder: Path, start: Start) -> None:
    folder.mkdir(parents=True)
    exit_file(folder).touch()
    write_atomically(folder / "run.json", msgspec.json.encode(start))


def folder_of(sweep: Path, run: str) -> Path:
    return sweep / "runs" / run


def exit_file(folder: Path) -> Path:
    return folder / "exit"


def add_reading(folder: Path, rank: int, reading: Reading) -> None:
    """A reading that cannot be written is lost, and the next one is tried."""
    with contextlib.suppress(OSError), (folder / f"rank{rank}.jsonl").open("ab") as file:
        file.write(msgspec.json.encode(reading) + b"\n")


def set_exit_status(folder: Path, status: int) -> None:
    with contextlib.suppress(OSError):
        exit_file(folder).write_bytes(bytes([status % 256]))


def read_all(sweep: Path) -> list[Stored]:
    """Return a sweep's runs that can be read, oldest first."""
    found = filter(None, map(read, sweep.glob("runs/*")))
    return sorted(found, key=lambda run: run.start.started)


def read(folder: Path) -> Stored | None:
    try:
        start = msgspec.json.decode((folder / "run.json").read_bytes(), type=Start)
        # First, so that a job which ends meanwhile is not taken for one that left no status.
        is_running = is_alive(start)
        status, ended = exit_file(folder).read_bytes(), exit_file(folder).stat().st_mtime
        paths = {n: folder / f"rank{n}.jsonl" for n in range(len(start.cpus))}
        paths = {rank: path for rank, path in paths.items() if path.exists()}
        readings = {rank: list(_readings(path)) for rank, path in paths.items()}
        changed = max([ended, *(path.stat().st_mtime for path in paths.values())])
    except (OSError, msgspec.MsgspecError):
        return None
    return Stored(
        folder.name,
        start,
        {rank: some for rank, some in readings.items() if some},
        status[-1] if status else None,
        changed,
        ended,
        is_running,
    )


def is_alive(start: Start) -> bool | None:
    """Return whether a job still runs, or None if it was started on another machine."""
    is_here = start.host == socket.gethostname()
    return proc.may_be_alive(start.pid, start.pid_started) if is_here else None


def _readings(path: Path) -> Iterator[Reading]:
    lines = path.read_bytes().split(b"\n")[:-1]  # the last may be half written
    for line in lines[:: -(len(lines) // _MOST_READINGS + 1)][::-1]:
        with contextlib.suppress(msgspec.MsgspecError):
            yield msgspec.json.decode(line, type=Reading)
