"""The sizes at which `expt scale` measures a job."""

from dataclasses import dataclass, replace

from expt import schedulers
from expt.config.request import Request
from expt.config.schema import Config
from expt.config.study import Point
from expt.driver import composing, planning
from expt.driver.composing import Arguments
from expt.errors import BadInput, BadKey
from expt.placement import cores, gpus
from expt.placement.plan import confine
from expt.store.scaling import VERB

NODES, RANKS = "placement.nodes", "placement.ranks"
CPUS, GPUS = "placement.cpus_per_rank", "placement.gpus_per_rank"

_MOST_NODES_UNASKED = 8


@dataclass(frozen=True)
class SizedArguments(Arguments):
    """Arguments whose sweep is over the job's sizes."""

    def request(self) -> Request:
        asked = super().request()
        if others := [key for key in asked.swept() if key not in (NODES, RANKS, CPUS, GPUS)]:
            raise BadKey(
                others[0],
                f"`expt scale` varies only {NODES}, {RANKS}, {CPUS} and {GPUS}. Give it one value.",
            )
        points = asked.points()
        config = composing.frozen(asked, points[:1], self.vault)[0].config
        node = _Node(config)
        if not asked.swept():
            asked = replace(asked, cases=_doubled(config, node, set(asked.axes)))
        return replace(asked, axes=_for_each_rank(asked, config, node) | asked.axes)

    def command_line(self) -> list[str]:
        return [VERB, *super().command_line()]


class _Node:
    """What a job can use of one machine."""

    def __init__(self, config: Config) -> None:
        topology = confine(planning.target_of(config).topologies[0], config.placement)
        cpus = len(topology.cpus if config.placement.smt else topology.cores)
        self.cores = cores.within_quota(cpus, config.placement)
        there = len(topology.gpus) if gpus.are_used(config, topology) else 0
        self.gpus = min(
            there, schedulers.find(config.launcher).gpus_asked(config.launcher) or there
        )


def _doubled(config: Config, node: _Node, given: set[str]) -> list[Point]:
    """Return sizes that fill one node and then several, in whichever keys the user left open."""
    placement, sizes = config.placement, list[Point]()
    if _is_distributed(config, given):
        typed = placement.ranks if isinstance(placement.ranks, int) else 1
        by_cores = node.cores // (
            1 if placement.cpus_per_rank == "auto" else placement.cpus_per_rank
        )
        fitting = min(by_cores, node.gpus // (placement.asked_gpus or 1)) if node.gpus else by_cores
        nodes = placement.nodes
        if nodes == 1 and NODES not in given:
            most = schedulers.find(config.launcher).most_nodes(config.launcher)
            nodes = min(most, _MOST_NODES_UNASKED)
        adds_nodes = nodes > 1 and NODES not in given
        ranks = _doublings(typed if placement.nodes > 1 and adds_nodes else max(fitting, typed))
        sizes = [{} if RANKS in given else {RANKS: n} for n in ranks[-1 if RANKS in given else 0 :]]
        if adds_nodes:
            full = [sizes[-1] | {NODES: n} for n in _doublings(nodes)[1:]]
            sizes = [*(size | {NODES: 1} for size in sizes), *full]
    if len(sizes) < 2 and placement.ranks in ("auto", 1):
        key, most = (GPUS, node.gpus) if node.gpus > 1 else (CPUS, node.cores)
        sizes = [] if key in given else [{key: n} for n in _doublings(most)]
    if len(sizes) < 2:
        raise BadInput(
            f"There is only one size to measure. Name several, as in {CPUS}=1,2,4 or "
            f"{RANKS}=1,2,4, or add launcher=slurm for more nodes."
        )
    return sizes


def _is_distributed(config: Config, given: set[str]) -> bool:
    """Whether more ranks would share the work. `srun` or `mpirun` of one task is no sign of it."""
    rendezvous, placement = config.workload.rendezvous_for(2), config.placement
    is_one_task = rendezvous == "mpi" and (placement.nodes, placement.ranks) == (1, 1)
    return rendezvous != "none" and not (is_one_task and not given & {"workload.rendezvous", RANKS})


def _for_each_rank(asked: Request, config: Config, node: _Node) -> dict[str, list[object]]:
    """Return keys that give a rank the same share at every size: what it has at the largest.

    Otherwise one rank would have the whole node, and more ranks would bring nothing new.
    """
    counts = {point.get(RANKS) for point in asked.points()}
    numbers = [count for count in counts if isinstance(count, int)]
    typed, fixed = config.placement.ranks, dict[str, list[object]]()
    most = max(numbers, default=typed if isinstance(typed, int) else 1)
    is_open = node.gpus >= most and config.placement.gpus_per_rank == "auto"
    is_open &= all(GPUS not in point for point in asked.points())
    if is_open and config.workload.rendezvous_for(2) == "torch":  # such a rank uses one
        fixed[GPUS] = [1]
    if len(counts) < 2 or len(numbers) < len(counts):
        return fixed
    if is_open:
        fixed.setdefault(GPUS, [node.gpus // most])
    if most > node.cores:
        return fixed | {"placement": ["inherit"]}
    is_sized = asked.axes.get("placement", ["compact"])[0] in ("compact", "spread", "gpu")
    if is_sized and config.placement.cpus_per_rank == "auto":
        fixed[CPUS] = [node.cores // most]
    return fixed


def _doublings(most: int) -> list[int]:
    """Return the powers of two below `most`, and `most`."""
    return [*(1 << power for power in range((max(most, 1) - 1).bit_length())), max(most, 1)]
