"""What expt needs to know of a framework such as TensorFlow."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from expt.config.schema import Config
from expt.hardware.proc import Blocked, Thread
from expt.step import Context
from expt.trace import Trace

Facts = dict[str, Any]
"""Values for fields of a rank's `Observation`."""


class Framework(Protocol):
    """Planning uses this object too, so only the methods that run in a rank import the library."""

    name: str
    """Its module here, and its value of `workload.framework`."""
    library: re.Pattern[str]
    """Found in the memory maps of a process that has loaded it."""
    pool_name: str | None = None
    """A name that some of its threads have once it has run an operation."""
    trace_files: str
    """A pattern for what its profiler writes to a folder."""
    fills_cpus: bool = True
    """Whether its intra-op pool has a thread for each CPU, unless it is told otherwise."""
    rank_defaults: Mapping[str, str]
    """Variables for the ranks whose steps expt runs itself, unless the trial sets them."""
    read_after_import: Collection[str]
    """The variables that take effect in a process that has imported it already. Others may not."""

    def variables(self, config: Config) -> dict[str, str]:
        """The variables through which the trial's knobs reach the framework. Raises BadInput."""
        chosen = (knob for knob in config.knobs(self.name) if knob.is_set)
        return {name: text for knob in chosen for name, text in knob.variables().items()}

    def controls(self, variable: str) -> bool:
        """Whether an inherited variable that is no knob's is a setting, which a sweep stores."""
        return False

    def reads(self, variable: str) -> bool:
        """Whether an inherited variable may change the speed, so that users are told of it."""
        return False

    def import_variables(self, variables: Mapping[str, str]) -> dict[str, str] | None:
        """Those of a trial's variables that must be set before the import, and so in the fork
        server. None if a process that has imported the framework cannot run the trial."""
        return {name: v for name, v in variables.items() if name not in self.read_after_import}

    def can_fork(self, config: Config, cpus: int) -> bool:
        """Whether a rank with so many CPUs is the same forked from such a process as it is cold."""
        return True

    def read_output(self, line: str, facts: Facts) -> None:
        """Add to `facts` what a line of a rank's output announces."""
        return

    def read_threads(
        self, threads: Iterable[Thread], waits: Mapping[int, Collection[Blocked]], has_gpus: bool
    ) -> Facts:
        """What a rank's threads show: `intra_op`, `inter_op` and `xla`, each None if unsure."""
        return {"intra_op": None, "inter_op": None, "xla": None}

    def preload(self) -> None:
        """In the fork server: import, but start no thread pool, which a fork would lose."""

    def complete_preload(self) -> None:
        """After `preload`, if no user's code will extend the framework: do more ahead of time."""
        return

    def usable_gpus(self, config: Config) -> int:
        """In a rank, before `configure`: how many GPUs this build of it can use."""
        return 0

    def configure(self, config: Config, context: Context, own_gpus: Sequence[int] | None) -> None:
        """In a rank, before its step is built. `own_gpus` are the positions of its GPUs among
        those that it sees, if it sees others too. Raises LaunchError if the trial cannot run."""

    def waiting(self, run: Callable[[], Any]) -> Callable[[], Any]:
        """In a rank: a step that returns only once the work that it gave the CPUs is done."""
        return run

    def synchronize(self) -> None:
        """In a rank: return once its GPUs have finished all that was queued."""

    def describe(self, context: Context) -> Facts:
        """In a rank, after its window: the settings that were really in force."""

    def start_trace(self, folder: Path) -> None:
        """In a rank: start the framework's own profiler. Raises LaunchError if it cannot."""

    def stop_trace(self) -> None:
        """In a rank: stop the profiler, and write its trace to that folder."""

    def read_trace(self, folder: Path) -> Trace:
        """The trace that a rank, or the hook in a script, wrote. Raises LaunchError if none."""

    def is_out_of_memory(self, error: BaseException) -> bool:
        """Whether a step's exception says that a device ran out of memory."""
