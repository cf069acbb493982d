"""Combining a run's figures into one rate."""

import math
from dataclasses import dataclass
from typing import Literal, Protocol

from expt.errors import LaunchError
from expt.notes import Note

Average = Literal["steps", "time", "last"]

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}


@dataclass(frozen=True)
class Rate:
    """What a command's output says of its speed, in steps or in its own unit a second."""

    value: float
    rounding: float = 0.0
    """The share by which rounding in the output may have changed it."""
    notes: tuple[Note, ...] = ()


class RateReader(Protocol):
    """Finds a rate in a command's output, one line at a time."""

    @property
    def has_begun(self) -> bool:
        """Whether a figure that counts has been seen."""

    def feed(self, line: str) -> None:
        """Take a line with its `\\n` or `\\r`, and without escape codes. May raise LaunchError."""

    def rate(self) -> Rate | None:
        """None if the output held no figure. Raises LaunchError if those it held give no rate."""


class RunningRate:
    """The overall rate of a series of step times, in constant memory.

    Figures that cover equal work (`steps`) give total work over total time, which is the harmonic
    mean of their rates. Figures that cover equal time give the arithmetic mean of their rates.
    """

    def __init__(self, average: Average) -> None:
        self._average = average
        self._weight = self._total = self._error = 0.0

    def __bool__(self) -> bool:
        return self._weight > 0

    def add_time(self, seconds: float, error: float, weight: float = 1.0) -> None:
        """Add a time a step that may be off by `error` seconds."""
        if self._average == "steps":
            self._add(seconds, error, weight)
        else:
            self._add(*self._inverted(seconds, error, "time"), weight)

    def add_rate(self, rate: float, error: float) -> None:
        if self._average == "steps":
            self._add(*self._inverted(rate, error, "rate"), 1.0)
        else:
            self._add(rate, error, 1.0)

    def rate(self, notes: tuple[Note, ...] = ()) -> Rate:
        mean, error = self._total / self._weight, self._error / self._weight
        if not 0 < mean < math.inf:
            raise LaunchError(f"the numbers that workload.metric matched average {mean:g}")
        if self._average != "steps":
            return Rate(mean, error / mean, notes)
        rate, error = self._inverted(mean, error, "time")
        # Inverting twice leaves noise in the last digits, and a steady 5 should read as 5.
        return Rate(float(f"{rate:.12g}"), error / rate, notes)

    def _add(self, value: float, error: float, weight: float) -> None:
        if self._average == "last":
            self._weight = self._total = self._error = 0.0
        self._weight += weight
        self._total += weight * value
        self._error += weight * error

    @staticmethod
    def _inverted(value: float, error: float, what: str) -> tuple[float, float]:
        if value == 0:
            other = "time" if what == "rate" else "steps"
            raise LaunchError(
                f"workload.metric matched a {what} of 0, which cannot be inverted. Print more "
                f"digits, drop early matches with workload.skip, or set workload.average={other}"
            )
        # A figure that is half a unit of its only digit too high doubles when it is inverted.
        return 1 / value, 1 / max(value - error, value / 2) - 1 / value if value > 0 else 0.0
