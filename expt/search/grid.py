"""A search's trials as numbers, so that a model can tell how alike two of them are."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from expt import knobs
from expt.config.overrides import spell
from expt.config.schema import Trial
from expt.knobs.base import Knob
from expt.store.records import LaunchRecord

_SMOOTHNESS = 1.7
"""The power of the distance along an ordered key. 2 would allow no kink at a cache's size."""
_THREAD_POOLS = ("threading.intra_op", "threading.inter_op", "threading.omp")


@dataclass(frozen=True)
class Axis:
    """One key that varies, with every trial's value of it."""

    key: str
    labels: Any
    """The values as they are spelled."""
    positions: Any
    """From 0 to 1 along an ordered key; else a number for each label."""
    numbers: Any = None
    """The values, if all are numbers."""

    @property
    def is_ordered(self) -> bool:
        return self.numbers is not None

    @cached_property
    def has_range(self) -> bool:
        """Whether any value lies between the key's two ends."""
        return self.is_ordered and bool(((self.positions > 0) & (self.positions < 1)).any())

    def distances(self, rows: Any, columns: Any) -> Any:
        """Return the distance from each of the trials `rows` to each of `columns`."""
        gaps = np.abs(self.positions[rows][:, None] - self.positions[columns])
        return gaps**_SMOOTHNESS if self.is_ordered else (gaps > 0).astype(float)


def axes_of(
    trials: Sequence[Trial], of_stock: Sequence[LaunchRecord], dropped: Collection[str] = ()
) -> list[Axis]:
    """Return the keys that vary. The first trial's launches show what its open keys came to."""
    ran = next((record for record in of_stock if record.throughput), None)
    found = []
    for key in dict.fromkeys(key for trial in trials for key in trial.varied if key not in dropped):
        labels = [trial.varied.get(key, "") for trial in trials]
        labels[0] = _as_observed(key, labels[0], ran)
        axis = _axis(key, labels, ran.resolved if ran else {})
        if np.ptp(axis.positions):
            found.append(axis)
    return found


def _as_observed(key: str, label: str, launch: LaunchRecord | None) -> str:
    """Return the value that a key which was left open turned out to have, if that is known."""
    seen = launch.ranks[-1].observation if launch and launch.ranks else None
    field = knobs.every().get(key, Knob).OBSERVED_AS
    if label == "null" and (value := getattr(seen, field, None)) is not None:
        return spell(value)
    if label in ("auto", "null") and launch:
        return str(launch.resolved.get(key.rpartition(".")[2], label))
    return label


def _axis(key: str, labels: list[str], resolved: Mapping[str, int]) -> Axis:
    spelled = np.array(labels)
    levels, codes = np.unique(spelled, return_inverse=True)
    numbers = np.array([_number(level) for level in levels])[codes]
    if np.isnan(numbers[1:]).any() or len(set(numbers[1:])) < 2:
        return Axis(key, spelled, codes.astype(float))
    if np.isnan(numbers[0]):
        numbers[0] = numbers[1:].min()
    if key in _THREAD_POOLS:  # 0 is a thread for each CPU
        numbers[numbers == 0] = resolved.get("cpus_per_rank") or 2 * numbers.max()
    # Sizes act by their ratios: 32 is as far from 16 as from 64.
    scaled = numbers
    if numbers.min() >= 0:
        scaled = np.log(numbers + (0 if numbers.min() else numbers[numbers > 0].min()))
    return Axis(key, spelled, (scaled - scaled.min()) / (np.ptp(scaled) or 1), numbers)


def _number(label: str) -> float:
    try:
        number = float(label)
    except ValueError:
        return math.nan
    return number if abs(number) < 1e300 else math.nan
