"""Giving each rank its GPUs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from expt.config.schema import Config
from expt.errors import BadKey
from expt.hardware.topology import NO_NODE, Gpu, Topology, grouped


def are_used(config: Config, topology: Topology) -> bool:
    """Whether a trial's ranks have GPUs on this machine."""
    return bool(config.placement.asked_gpus or (config.shares_out_gpus and topology.gpus))


def for_ranks(config: Config, topology: Topology, ranks: int) -> tuple[int, Topology]:
    """Return how many GPUs each rank gets, and the machine to take them from.

    Where `auto` finds more ranks than GPUs, that machine has each GPU several times.
    """
    if not (config.shares_out_gpus and topology.gpus):
        return config.placement.asked_gpus, topology
    if ranks <= len(topology.gpus):
        return len(topology.gpus) // ranks, topology
    return 1, replace(topology, gpus=tuple(islice(cycle(topology.gpus), ranks)))


def nearest(homes: Sequence[Sequence[int]], topology: Topology, each: int) -> list[tuple[Gpu, ...]]:
    """`each` GPUs for every rank, given the NUMA nodes that hold its CPUs.

    The closest pairs go first, so no rank takes a GPU that is another's only near one.
    """
    _require_enough(len(homes), each, topology)
    pairs = sorted(
        (min(topology.distance(home, gpu.node) for home in nodes), rank, position)
        for rank, nodes in enumerate(homes if each else ())
        for position, gpu in enumerate(topology.gpus)
    )
    owned: list[list[int]] = [[] for _ in homes]
    taken = set()
    for _, rank, position in pairs:
        if position not in taken and len(owned[rank]) < each:
            owned[rank].append(position)
            taken.add(position)
    return [tuple(topology.gpus[position] for position in sorted(own)) for own in owned]


def choose(ranks: int, topology: Topology, each: int) -> list[tuple[Gpu, ...]]:
    """`each` GPUs for every rank that has no CPUs yet, in the machine's order.

    Preferred are GPUs on a NUMA node with usable cores, and then sets that are on one node.
    """
    _require_enough(ranks, each, topology)
    with_cores = {core.node for core in topology.cores}
    near = [gpu for gpu in topology.gpus if gpu.node in with_cores]
    far = [gpu for gpu in topology.gpus if gpu.node not in with_cores]
    whole_sets: list[Gpu] = []
    left_over: list[Gpu] = []
    for on_node in grouped(near, lambda gpu: gpu.node):
        cut = len(on_node) - len(on_node) % each
        whole_sets += on_node[:cut]
        left_over += on_node[cut:]
    best_first = whole_sets + left_over + far
    sets = [tuple(best_first[rank * each : (rank + 1) * each]) for rank in range(ranks)]
    return sorted(sets, key=lambda own: topology.gpus.index(own[0]))


def far_from(cpus: Sequence[int], gpus: Sequence[Gpu], topology: Topology) -> list[Gpu]:
    """Those of the GPUs that are known to be on a NUMA node with none of these CPUs."""
    placed = [gpu for gpu in gpus if gpu.node != NO_NODE]
    if not placed:
        return []
    homes = {core.node for core in topology.only(cpus).cores} - {NO_NODE}
    return [gpu for gpu in placed if homes and gpu.node not in homes]


def _require_enough(ranks: int, each: int, topology: Topology) -> None:
    if each * ranks > len(topology.gpus):
        raise BadKey(
            "placement.gpus_per_rank",
            f"{ranks} ranks × {each} need {each * ranks} GPUs, "
            f"and there are {len(topology.gpus)}. Lower it or the ranks, or list GPUs that were "
            "not detected: launcher.gpus=[0,1].",
        )
