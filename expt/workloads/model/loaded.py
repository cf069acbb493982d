"""A model that is ready to be timed."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from expt.hardware import proc
from expt.notes import Note
from expt.workloads.base import Summary
from expt.workloads.model.batches import Batches
from expt.workloads.model.inputs import Batch

_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Loaded:
    call: Callable[[Batch], Any]
    """Several threads may call it at once."""
    batches: Batches
    notes: tuple[Note, ...] = ()
    pools: dict[str, int] = field(default_factory=dict)
    """The sizes of `intra_op` and `inter_op`, if loading showed them."""
    compare: Callable[[], Summary] = Summary
    """Called after the window, for how far the outputs are from float32's."""


def counting_threads(make: Callable[[], _Made]) -> tuple[_Made, int]:
    """Return what `make` makes, and how many threads it left running."""
    before = set(proc.thread_ids(os.getpid()))
    made = make()
    return made, len(set(proc.thread_ids(os.getpid())) - before)
