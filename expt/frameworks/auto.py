"""Whichever framework a user's program turns out to use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from expt.config.schema import Config
from expt.errors import LaunchError
from expt.frameworks.base import Facts, Framework
from expt.hardware.proc import Thread, Waits
from expt.trace import Trace
from expt.workloads.base import Workload


class AnyFramework:
    """Gives a program the variables of every framework, and reads it by the one that it shows.

    In all else it is the default framework.
    """

    name = "auto"

    def __init__(self, known: Sequence[Framework]) -> None:
        self._default, *self._others = sorted(known, key=lambda x: x.name != Workload.FRAMEWORK)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._default, name)

    def variables(self, config: Config) -> dict[str, str]:
        """A trial's `env` may set the others' variables, which other libraries read as well."""
        variables = self._default.variables(config)
        for other in self._others:
            variables |= {k: v for k, v in other.variables(config).items() if k not in config.env}
        return variables

    def import_variables(self, variables: Mapping[str, str]) -> dict[str, str] | None:
        foreign = {name for other in self._others for name in other.read_after_import}
        return self._default.import_variables(
            {name: value for name, value in variables.items() if name not in foreign}
        )

    def read_threads(self, threads: Sequence[Thread], waits: Waits, has_gpus: bool) -> Facts:
        names = {thread.totals.name for thread in threads}
        shown = (one for one in (self._default, *self._others) if one.pool_name in names)
        return next(shown, self._default).read_threads(threads, waits, has_gpus)

    def read_trace(self, folder: Path) -> Trace:
        for one in (self._default, *self._others):
            if any(folder.glob(one.trace_files)):
                return one.read_trace(folder)
        raise LaunchError("the program's profiler wrote no trace")
