"""Splitting a machine into equal lanes, so that launches can run side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from expt.config.schema import Config
from expt.errors import BadInput, BadKey
from expt.hardware.topology import Core, Gpu, Topology
from expt.placement.gpus import match_nearest
from expt.placement.plan import RankPlan, confine, count_ranks, plan


@dataclass(frozen=True)
class Lane:
    """The cores and GPUs that one of several simultaneous launches holds."""

    cores: tuple[Core, ...]
    gpus: tuple[Gpu, ...]


def split(configs: Sequence[Config], topology: Topology) -> list[Lane]:
    """One lane for each of a pool's GPUs, or `launcher.parallel` of them."""
    launcher = configs[0].launcher
    is_pool = launcher.pools_gpus
    if is_pool and not topology.gpus:
        raise BadInput(
            "launcher=gpu_pool: no GPU was found. List them, launcher.gpus=[0,1], "
            "or use launcher.parallel=N for CPU trials."
        )
    count = _count(configs[0], topology)
    if count == 1:
        return [Lane(topology.cores, topology.gpus)]
    for placement in (config.placement for config in configs):
        is_fixed = placement.name == "explicit" or (placement.name == "inherit" and not is_pool)
        confined = {(p.numa_node, p.socket) for p in (placement, configs[0].placement)}
        if is_fixed or len(confined) > 1 or placement.nodes > 1:
            raise BadKey(
                "placement",
                "launches that run side by side cannot choose their own CPUs, NUMA "
                "nodes or machines. Use launcher=local without launcher.parallel.",
            )
    cores = confine(topology, configs[0].placement).cores
    if is_pool:
        return _around_gpus(replace(topology, cores=cores))
    if count > len(cores):
        raise BadKey("launcher.parallel", f"there are {len(cores)} cores, not {count}. Lower it.")
    if 0 < len(topology.gpus) < count and any(config.shares_out_gpus for config in configs):
        raise BadKey(
            "launcher.parallel",
            f"{count} launches at once need a GPU each, and there are {len(topology.gpus)}. "
            "Lower it, or measure on the CPU with placement.gpus_per_rank=0.",
        )
    size, each = len(cores) // count, len(topology.gpus) // count
    return [
        Lane(cores[n * size : (n + 1) * size], topology.gpus[n * each : (n + 1) * each])
        for n in range(count)
    ]


def _count(config: Config, topology: Topology) -> int:
    """How many lanes the machine is split into."""
    return len(topology.gpus) if config.launcher.pools_gpus else config.launcher.parallel or 1


def _around_gpus(topology: Topology) -> list[Lane]:
    """One lane for each GPU, with an equal share of the nearest cores."""
    cores, gpus = topology.cores, topology.gpus
    if len(cores) < len(gpus):
        return [Lane((cores[n % len(cores)],), (gpu,)) for n, gpu in enumerate(gpus)]
    distances = [[topology.distance(core.node, gpu.node) for core in cores] for gpu in gpus]
    shares = match_nearest(distances, len(cores) // len(gpus))
    return [
        Lane(tuple(cores[n] for n in share), (gpu,))
        for share, gpu in zip(shares, gpus, strict=True)
    ]


def needed(config: Config, topology: Topology) -> int:
    """How many lanes a launch takes."""
    if not config.launcher.pools_gpus:
        return 1
    ranks = count_ranks(config, confine(topology, config.placement))
    workers = ranks - (config.workload.HAS_MASTER and ranks > 1)
    each = config.placement.asked_gpus or config.shares_out_gpus
    return min(max(workers * each, 1), len(topology.gpus))


def plan_alone(config: Config, machines: Sequence[Topology]) -> list[RankPlan]:
    """The plan for a launch that has the machines to itself, and so takes their first lanes."""
    return plan_on(config, machines, split([config], machines[0])[: needed(config, machines[0])])


def plan_on(config: Config, machines: Sequence[Topology], lanes: Sequence[Lane]) -> list[RankPlan]:
    """The plan for a launch that holds these lanes of the first machine."""
    whole = machines[0]
    held = {core for lane in lanes for core in lane.cores}
    part = replace(
        whole,
        cores=tuple(core for core in whole.cores if core in held),
        gpus=tuple(gpu for lane in lanes for gpu in lane.gpus),
    )
    ranks = None
    if config.launcher.pools_gpus and config.takes_gpus:
        ranks = count_ranks(config, confine(whole, config.placement))
    if quota := config.placement.cpu_quota:
        placement = replace(config.placement, cpu_quota=quota * len(lanes) / _count(config, whole))
        config = replace(config, placement=placement)
    if len(part.cores) < len(whole.cores) and config.placement.socket:
        config = replace(config, placement=replace(config.placement, socket=0))
    return plan(config, [part, *machines[1:]], ranks)
