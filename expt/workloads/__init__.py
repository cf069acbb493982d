"""The workloads. Each module or package here defines one, as `WORKLOAD`, and so may another
installed package, through an entry point in the group `expt.workloads`.

Planning imports these modules, so they import TensorFlow and NumPy only inside functions.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import Any

import msgspec

from expt import plugins
from expt.errors import BadInput, BadKey, suggest
from expt.workloads.base import BaseWorkload, Workload

_SHARED = ("base", "imports", "kfac_shapes", "loop", "mpi", "programs", "readings", "tensors")


def built_in() -> tuple[str, ...]:
    return plugins.names(__name__, _SHARED)


@functools.cache
def registered() -> dict[str, metadata.EntryPoint]:
    """Other packages' workloads, by name."""
    found = metadata.entry_points(group="expt.workloads")
    return {entry.name: entry for entry in found if entry.name not in built_in()}


def names() -> tuple[str, ...]:
    return (*built_in(), *registered())


def find(name: object) -> type[BaseWorkload]:
    """Raises BadInput if there is no such workload, or its package cannot be loaded."""
    if isinstance(name, str) and name in built_in():
        found: type[BaseWorkload] = plugins.load(__name__, name, "WORKLOAD")
        return found
    if not isinstance(name, str) or name not in registered():
        raise BadKey("workload.name", f"there is no workload {name!r}. {suggest(name, names())}")
    entry = registered()[name]
    try:
        loaded = entry.load()
    except Exception as error:
        raise BadKey("workload", f"{entry.value} cannot be loaded ({error!r}). Mend it.") from error
    if not (isinstance(loaded, type) and issubclass(loaded, BaseWorkload)):
        raise BadKey("workload", f"{entry.value} must be a subclass of expt.workloads.Workload.")
    return loaded


def every() -> list[type[BaseWorkload]]:
    """All that can be loaded."""
    found = []
    for name in names():
        with contextlib.suppress(BadInput):
            found.append(find(name))
    return found


def fetch(workloads: Iterable[BaseWorkload]) -> None:
    """Get the data of each distinct workload, before anything is submitted."""
    for workload in {repr(each): each for each in workloads}.values():
        if isinstance(workload, Workload):
            workload.fetch()


def from_stored(keys: Mapping[str, Any]) -> BaseWorkload:
    """The workload of a stored trial. One that is not installed here can still be reported."""
    try:
        kind = find(keys["name"])
    except BadInput:
        fields = [(name, Any, dataclasses.field(default=None)) for name in keys if name != "name"]
        kind = dataclasses.make_dataclass("Missing", fields, bases=(_Missing,), frozen=True)
    return msgspec.convert(keys, kind)


@dataclasses.dataclass(frozen=True)
class _Missing(Workload):
    def check_runnable(self, world_size: int) -> None:
        raise BadKey("workload", f"{self.name} is not installed. Install its package to run it.")


__all__ = ["Workload", "built_in", "every", "fetch", "find", "from_stored", "names", "registered"]
