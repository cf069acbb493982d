"""What a collector is: something that observes a tree of processes during a window."""

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import ClassVar

from expt.config.schema import Config
from expt.frameworks.base import Facts
from expt.hardware import proc
from expt.hardware.topology import Gpu

SHORTEST_STRETCH = 0.4
"""Seconds. The kernel counts CPU time in ticks, so less says little of how many cores were used."""


@dataclass(frozen=True)
class Subject:
    """The processes to observe. Nothing here tells which CPUs they were meant to have."""

    pid: int
    includes_pid: bool = True
    """False to observe only the descendants of the calling process, as a supervisor does."""
    config: Config = field(default_factory=Config)
    is_first_on_node: bool = True
    has_node_to_itself: bool = True
    """Whether the launch is the only work on the machine."""
    spare_cpus: tuple[int, ...] = ()
    """One CPU of each core that the job holds on this machine."""
    older_threads: Collection[int] = ()
    """Threads that existed before the framework started its own."""
    inherited_pages: Counter[int] = field(default_factory=Counter)
    """By NUMA node, the bytes that a forked rank shares with the fork server."""
    is_warm_script: bool = False
    """Whether the program runs in a fork of its supervisor, and so keeps its command line."""
    gpus: tuple[Gpu, ...] = ()
    """The rank's own GPUs."""

    def pids(self) -> list[int]:
        below = proc.descendants(self.pid)
        return [self.pid, *below] if self.includes_pid else below

    @property
    def is_seen_by_supervisor(self) -> bool:
        return self.pid == os.getpid() and not self.includes_pid

    def started_pids(self) -> list[int]:
        """Those of `pids` that are not a copy of the supervisor on its way to being the program."""
        starts_program = self.is_seen_by_supervisor and not self.is_warm_script
        not_started = ("", proc.command_line(self.pid) if starts_program else "")
        return [pid for pid in self.pids() if proc.command_line(pid) not in not_started]


class Collector:
    """Measures processes, any of which may end at any moment. It omits what it cannot measure."""

    slows_program: ClassVar[bool] = False
    """Whether its samples are too costly for a timed window. If so, the instance that sampled the
    warm-up is started again, so that it still has facts for a program that ends early."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def start(self) -> None:
        """Open the window."""

    def sample(self) -> None:
        """Take a look while the processes live: up to twice a second for a program, whose end
        cannot be foreseen, and never within the window of steps that expt times itself."""

    def pause(self) -> None:
        """Leave what happens until `resume` out of the window: it is another launch's turn.

        Both are called many times a second, so must take well under a millisecond. A sample may
        come between them, but `stop` does not.
        """

    def resume(self) -> None:
        """Go on with the window."""

    def stop(self, seconds: float) -> None:
        """Close the window, which was `seconds` long without its pauses. Be quick: the others are
        still counting."""

    def facts(self, earlier: Facts) -> Facts:
        """What was observed, given the facts of the collectors that come earlier by name.

        A name that is no field of `Observation` must have a number, and goes to its `readings`.
        """
        raise NotImplementedError
