"""What each rank of a launch gets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from expt import cpulist, limits
from expt.config.schema import Config, Placement
from expt.errors import BadKey
from expt.hardware.topology import NO_NODE, Gpu, Topology, grouped
from expt.placement import cores, gpus


@dataclass(frozen=True)
class RankPlan:
    rank: int
    local_rank: int
    machine: int
    """Its position among the launch's machines."""
    cpus: tuple[int, ...]
    bound: bool
    """False if the rank keeps the mask that it inherits."""
    memory_nodes: tuple[int, ...]
    interleave: bool
    gpus: tuple[Gpu, ...]
    visible_gpus: tuple[Gpu, ...]
    is_master: bool = False


def plan(config: Config, machines: Sequence[Topology], ranks: int | None = None) -> list[RankPlan]:
    """Every rank's CPUs, memory and GPUs. Raises BadInput if they do not fit.

    `ranks` is the number on each machine, if the caller has settled it.
    """
    placement = config.placement
    if placement.name == "gpu" and not placement.gpus_per_rank:
        raise BadKey(
            "placement.gpus_per_rank",
            "placement=gpu puts ranks next to their GPUs, and they have none. "
            "Add placement.gpus_per_rank=1.",
        )
    confined = [confine(topology, placement) for topology in machines]
    count = ranks or min(count_ranks(config, topology) for topology in confined)
    if count * len(machines) > limits.RANKS:
        raise BadKey("placement.ranks", f"makes more than the limit of {limits.RANKS:,} ranks.")
    has_master = config.workload.HAS_MASTER and count * len(machines) > 1
    plans: list[RankPlan] = []
    for index, topology in enumerate(confined):
        masters = int(has_master and index == 0)
        masks = cores.deal(config, topology, count, masters)
        node_of = {cpu: core.node for core in topology.cores for cpu in core.cpus}
        homes = {mask: sorted({node_of[cpu] for cpu in mask}) for mask in set(masks)}
        if placement.name == "gpu":
            workers = gpus.choose(count - masters, topology, placement.gpus_per_rank)
        else:
            worker_homes = [homes[mask] for mask in masks[masters:]]
            workers = gpus.nearest(worker_homes, topology, placement.gpus_per_rank)
        together = tuple(gpu for turn in zip(*workers, strict=True) for gpu in turn)
        for local, (mask, own) in enumerate(zip(masks, [()] * masters + workers, strict=True)):
            plans.append(
                RankPlan(
                    rank=len(plans),
                    local_rank=local,
                    machine=index,
                    cpus=mask,
                    bound=placement.name != "inherit" or _is_confined(placement),
                    memory_nodes=_memory(homes[mask], topology, placement),
                    interleave=placement.memory == "interleave",
                    gpus=own,
                    visible_gpus=together if own and _sees_all(config) else own,
                    is_master=local < masters,
                )
            )
    return plans


def confine(topology: Topology, placement: Placement) -> Topology:
    """The machine with only the cores that `placement.numa_node` and `.socket` allow."""
    kept = list(topology.cores)
    if placement.numa_node is not None:
        kept = [core for core in kept if core.node == placement.numa_node]
        if not kept:
            known = cpulist.render({core.node for core in topology.cores} - {NO_NODE})
            raise BadKey(
                "placement.numa_node",
                f"node {placement.numa_node} has no CPU that may be used. Choose from {known}.",
            )
    if placement.socket is not None:
        sockets = grouped(kept, lambda core: core.socket)
        if placement.socket >= len(sockets):
            choices = cpulist.render(range(len(sockets)))
            raise BadKey("placement.socket", f"there is no such socket. Choose from {choices}.")
        kept = sockets[placement.socket]
    return replace(topology, cores=tuple(kept))


def count_ranks(config: Config, topology: Topology) -> int:
    """The number of ranks on one machine, with `auto` and `fill` worked out."""
    placement, wanted = config.placement, cores.wanted_ranks(config)
    if isinstance(wanted, int):
        return wanted
    count = cores.fill(config, topology)
    if placement.gpus_per_rank:
        by_gpus = len(topology.gpus) // placement.gpus_per_rank + config.workload.HAS_MASTER
        count = min(count, by_gpus)
    return max(count, 1)


def _is_confined(placement: Placement) -> bool:
    return placement.numa_node is not None or placement.socket is not None


def _sees_all(config: Config) -> bool:
    if config.placement.gpu_visibility == "auto":  # such programs choose a GPU by their local rank
        return config.workload.OWN_CODE and config.workload.rendezvous_for(2) in ("mpi", "torch")
    return config.placement.gpu_visibility == "all"


def _memory(homes: list[int], topology: Topology, placement: Placement) -> tuple[int, ...]:
    """The NUMA nodes to bind a rank's pages to, given those of its CPUs. Empty binds nothing."""
    usable, confined = topology.memory_nodes, _is_confined(placement)
    unbound = placement.memory == "none" or placement.name == "inherit"
    if not usable or (unbound and not confined):
        return ()
    if placement.memory == "interleave" and not confined:
        return usable
    if placement.memory != "local":
        homes = sorted({core.node for core in topology.cores})
    nearest = (min(usable, key=lambda node: topology.distance(home, node)) for home in homes)
    return tuple(sorted(set(nearest)))
