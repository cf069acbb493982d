"""What expt needs to know of a framework such as TensorFlow."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from expt.config.schema import Config
from expt.errors import LaunchError
from expt.hardware.proc import Thread, Waits
from expt.hook._expt_hook.core.devices import Device
from expt.step import Context
from expt.trace import Trace

Facts = dict[str, Any]
"""Values for fields of a rank's `Observation`."""


class Framework:
    """Planning uses this object too, so only the methods that run in a rank import the library."""

    name: str
    """Its module here, and its value of `workload.framework`."""
    title: str
    """Its name in messages."""
    library: re.Pattern[str]
    """Found in the memory maps of a process that has loaded it."""
    pool_name: str | None = None
    """A name that some of its threads have once it has run an operation. None if loading it
    is sign enough of its use, and empty if its threads have no names of their own."""
    trace_files: str
    """A pattern for what its profiler writes to a folder."""
    fills_cpus: bool = True
    """Whether its intra-op pool has a thread for each CPU, unless it is told otherwise."""
    rank_defaults: Mapping[str, str] = MappingProxyType({})
    """Variables for the ranks whose steps expt runs itself, unless the trial sets them."""
    read_after_import: Collection[str] = ("OMP_NUM_THREADS",)
    """The variables that take effect in a process that has imported it already. Others may not."""
    controlled_variables: re.Pattern[str] | None = None
    """Matches the whole names of inherited variables that are settings, which a sweep stores,
    although they belong to no knob."""
    speed_variables: re.Pattern[str] | None = None
    """Matches the start of inherited variables that may change the speed. Users hear of them."""

    def variables(self, config: Config) -> dict[str, str]:
        """The variables through which the trial's knobs reach the framework. Raises BadInput."""
        chosen = (knob for knob in config.knobs(self.name) if knob.is_set)
        return {name: text for knob in chosen for name, text in knob.variables().items()}

    def controls(self, variable: str) -> bool:
        return bool(self.controlled_variables and self.controlled_variables.fullmatch(variable))

    def reads(self, variable: str) -> bool:
        return bool(self.speed_variables and self.speed_variables.match(variable))

    def import_variables(self, variables: Mapping[str, str]) -> dict[str, str] | None:
        """Those of a trial's variables that must be set before the import, and so in the fork
        server. None if a process that has imported the framework cannot run the trial."""
        return {name: v for name, v in variables.items() if name not in self.read_after_import}

    def can_fork(self, config: Config, cpus: int) -> bool:
        """Whether a rank with so many CPUs behaves the same forked from the server as cold."""
        return True

    def read_output(self, line: str, facts: Facts) -> None:
        """Add to `facts` what a line of a rank's output announces."""

    def read_threads(self, threads: Sequence[Thread], waits: Waits, has_gpus: bool) -> Facts:
        """What a rank's threads show: `intra_op`, `inter_op` and `xla`, each None if unsure."""
        return {"intra_op": None, "inter_op": None, "xla": None}

    def preload(self) -> None:
        """In the fork server: import, but start no thread pool, which a fork would lose."""

    def complete_preload(self) -> None:
        """In the fork server: do the further set-up that is safe only if no user's code follows."""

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
        return {}

    def device(self) -> Device:
        """In a rank: the hook's handle on it, which runs its profiler as it does in a script."""
        raise LaunchError(f"expt cannot profile {self.title}")

    def read_trace(self, folder: Path) -> Trace:
        """The trace that a rank, or the hook in a script, wrote. Raises LaunchError if none."""
        raise LaunchError(f"expt cannot profile {self.title}")

    def is_out_of_memory(self, error: BaseException) -> bool:
        """Whether a step's exception says that a device ran out of memory."""
        return bool(re.search(r"(?i)failed to allocate|bad.alloc|out of memory", str(error)))
