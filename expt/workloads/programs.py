"""What a workload needs if it is a program of the user's, which runs as a process of its own."""

from dataclasses import dataclass
from pathlib import Path

from expt.errors import BadKey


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
