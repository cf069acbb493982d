"""The public API of `workload=python`, which built-in workloads use too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Context:
    """What a rank knows when it builds its step."""

    rank: int = 0
    world_size: int = 1
    cpus: int = 1
    """The number of CPUs that the rank may use."""
    threads: int = 1
    """Its intra-op threads, or its CPUs where TensorFlow chooses."""
    gpus: int = 0
    precision: str = "float32"
    """`float32`, `mixed` or `bfloat16`."""
    dtype: str = "float32"
    """The type to compute in: `float32`, `float16` or `bfloat16`."""
    xla: bool = False
    seed: int = 0
    vars: Mapping[str, Any] = field(default_factory=dict)
    inter_op: int = 0
    """`threading.inter_op`, for a library that takes it as an argument; 0 is its default."""
    intra_op: int = 0
    """`threading.intra_op`, likewise."""
    bound: bool = False
    """Whether expt has bound the rank to its CPUs."""


@dataclass(frozen=True)
class Step:
    """One call to time, and what it is worth."""

    run: Callable[[], Any]
    items: float = 1.0
    """The work in one call, counted in `unit`."""
    unit: str | None = None
    """The unit of throughput, such as `images/s`."""
    flops: float | None = None
    """Floating-point operations in one call."""
    traffic: float | None = None
    """The fewest bytes that one call must read and write."""
    check: Callable[[Any], object] | None = None
    """Gets the last call's result after the timed window. Raise or return False if it is wrong."""
