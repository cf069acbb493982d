"""What the user asks of a program's measurement."""

from dataclasses import dataclass
from pathlib import Path

INJECTED_FOLDER = Path(__file__).resolve().parents[1] / "hook"
"""What goes on a program's PYTHONPATH, so that it loads the hook."""


@dataclass(frozen=True)
class JobSettings:
    """What the user says of a whole job, for its forecast."""

    epochs: float | None = None
    steps: float | None = None


@dataclass(frozen=True)
class WindowSettings:
    seconds: float
    """The shortest window."""
    min_steps: int
    """The fewest steps in a window."""
    warmup: float
    """The shortest warm-up, in seconds from the end of the loop's first step."""
    trace: str | None = None
    """The folder for a trace of the steps that follow the window. None takes no trace."""
    max_warmup: float = 0.0
    """When the warm-up ends even if the pace has not settled."""
    loop: str | None = None
    """The loop to time: a kind, a function's name or FILE:LINE. None chooses the training loop."""
    patience: float | None = None
    """The longest wait for a loop, or for its next step, in seconds. None sets no limit."""
    give_up_below: float | None = None
    """The throughput below which a loop's first steps serve as its window."""
    samples_per_step: float | None = None
    """The count that the user gives, in place of what is seen."""
    job: JobSettings | None = None
    """None times the steps alone."""
    saved_seconds: float = 0.0
    """The part of the program's start-up that a warm start has spared it."""
    has_peers: bool = False
    """Whether other ranks take the same steps, and so must skip and stop at the same ones."""
