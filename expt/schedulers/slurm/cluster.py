"""What a cluster's nodes are, as seen from the login node.

slurm.conf only declares counts, and often wrong ones. So the topology that a job finds on a whole
node is kept in the user's cache, and stands for all nodes with the same declaration.
"""

import contextlib
import functools
import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from expt import cpulist
from expt.config.schema import Launcher
from expt.errors import BadInput, BadKey, suggest
from expt.hardware.machine import Machine
from expt.hardware.topology import Topology, grouped, regular
from expt.schedulers.slurm import commands, options
from expt.schedulers.slurm.commands import SlurmError, ask, on_cluster
from expt.store.files import write_atomically

# With these options of sbatch, a job may see other CPUs than without.
_NARROWING = ("hint", "threads-per-core", "core-spec", "thread-spec", "extra-node-info")


@dataclass(frozen=True)
class Declaration:
    """A node as slurm.conf declares it."""

    sockets: int
    cores_per_socket: int
    threads_per_core: int
    megabytes: int
    cpus: int
    gpus: int
    features: str
    reserved_cores: int = 0
    """The cores that are specialised for the system, and that no job gets."""

    @property
    def usable_cores(self) -> int:
        return self.sockets * self.cores_per_socket - self.reserved_cores

    @property
    def has_only_cpus(self) -> bool:
        """Slurm takes a node that is declared as `CPUs=96` for 96 sockets of one core."""
        return self.cores_per_socket == 1 and self.sockets > 1

    @property
    def is_unreliable(self) -> bool:
        """Whether a plan that was made from it might not fit the real node."""
        return self.has_only_cpus or bool(self.reserved_cores)

    def topology(self) -> Topology:
        """Return the best guess at the node."""
        sockets, cores = self.sockets, self.cores_per_socket
        threads = 1 if self.cpus == sockets * cores else self.threads_per_core  # CPUs may be cores
        if self.has_only_cpus:
            sockets, cores = 1, sockets
        whole = regular(sockets, cores, threads, self.gpus)
        # Slurm reserves the last core of each socket in turn, beginning with the last socket.
        by_socket = grouped(whole.cores, lambda core: core.socket)
        in_turn = [core for turn in zip(*by_socket, strict=True) for core in turn]
        usable = whole.only([cpu for core in in_turn[: self.usable_cores] for cpu in core.cpus])
        share = (self.megabytes << 20) // sockets if self.megabytes > 1 else None
        return replace(usable, nodes=tuple(replace(n, memory_bytes=share) for n in whole.nodes))


@dataclass(frozen=True)
class Node:
    """A node in one of its partitions."""

    name: str
    partition: str
    is_in_default: bool
    most_seconds: float | None
    declared: Declaration


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        raise BadInput(
            "launcher=slurm: sbatch is not on the PATH. Run this on a login node, or load Slurm's "
            "module.\n`expt plan` needs no cluster if placement.topology describes a node."
        )


def candidates(launcher: Launcher) -> list[Node]:
    """Return the nodes that a job may be given. Raises BadInput if there are none."""
    wanted = options.effective(launcher, "partition")
    listed = list_nodes(options.first_cluster(launcher), options.given(launcher).get("nodelist"))
    nodes = [n for n in listed if (n.partition in wanted.split(",") if wanted else n.is_in_default)]
    if not nodes:
        problem = f"there is no partition {wanted}" if wanted else "this cluster has no default"
        names = dict.fromkeys(node.partition for node in listed)
        raise BadKey("launcher.partition", f"{problem}. {suggest(wanted, names)}")
    if re.fullmatch(r"[\w.&-]+", launcher.constraint or ""):
        features = set((launcher.constraint or "").split("&"))
        nodes = [n for n in nodes if features <= set(n.declared.features.split(","))] or nodes
    return nodes


def smallest(nodes: Iterable[Node]) -> Node:
    """Return the node with the fewest cores, so that a plan for it fits whichever is granted."""
    return min(nodes, key=lambda node: node.declared.usable_cores)


def most_gpus(nodes: Iterable[Node]) -> int:
    """Return the GPUs of the node that has most, which a job that takes all of them asks for."""
    return max(node.declared.gpus for node in nodes)


@functools.cache
def list_nodes(cluster: str | None, names: str | None) -> list[Node]:
    """Return a cluster's nodes, or those in Slurm's list of `names`. Raises BadInput."""
    require_slurm()
    where, only = on_cluster(cluster), [f"--nodes={names}"] if names and "/" not in names else []
    columns = "--format=%N|%P|%l|%G|%X|%Y|%Z|%m|%c|%f"
    try:
        listing = ask("sinfo", *where, *only, "--all", "--noheader", "--Node", columns)
        details = ask("scontrol", *where, "--all", "--oneliner", "show", "nodes")
    except SlurmError as error:
        raise BadInput(f"launcher=slurm: the nodes could not be listed: {error}") from None
    return parse_nodes(listing, details)


def parse_nodes(listing: str, details: str) -> list[Node]:
    """Read the output of sinfo and of `scontrol show nodes`, as `list_nodes` calls them."""
    detail_of = dict(re.findall(r"^NodeName=(\S+)(.*)", details, re.MULTILINE))
    nodes = []
    for name, partition, limit, gres, *counts, features in commands.rows(listing, 10):
        sockets, cores, threads, megabytes, cpus = (int(count.rstrip("+")) for count in counts)
        reserved = _reserved_cores(detail_of.get(name, ""), max(cpus // (sockets * cores), 1))
        gpus = commands.gpus_in(gres)
        declared = Declaration(sockets, cores, threads, megabytes, cpus, gpus, features, reserved)
        is_default, seconds = partition.endswith("*"), commands.seconds_in(limit)
        nodes.append(Node(name, partition.rstrip("*"), is_default, seconds, declared))
    return nodes


def _reserved_cores(detail: str, cpus_per_core: int) -> int:
    if count := re.search(r"\bCoreSpecCount=([1-9]\d*)", detail):
        return int(count[1])
    listed = re.search(r"\bCPUSpecList=([\d,-]+)", detail)
    return len({cpu // cpus_per_core for cpu in cpulist.parse(listed[1])}) if listed else 0


def learnt(launcher: Launcher, node: Node) -> Topology | None:
    """Return what an earlier job found on a node like this one, if any job has run on one."""
    with contextlib.suppress(OSError, msgspec.MsgspecError):
        found = msgspec.json.decode(_cache_file(launcher, node).read_bytes(), type=Topology)
        if not launcher.exclusive and len(found.cpus) > node.declared.cpus:
            return found.only([core.cpus[0] for core in found.cores])  # jobs must ask for cores
        return found
    return None


def remember(launcher: Launcher, machine: Machine) -> None:
    """Keep a job's view of its node for later plans, if it held all of it. Raises OSError."""
    if not launcher.exclusive or "exclusive" in options.given(launcher):
        return
    for node in list_nodes(options.first_cluster(launcher), machine.host)[:1]:
        path = _cache_file(launcher, node)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, msgspec.json.encode(machine.topology))


def _cache_file(launcher: Launcher, node: Node) -> Path:
    try:
        name = commands.configuration(options.first_cluster(launcher), ask).get("ClusterName")
    except SlurmError as error:
        raise OSError(f"the cluster's name is not known: {error}") from None
    narrowing = [options.given(launcher).get(option) for option in _NARROWING]
    identity = msgspec.json.encode([name, node.declared, narrowing, launcher.srun])
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "expt/nodes" / f"{hashlib.sha256(identity).hexdigest()[:16]}.json"
