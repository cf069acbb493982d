"""The settings that `expt tune` searches."""

import itertools
from dataclasses import replace

from expt import frameworks
from expt.config.overrides import Axes, spell
from expt.config.request import Request, set_by_options
from expt.config.schema import Config, Trial, flattened, to_tree
from expt.config.study import Point
from expt.hardware.allocators import named_in
from expt.hardware.topology import Topology, grouped
from expt.placement import environment, gpus
from expt.placement.cores import within_quota

_KNOBS = ("placement", "threading", "precision", "runtime")
_DEALING = ("placement", "placement.ranks", "placement.smt", "placement.cpus_per_rank")
"""The keys that have expt deal cores to ranks."""
INTRA_OP, OMP = "threading.intra_op", "threading.omp"


def stock(request: Request) -> Point:
    """The point that runs with no tuning: fixed keys as given, swept knobs at their defaults."""
    swept, first = request.swept(), request.points()[0]
    return {name: v for name, v in first.items() if not (name in swept and name.startswith(_KNOBS))}


def named_stock(trial: Trial, others: list[Trial]) -> Trial:
    """The trial with the default settings, showing its value of each key that the others vary."""
    values = flattened(to_tree(trial.config)) | trial.choices
    keys = dict.fromkeys(key for other in others for key in other.varied)
    return replace(trial, name="stock", varied={key: spell(values.get(key)) for key in keys})


def widened(request: Request, config: Config, topology: Topology, allocators: list[str]) -> Request:
    """`request` with an axis for each knob that the user neither fixed nor swept."""
    taken = set(request.axes) | set(request.swept()) | set_by_options(request.axes, request.groups)
    framework = frameworks.for_trial(config)
    taken |= {key for variable, key in framework.key_variables.items() if variable in config.env}
    taken |= {OMP} if "OMP_NUM_THREADS" in config.env else set()
    taken |= set(config.workload.unused_keys())
    cores, workload = within_quota(len(topology.cores), config.placement), config.workload
    domains = len(grouped(topology.cores, lambda core: (core.node, core.l3)))
    axes: Axes = {
        **framework.knobs(config),
        **_allocation_axes(config, allocators),
    }
    on_gpu, fills_cpus = gpus.are_used(config, topology), frameworks.fills_cpus(config)
    can_split = not (workload.program() or on_gpu)
    if can_split and not taken & {"placement.ranks", "placement.cpus"}:
        counts = {cores // share for share in _doublings(cores)} | {1, min(domains, cores)}
        axes["placement.ranks"] = sorted({n + (workload.HAS_MASTER and n == 1) for n in counts})
    else:
        ranks = config.placement.ranks if isinstance(config.placement.ranks, int) else 1
        asked = config.placement.cpus_per_rank
        share = cores // ranks if asked == "auto" else asked
        counts = {share // part for part in _doublings(max(share, 1))} - {0}
        is_unbound = config.placement.name == "inherit"
        if fills_cpus and not (is_unbound and share < len(topology.cpus)):
            counts -= {share}  # that is what 0 comes to
        axes[INTRA_OP] = [0, *sorted(counts)]
        if framework.name == frameworks.AUTO and not workload.TIMES_STEPS:
            axes[OMP] = axes[INTRA_OP]  # a command may use no framework at all
    if domains > 1:
        axes["placement"] = ["compact", "spread"]
        if on_gpu:
            axes["placement"].append("gpu")
    if any(len(core.cpus) > 1 for core in topology.cores):
        axes["placement.smt"] = [False, True]
    free = {name: values for name, values in axes.items() if name not in taken}
    layouts: list[Point] = [{}]
    if config.placement.name == "inherit" and not taken & set(_DEALING):
        layouts = _layouts({x: free.pop(x) for x in _DEALING if x in free}, config, topology)
    if not fills_cpus and INTRA_OP not in (*taken, *free):
        layouts = [x | {INTRA_OP: n} for x in layouts for n in (0, _share(x, config, cores))]
    cases = [case | layout for layout in layouts for case in request.cases or [{}]]
    # glibc's huge pages mean nothing to another allocator.
    useless = [{"runtime.hugepages": True, "runtime.allocator": ["tcmalloc", "jemalloc"]}]
    exclude = request.exclude + (useless if "runtime.hugepages" in free else [])
    if framework.name != frameworks.AUTO:
        return replace(request, axes=request.axes | free, cases=cases, exclude=exclude)
    own = {name: free.pop(name) for name in framework.knobs(config) if name in free}
    pools = {name: free.pop(name) for name in (INTRA_OP, OMP) if name in free}
    cases = [case | x for x in _by_runtime(own, pools, config) for case in cases]
    return replace(request, axes=request.axes | free, cases=cases, exclude=exclude)


def _allocation_axes(config: Config, installed: list[str]) -> Axes:
    """The allocators to try. `system` is whichever the shell preloads, if it preloads one."""
    own = named_in(environment.kept_from_shell(config, {}).get("LD_PRELOAD", ""))
    axes: Axes = {"runtime.allocator": ["system", *(name for name in installed if name != own)]}
    return axes | ({"runtime.hugepages": [False, True]} if own == "system" else {})


def _layouts(axes: Axes, config: Config, topology: Topology) -> list[Point]:
    """For a job that is not bound as typed: that, and each binding that makes a difference."""
    if not axes:
        return [{}]
    axes = {"placement": ["compact"]} | axes
    bound = [dict(zip(axes, x, strict=True)) for x in itertools.product(*axes.values())]

    def takes_every_cpu(layout: Point) -> bool:
        cpus = len(topology.cpus if layout.get("placement.smt") else topology.cores)
        is_whole = within_quota(cpus, config.placement) == len(topology.cpus)
        return is_whole and layout.get("placement.ranks", 1) == 1 and layout["placement"] != "gpu"

    ranks = {"placement.ranks": 1} if "placement.ranks" in axes else {}
    return [{"placement": "inherit"} | ranks, *itertools.filterfalse(takes_every_cpu, bound)]


def _share(layout: Point, config: Config, cores: int) -> int:
    """The number of cores that each rank of a layout has."""
    ranks = layout.get("placement.ranks", config.placement.ranks)
    return max(cores // ranks, 1) if isinstance(ranks, int) else cores


def _by_runtime(own: Axes, pools: Axes, config: Config) -> list[Point]:
    """The settings for a program of which it is not known yet what it loads, in three parts.

    They are for any framework, for the one whose `own` knobs are given, and for OpenMP alone.
    `pruning` closes two of the parts after the first launch. A product would be many times larger.
    """
    usual = flattened(to_tree(config))
    unset = {name: [usual[name]] for name, values in (own | pools).items() if usual[name] in values}
    for_any = unset | {name: values for name, values in pools.items() if name != OMP}
    parts = [for_any, *([for_any | own] if own else [])]
    parts += [unset | {OMP: pools[OMP][1:]}] if OMP in pools else []
    return [
        dict(zip(part, values, strict=True))
        for part in parts
        for values in itertools.product(*part.values())
    ]


def _doublings(most: int) -> list[int]:
    """The powers of two up to `most`."""
    return [1 << power for power in range(most.bit_length())]
