"""The options of sbatch and srun, which a sweep's jobs and its shell line share."""

import os
import re
from dataclasses import dataclass
from typing import Any

from expt.config.schema import Launcher
from expt.errors import BadKey
from expt.execution import network
from expt.execution.start import mpi
from expt.placement.spec import LaunchSpec
from expt.schedulers.slurm.commands import gpus_in

PASSED_ON = ("partition", "account", "qos", "constraint")
"""The `launcher` keys that go to Slurm as they are, under their own names."""
GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
"""The options that ask for GPUs, besides `gres`."""


@dataclass(frozen=True)
class Shape:
    """A job's size. Tasks and GPUs are for each node. With no CPUs, it takes whole nodes."""

    nodes: int
    gpus: int
    tasks: int = 1
    cpus_per_task: int | None = None


def given(launcher: Launcher) -> dict[str, str]:
    """Return `launcher.sbatch`, with its names spelled as sbatch spells them."""
    return {name.replace("_", "-"): value for name, value in launcher.sbatch.items()}


def effective(launcher: Launcher, name: str) -> str | None:
    """Return the value that sbatch will use for one of `PASSED_ON`, if any is set."""
    chosen = given(launcher).get(name) or getattr(launcher, name)
    return chosen or os.environ.get(f"SBATCH_{name.upper()}")


def named_clusters(launcher: Launcher) -> str | None:
    """Return the value of `--clusters` in `launcher.sbatch`."""
    return launcher.sbatch.get("clusters") or launcher.sbatch.get("cluster")


def clusters(launcher: Launcher) -> str | None:
    """Return the clusters that sbatch will choose from, or None for the default one."""
    inherited = os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
    return named_clusters(launcher) or inherited


def first_cluster(launcher: Launcher) -> str | None:
    """Return the cluster whose nodes and limits a sweep is planned for; None for the default."""
    first = (clusters(launcher) or "").partition(",")[0]
    return None if first in ("", "all") else first


def ports(launcher: Launcher) -> range | None:
    """Return the ports of `launcher.ports`, if it is set. Raises BadInput."""
    try:
        return None if launcher.ports is None else network.parse_ports(launcher.ports)
    except ValueError as error:
        raise BadKey("launcher.ports", f"{error}.") from None


def for_job(shape: Shape, minutes: int | None, launcher: Launcher, **others: Any) -> dict[str, Any]:
    """Return sbatch's options by name; True is a bare flag.

    `launcher.sbatch` has the last word, also where it asks for the same thing by another option.
    """
    own = given(launcher)
    has_memory = any(name.startswith("mem") for name in own)
    options: dict[str, Any] = {
        "nodes": shape.nodes,
        "ntasks-per-node": shape.tasks,
        "cpus-per-task": None if "cpus-per-gpu" in own else shape.cpus_per_task,
        "time": minutes,
        "exclusive": launcher.exclusive,
        "mem": launcher.mem or ("0" if launcher.exclusive and not has_memory else None),
        **{name: getattr(launcher, name) for name in PASSED_ON},
        **{name.replace("_", "-"): value for name, value in others.items()},
    }
    flags = {"true": True, "false": False}
    options |= {name: flags.get(value, value) for name, value in own.items()}
    if shape.gpus and not _asks_for_gpus(own) and own.get("gres") not in ("false", "none"):
        options["gres"] = ",".join(filter(None, [f"gpu:{shape.gpus}", own.get("gres")]))
    return {name: v for name, v in options.items() if v is not None and v is not False}


def _asks_for_gpus(options: dict[str, str]) -> bool:
    resources = f"{options.get('gres', '')},{options.get('tres-per-task', '')}"
    is_counted = any(options.get(name, "false") != "false" for name in GPU_COUNTS)
    return is_counted or bool(re.search(r"(^|[,/:])(gpu|shard|mps)\b", resources))


def step_gpus(job: str, launcher: Launcher) -> list[str]:
    """Return the option that gives a step the GPUs of a job, which `scontrol -d` describes.

    A step inherits the job's request. Where that counts GPUs for each task or for the whole job,
    a step of another shape gets too few, or is refused. So it asks for what every node has.
    """
    is_by_node = not re.search(r"\sTresPer(Job|Task|Socket)=\S*gpu", job)
    if is_by_node or any(re.match("--gres(=|$)|--gpus|-G", word) for word in launcher.srun):
        return []
    held = re.findall(r"^\s+Nodes=.*\sGRES=(\S*)", job, re.MULTILINE)
    fewest = min(map(gpus_in, held), default=0)
    return [f"--gres=gpu:{fewest}"] if fewest else []


def for_step(spec: LaunchSpec, launcher: Launcher, node_cpus: int) -> list[str]:
    """Return srun's options for a launch's ranks, on nodes where the job holds so many CPUs."""
    each = len(spec.ranks) // len(spec.hosts)
    plugin = launcher.mpi if spec.rendezvous == "mpi" else "none"
    options = [f"--mpi={plugin}", "--distribution=block"]
    is_dealt_by_slurm = not spec.ranks[0].bound and (each > 1 or spec.unbound_cpus)
    if not is_dealt_by_slurm:
        options.append("--cpu-bind=none")
    if each > node_cpus:
        options.append("--overcommit")
    elif is_dealt_by_slurm:
        options.append(f"--cpus-per-task={spec.unbound_cpus or node_cpus // each}")
    return options


def mpi_variables(spec: LaunchSpec) -> dict[str, str]:
    """Return the variables that keep the mpich wheel off UCX between nodes.

    Over UCX, MPICH 5.0 pads its address to 4 KiB with whatever the heap holds. After
    TensorFlow's import that overflows the lines of Slurm's pmi2 plugin, and ranks abort or hang.
    """
    return {"MPIR_CVAR_CH4_NETMOD": "ofi"} if mpi.spans_nodes_on_the_wheel(spec) else {}
