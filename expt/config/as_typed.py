"""A command with a launcher in it, as the keys with which expt starts the same ranks itself."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from expt.config import launchers
from expt.config.launchers import Launch, NotUnderstood
from expt.errors import BadKey
from expt.notes import Note

Facts = Callable[[], Mapping[str, int | str]]
"""Returns the values of `${machine.*}`."""

_ONLY_HERE = ("launcher.gpus", "launcher.mpiexec")
_ONLY_SUBMITTED = tuple(f"launcher.{x}" for x in (*launchers.RESOURCES, "sbatch"))
_CHOSEN_BY = {"placement.name": "placement", "launcher.name": "launcher"}


def apply(tree: dict[str, Any], given: Collection[str], facts: Facts) -> None:
    """Put one rank's command into a trial's tree, and the launcher's values into the keys that
    the user has not `given`. The ranks stay unbound, unless the user or the launcher binds them."""
    if not all(isinstance(tree.get(x), dict) for x in ("workload", "launcher", "placement", "env")):
        return
    workload, launch = tree["workload"], None
    if isinstance(argv := workload.get("argv"), list) and _may_stand_in(workload, given):
        with contextlib.suppress(NotUnderstood):
            launch = launchers.read([str(word) for word in argv])
    if not launch:
        return
    workload["argv"] = list(launch.argv)
    keys = {"workload.rendezvous": launch.rendezvous, "placement.nodes": launch.nodes} | launch.keys
    if "placement.ranks" not in given and tree["placement"].get("name") != "explicit":
        keys["placement.ranks"] = _count_ranks(launch, facts)
    for key, value in keys.items():
        is_submitted = tree["launcher"].get("name") == "slurm"
        is_moot = key in _ONLY_HERE if is_submitted else key.startswith(_ONLY_SUBMITTED)
        if _CHOSEN_BY.get(key, key) not in given and not is_moot:
            _set(tree, key, value)
    tree["env"] = launch.env | tree["env"]
    set_by_user = (*os.environ, *tree["env"], *map(str, tree["launcher"].get("setup") or ()))
    if launch.threads and not any("OMP_NUM_THREADS" in text for text in set_by_user):
        tree["threading"]["omp"] = tree["threading"].get("omp") or launch.threads


def notes(command: Sequence[str], axes: Mapping[str, Sequence[Any]]) -> Iterator[Note]:
    """Yield what becomes of the command's launcher in a sweep over these axes."""
    workload = {x.removeprefix("workload."): values[0] for x, values in axes.items()}
    try:
        launch = launchers.read(command) if _may_stand_in(workload, axes) else None
    except NotUnderstood as reason:
        yield Note.doubt(
            "launcher_kept",
            f"{reason}, so the launcher starts the ranks. They are bound and observed as one, and "
            "placement.ranks does not change their number.",
        )
        return
    if launch:
        dropped = f" These options have no effect: {' '.join(launch.dropped)}." * bool(
            launch.dropped
        )
        yield Note("launcher", f"expt starts the ranks in place of {launch.launcher}.{dropped}")


def _may_stand_in(workload: Mapping[str, Any], given: Collection[str]) -> bool:
    """A figure that is read from all ranks' output together needs the launcher to join that."""
    is_declined = "workload.rendezvous" in given and workload.get("rendezvous") == "none"
    return not is_declined and not (workload.get("metric") and not workload.get("reduce"))


def _count_ranks(launch: Launch, facts: Facts) -> int | str:
    if launch.ranks not in (launchers.GPUS_OR_CORES, launchers.GPUS, launchers.CORES):
        return launch.ranks
    gpus, cores = facts()["gpus"], facts()["cores"]
    if launch.ranks == launchers.GPUS and not gpus:
        raise BadKey(
            "workload.argv",
            f"{launch.launcher} starts a rank for each GPU, and there is none. Give it a number, "
            "or set placement.ranks.",
        )
    return cores if launch.ranks == launchers.CORES else gpus or cores


def _set(tree: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        tree[section] = dict(tree.get(section) or {})
        tree = tree[section]
    is_count = sections == ["placement"] and str(value).isdecimal()
    tree[name] = int(value) if is_count else value
