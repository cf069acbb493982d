"""What a workload needs if it is a program of the user's, which runs as a process of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from expt.errors import BadKey
from expt.rehearsal.tracing import TracedSteps


@dataclass(frozen=True)
class Program:
    argv: tuple[str, ...]
    stdin: str | None = None

    def validate(self) -> None:
        if not self.argv:
            raise BadKey("workload.argv", "there is no command. Put it after `--`.")
        if self.stdin and "${" not in self.stdin and not Path(self.stdin).expanduser().is_file():
            raise BadKey(
                "workload.stdin",
                f"{self.stdin} is not a file that every launch could read. "
                "Save the input in one, and give its path.",
            )


@dataclass(frozen=True)
class RunSettings:
    """What a watcher knows of its launch: the rank, `precision.name` and some of `measure.*`."""

    rank: int = 0
    precision: str = "float32"
    seconds: float = 2.0
    min_steps: int = 1
    warmup: float = 0.0
    directory: str = "."
    """Where the program runs."""
    trace: str | None = None
    """The folder for a trace of the steps after the window, if the launch is profiled."""


@dataclass(frozen=True)
class Reading:
    """What a watcher learned of one rank."""

    throughput: float | None = None
    """None if the rank gave no figure."""
    unit: str | None = None
    rounding: float = 0.0
    """The share by which rounding in the program's output may have changed `throughput`."""
    metrics: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    error: str | None = None
    """Why its figures cannot be used."""
    steps: int | None = None
    step_ms: tuple[float, ...] = ()
    observed: dict[str, Any] = field(default_factory=dict)
    """Values for fields of the rank's observation, seen from inside the program."""
    versions: dict[str, str] = field(default_factory=dict)
    """The program's own Python and libraries."""
    files: tuple[str, ...] = ()
    """The source files of its own that it had imported, by their absolute paths."""


@dataclass(frozen=True)
class Leftovers:
    """The processes that were still running when a program ended."""

    names: tuple[str, ...]
    seconds: float
    """How long after the program they ended, or were killed."""
    killed: int
    were_busy: bool
    were_printing: bool
    cpu_seconds: float
    """What those that were killed had used."""


@dataclass(frozen=True)
class RankRun:
    """One rank's run that ended well."""

    reading: Reading
    seconds: float
    cpu_seconds: float
    left_running: Leftovers | None = None


@dataclass(frozen=True)
class Figure:
    """A whole launch's result, and each rank's part in it."""

    job: Reading
    ranks: tuple[Reading, ...]


class Watcher:
    """Follows a program from its supervisor. This one lets it run to its end, and learns nothing.

    A watcher that measures a slice takes the program through four stages, each of which begins
    when all ranks have completed the last: warming up, the window, parking, and being killed.
    The program runs on while it waits for the others.
    """

    needs_terminal = False
    """Whether standard output must be a terminal, so that the program does not buffer it."""

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What to add to the program's environment."""
        return {}

    def descriptors(self) -> tuple[int, ...]:
        """`update` is called when one of these can be read, and at least twice a second."""
        return ()

    def read_line(self, line: str) -> None:
        """Take a line of the program's output, before any secret in it is masked."""

    def update(self) -> None:
        """Take the news, without blocking."""

    def first_step_at(self) -> float | None:
        """When the first step began, by `time.monotonic`, if that is known."""
        return None

    def first_figure_at(self) -> float | None:
        """Likewise when the program first printed its pace."""
        return None

    def is_ready(self) -> bool:
        """Whether the window could open."""
        return False

    def open_window(self) -> None:
        pass

    def is_timed(self) -> bool:
        """Whether the window is complete."""
        return False

    def park(self) -> None:
        """Ask the program to pause where it can be killed without harm."""

    def is_parked(self) -> bool:
        return True

    def has_failed(self) -> bool:
        """Whether to give up now, as the reading will hold an error whatever follows."""
        return False

    def finish(self) -> Reading:
        """Called once, when the program has ended or been killed."""
        return Reading()

    def is_tracing(self) -> bool:
        """Whether the window is over and the profiler has been asked to start."""
        return False

    def traced_steps(self) -> TracedSteps:
        """After `finish`, in a profiled launch: the steps that its trace holds."""
        return TracedSteps(
            error="expt does not look inside a command. For a Python program, use workload=script"
        )
