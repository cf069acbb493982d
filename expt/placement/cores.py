"""Dealing one machine's cores to ranks: the placements."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Literal, NamedTuple

from expt import cpulist
from expt.config.schema import Config, Placement
from expt.errors import BadKey
from expt.hardware.topology import NO_NODE, Core, Gpu, Topology, grouped
from expt.placement import gpus

Mask = tuple[int, ...]


class Slot(NamedTuple):
    """A CPU that a rank can be given."""

    cpu: int
    core: Core


_LEVELS: dict[str, Callable[[Slot], Hashable]] = {
    "socket": lambda slot: slot.core.socket,
    "numa": lambda slot: slot.core.node,
    "chiplet": lambda slot: (slot.core.node, slot.core.l3),
    "core": lambda slot: slot.core.cpus,
}


def wanted_ranks(config: Config) -> int | Literal["fill"]:
    """The number of ranks on each machine that a trial asks for, with `auto` worked out."""
    placement = config.placement
    if placement.name == "explicit":
        return len(placement.cpus)
    if placement.ranks != "auto":
        return placement.ranks
    # A pool runs launches side by side; filling it with one launch's ranks would defeat that.
    fills_pool = config.workload.RANKS == "fill" and config.launcher.pools_gpus
    return 1 if fills_pool else config.workload.RANKS


def within_quota(cpus: int, placement: Placement) -> int:
    """How many of this many CPUs can be kept busy without being throttled. At least one."""
    if placement.cpu_quota is None:
        return cpus
    return min(cpus, max(math.floor(placement.cpu_quota), 1))


def fill(config: Config, topology: Topology) -> int:
    """The number of ranks that fit in the machine's cores and its CPU quota."""
    placement = config.placement
    masters = int(config.workload.HAS_MASTER and placement.nodes == 1)  # only one node has it
    slots = _slots(topology, placement)
    usable = within_quota(len(slots), placement) - masters
    size = _asked_size(placement) or config.threading.intra_op
    if placement.name in ("chiplet", "numa"):
        totals = itertools.accumulate(map(len, _domains(slots[masters:], placement.name)))
        workers = sum(total <= usable for total in totals)
    elif size:
        workers = usable // size
    elif placement.name == "gpu":
        workers = usable  # the caller lowers it to what the GPUs allow
    else:
        workers = 1
    return max(workers, 1) + masters


def deal(config: Config, topology: Topology, ranks: int, masters: int = 0) -> list[Mask]:
    """Each rank's CPUs. A master takes the first core, and the rest are dealt without it."""
    placement = config.placement
    if placement.name == "explicit":
        return _explicit(placement, topology)
    if placement.name == "inherit":
        return [topology.cpus] * ranks
    slots = _slots(topology, placement)
    first, ranks = [_mask(slots[:1])] * masters, ranks - masters
    slots = slots[masters:] or slots
    if not ranks:
        return first
    # A pool's launch may hold more GPUs than cores. Its ranks then share what there is.
    crowded = config.launcher.pools_gpus and ranks > len(slots) and not _asked_size(placement)
    if placement.name == "shared" or crowded:
        return first + [_mask(slots)] * ranks
    if placement.name in ("chiplet", "numa"):
        domains = _domains(slots, placement.name)
        if ranks > len(domains):
            raise BadKey(
                "placement.ranks",
                f"placement={placement.name} has room for {len(domains)}, "
                f"not {ranks}. Lower it, or use placement=compact.",
            )
        return first + [_mask(domain) for domain in domains[:ranks]]
    usable = within_quota(len(slots) + masters, placement) - masters
    size = _size(config, len(slots), usable, ranks)
    if placement.name == "gpu":
        each, machine = gpus.for_ranks(config, topology, ranks)
        owned = gpus.choose(ranks, machine, each)
        if not _asked_size(placement) and not _is_sized_by_threads(config):
            size = min(size, _local_size(slots, owned))
        return first + [_mask(share) for share in _near_gpus(slots, owned, size, topology)]
    arrange = _compact if placement.name == "compact" else _spread
    return first + [_mask(share) for share in arrange(slots, ranks, size)]


def _slots(topology: Topology, placement: Placement) -> list[Slot]:
    width = None if placement.smt else 1
    slots = [Slot(cpu, core) for core in topology.cores for cpu in core.cpus[:width]]
    if placement.name == "shared" and placement.socket is None:
        return min(_domains(slots, "numa"), key=lambda domain: domain[0].core.node)
    return slots


def _domains(slots: list[Slot], level: str) -> list[list[Slot]]:
    if level == "chiplet":
        return grouped(slots, lambda slot: slot.core.l3)
    placed = [slot for slot in slots if slot.core.node != NO_NODE]
    return grouped(placed or slots, _LEVELS[level])


def _asked_size(placement: Placement) -> int:
    return 0 if placement.cpus_per_rank == "auto" else placement.cpus_per_rank


def _is_sized_by_threads(config: Config) -> bool:
    return wanted_ranks(config) == "fill" and config.threading.intra_op > 0


def _size(config: Config, available: int, usable: int, ranks: int) -> int:
    """Each rank's number of CPUs. Unless it was asked for, all ranks fit in `usable`."""
    size = _asked_size(config.placement)
    if not size and _is_sized_by_threads(config):
        size = min(config.threading.intra_op, usable // ranks)
    size = size or max(usable // ranks, 1)
    if size * ranks > available:
        name = "cpus_per_rank" if _asked_size(config.placement) else "ranks"
        raise BadKey(
            f"placement.{name}",
            f"{ranks} × {size} needs {size * ranks} separate CPUs, and there are "
            f"{available}. Lower it, or let ranks overlap with placement=shared.",
        )
    return size


def _mask(slots: list[Slot]) -> Mask:
    return tuple(sorted(slot.cpu for slot in slots))


def _compact(slots: list[Slot], ranks: int, size: int) -> list[list[Slot]]:
    """Pack within the smallest kind of domain in which all the ranks fit."""
    for domains in (*(grouped(slots, _LEVELS[x]) for x in ("chiplet", "numa", "socket")), [slots]):
        shares = [d[n : n + size] for d in domains for n in range(0, len(d) - size + 1, size)]
        if len(shares) >= ranks:
            break
    return shares[:ranks]


def _spread(slots: list[Slot], ranks: int, size: int, depth: int = 0) -> list[list[Slot]]:
    """Split the ranks evenly between sockets, then NUMA nodes, L3 domains and cores."""
    if ranks == 1:
        return _compact(slots, 1, size)
    domains = grouped(slots, list(_LEVELS.values())[depth]) if depth < len(_LEVELS) else []
    domains = [domain for domain in domains if len(domain) >= size]
    room = [len(domain) // size for domain in domains]
    if sum(room) < ranks:
        stride, width = len(slots) // ranks, len(slots[0].core.cpus)
        stride = max(size, stride - stride % width if slots[0].core == slots[1].core else stride)
        return [slots[n * stride : n * stride + size] for n in range(ranks)]
    return [
        share
        for domain, count in zip(domains, _evenly(ranks, room), strict=True)
        for share in (_spread(domain, count, size, depth + 1) if count else ())
    ]


def _local_size(slots: list[Slot], owned: list[tuple[Gpu, ...]]) -> int:
    """The most CPUs that every rank can have on its GPUs' own NUMA nodes. At least one."""
    cpus_on = Counter(slot.core.node for slot in slots)
    gpus_on = Counter(gpu.node for own in owned for gpu in own if gpu.node != NO_NODE)
    shares = [cpus_on[node] // count for node, count in gpus_on.items() if cpus_on[node]]
    return max(min(shares, default=len(slots)) * len(owned[0]), 1)


def _near_gpus(
    slots: list[Slot], owned: list[tuple[Gpu, ...]], size: int, topology: Topology
) -> list[list[Slot]]:
    """Share each NUMA node's CPUs equally between its GPUs, then fill up with the nearest left."""
    shares: list[list[Slot]] = [[] for _ in owned]
    for_each_gpu = math.ceil(size / len(owned[0]))
    pairs = [(rank, gpu) for rank, own in enumerate(owned) for gpu in own if gpu.node != NO_NODE]
    for on_node in grouped(pairs, lambda pair: pair[1].node):
        local = [slot for slot in slots if slot.core.node == on_node[0][1].node]
        width = min(for_each_gpu, max(len(local) // len(on_node), 1))
        for (rank, _), block in zip(on_node, _compact(local, len(on_node), width), strict=False):
            shares[rank] += block[: size - len(shares[rank])]
    taken = {slot for share in shares for slot in share}
    for share, own in zip(shares, owned, strict=True):
        free = [slot for slot in slots if slot not in taken]
        free.sort(key=lambda slot: min(topology.distance(slot.core.node, gpu.node) for gpu in own))
        share += free[: size - len(share)]
        taken.update(share)
    return shares


def _evenly(ranks: int, room: list[int]) -> list[int]:
    """How many ranks each domain gets, in proportion to the number that it has room for."""
    counts = [0] * len(room)
    if ranks <= len(room):
        for rank in range(ranks):
            counts[rank * len(room) // ranks] = 1
        return counts
    emptiest = [(0.0, index) for index in range(len(room))]
    for _ in range(ranks):
        index = emptiest[0][1]
        counts[index] += 1
        heapq.heapreplace(emptiest, (counts[index] / room[index], index))
    return counts


def _explicit(placement: Placement, topology: Topology) -> list[Mask]:
    masks = [cpulist.parse(entry) for entry in placement.cpus]
    if outside := set().union(*masks) - set(topology.cpus):
        raise BadKey(
            "placement.cpus",
            f"{cpulist.render(outside)} may not be used here. "
            f"Choose from {cpulist.render(topology.cpus)}.",
        )
    return masks
