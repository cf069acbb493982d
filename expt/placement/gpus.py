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
    """Return `each` GPUs for every rank, given the NUMA nodes that hold its CPUs."""
    _require_enough(len(homes), each, topology)
    offered = topology.gpus if each else ()
    distances = [
        [min(topology.distance(home, gpu.node) for home in nodes) for gpu in offered]
        for nodes in homes
    ]
    return [tuple(offered[position] for position in own) for own in match_nearest(distances, each)]


def match_nearest(distances: Sequence[Sequence[float]], each: int) -> list[list[int]]:
    """Give each row of a table of distances `each` columns of its own, and return their positions.

    The closest pairs go first, so no row takes a column that is another's only near one.
    """
    pairs = sorted(
        (x, row, column) for row, xs in enumerate(distances) for column, x in enumerate(xs)
    )
    owned: list[list[int]] = [[] for _ in distances]
    taken = set()
    for _, row, column in pairs:
        if column not in taken and len(owned[row]) < each:
            owned[row].append(column)
            taken.add(column)
    return [sorted(own) for own in owned]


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
