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
    keeps_gpus: bool = False
    """Whether it inherits the variables that select GPUs, or their absence, unchanged."""
    strict_memory: bool = False
    """Whether it is killed when its memory nodes are full. Otherwise it goes on to others."""

    @property
    def memory_policy(self) -> tuple[str, tuple[int, ...]]:
        """Its policy by numactl's name for it, and the nodes that the policy names."""
        if self.memory_nodes and (self.interleave or self.strict_memory):
            return "interleave" if self.interleave else "membind", self.memory_nodes
        # Old kernels can prefer only one node. Pages go to the node of their thread's CPU anyway.
        return (
            ("preferred", self.memory_nodes) if len(self.memory_nodes) == 1 else ("localalloc", ())
        )


def plan(config: Config, machines: Sequence[Topology], ranks: int | None = None) -> list[RankPlan]:
    """Every rank's CPUs, memory and GPUs. Raises BadInput if they do not fit.

    `ranks` is the number on each machine, if the caller has settled it.
    """
    placement = config.placement
    if placement.name == "gpu" and not all(gpus.are_used(config, one) for one in machines):
        advice = "Choose another" if config.shares_out_gpus else "Add placement.gpus_per_rank=1"
        raise BadKey(
            "placement.gpus_per_rank",
            f"placement=gpu puts ranks next to their GPUs, and they have none. {advice}.",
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
        homes = _homes(masks, topology)
        ranks_here = [
            RankPlan(
                rank=len(plans) + local,
                local_rank=local,
                machine=index,
                cpus=mask,
                bound=placement.name != "inherit" or _is_confined(placement),
                memory_nodes=_memory(homes[mask], topology, placement),
                interleave=placement.memory == "interleave",
                gpus=(),
                visible_gpus=(),
                is_master=local < masters,
                strict_memory=binds_strictly(config),
            )
            for local, mask in enumerate(masks)
        ]
        plans += ranks_here[:masters] + with_gpus(ranks_here[masters:], config, topology)
    return plans


def with_gpus(workers: Sequence[RankPlan], config: Config, topology: Topology) -> list[RankPlan]:
    """Return one machine's ranks, each with the GPUs that the config gives it there."""
    each, machine = gpus.for_ranks(config, topology, len(workers) or 1)
    if config.placement.name == "gpu" and each:
        owned = gpus.choose(len(workers), machine, each)
    else:
        homes = _homes([rank.cpus for rank in workers], topology)
        owned = gpus.nearest([homes[rank.cpus] for rank in workers], machine, each)
    in_turn = [gpu for turn in zip(*owned, strict=True) for gpu in turn]
    together = tuple(dict.fromkeys([*in_turn, *(topology.gpus if config.shares_out_gpus else ())]))
    is_all = config.shares_out_gpus and (len(workers) == 1 or not topology.gpus)
    return [
        replace(
            rank,
            gpus=own,
            visible_gpus=together if own and _sees_all(config) else own,
            keeps_gpus=is_all and not _selects_gpus(config),
        )
        for rank, own in zip(workers, owned, strict=True)
    ]


def binds_strictly(config: Config) -> bool:
    """Whether a rank's pages may never leave its nodes, as that would spoil a built-in's figure."""
    return config.placement.memory == "bind" or not config.workload.OWN_CODE


def _selects_gpus(config: Config) -> bool:
    """Whether the launcher's keys give a launch other GPUs than the shell sees."""
    launcher = config.launcher
    return launcher.gpus is not None or launcher.pools_gpus or (launcher.parallel or 1) > 1


def _homes(masks: Sequence[cores.Mask], topology: Topology) -> dict[cores.Mask, list[int]]:
    """The NUMA nodes that hold each mask's CPUs."""
    node_of = {cpu: core.node for core in topology.cores for cpu in core.cpus}
    return {mask: sorted({node_of.get(cpu, NO_NODE) for cpu in mask}) for mask in set(masks)}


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
    if gpus.are_used(config, topology):
        by_gpus = len(topology.gpus) // (placement.asked_gpus or 1) + config.workload.HAS_MASTER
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
    is_inherited = placement.name == "inherit" and placement.memory == "local"
    unbound = placement.memory == "none" or is_inherited
    if not usable or (unbound and not confined):
        return ()
    if placement.memory == "interleave" and not confined:
        return usable
    if placement.memory not in ("local", "bind"):
        homes = sorted({core.node for core in topology.cores})
    nearest = (min(usable, key=lambda node: topology.distance(home, node)) for home in homes)
    return tuple(sorted(set(nearest)))
