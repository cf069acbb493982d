"""The settings that `expt tune` searches."""

import itertools
from collections.abc import Collection
from dataclasses import replace

from expt import frameworks, knobs
from expt.config.overrides import Axes, spell
from expt.config.request import Request, set_by_options
from expt.config.schema import Config, Trial, flattened, to_tree
from expt.config.study import Point
from expt.hardware.topology import Topology, grouped
from expt.knobs.base import ANY
from expt.placement import gpus
from expt.placement.cores import within_quota

_KNOBS = ("placement", *{key.partition(".")[0] for key in knobs.every()})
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


def widened(request: Request, config: Config, topology: Topology, installed: list[str]) -> Request:
    """Return `request` with an axis for each knob that the user neither fixed nor swept.

    `installed` names the libraries that can be preloaded.
    """
    taken = set(request.axes) | set(request.swept()) | set_by_options(request.axes, request.groups)
    framework = frameworks.for_trial(config)
    names = [one.name for one in frameworks.candidates(config)]
    for key, knob in knobs.every().items():
        if any(knob.VARIABLES.get(reader) in config.env for reader in (names[0], ANY)):
            taken.add(key)
    taken |= set(config.workload.unused_keys())
    cores, workload = within_quota(len(topology.cores), config.placement), config.workload
    domains = len(grouped(topology.cores, lambda core: (core.node, core.l3)))
    axes = _knob_axes(config, names, installed)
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
    exclude = request.exclude + [
        {key: [value for value in free[key] if value != knob.default()], other: list(values)}
        for key, knob in knobs.every().items()
        for other, values in knob.USELESS_WITH.items()
        if key in free
    ]
    if framework.name != frameworks.AUTO:
        return replace(request, axes=request.axes | free, cases=cases, exclude=exclude)
    own = [{x: free[x] for x in some if x in free} for some in axes_by_framework(config).values()]
    free = {name: values for name, values in free.items() if not any(name in x for x in own)}
    pools = {name: free.pop(name) for name in (INTRA_OP, OMP) if name in free}
    cases = [case | x for x in _by_runtime(own, pools, config) for case in cases]
    return replace(request, axes=request.axes | free, cases=cases, exclude=exclude)


def axes_by_framework(config: Config) -> dict[str, Axes]:
    """Return the knobs that are searched only for some frameworks, by the framework's name."""
    common = _knob_axes(config, [ANY])
    found = {one.name: _knob_axes(config, [one.name]) for one in frameworks.every()}
    return {name: {k: v for k, v in x.items() if k not in common} for name, x in found.items()}


def _knob_axes(config: Config, names: list[str], installed: Collection[str] = ()) -> Axes:
    """Return the values that the knobs offer for any of the frameworks with these names."""
    axes: Axes = {}
    for knob in (knob for name in names for knob in config.knobs(name)):
        if knob.ONLY_FOR not in ("", knob.framework):
            continue
        options = (replace(knob, value=value) for value in knob.values_to_try())
        if values := [
            x.value for x in options if not x.is_set or x.library() in (None, *installed)
        ]:
            axes.setdefault(knob.KEY, values)
    return axes


def _layouts(axes: Axes, config: Config, topology: Topology) -> list[Point]:
    """For a job that is not bound as typed: that, and each binding that makes a difference."""
    if not axes and config.placement.ranks in ("auto", 1):  # a launcher's ranks are unbound too
        return [{}]
    axes = {"placement": ["compact"]} | axes
    bound = [dict(zip(axes, x, strict=True)) for x in itertools.product(*axes.values())]

    def takes_every_cpu(layout: Point) -> bool:
        cpus = len(topology.cpus if layout.get("placement.smt") else topology.cores)
        is_whole = within_quota(cpus, config.placement) == len(topology.cpus)
        is_alone = layout.get("placement.ranks", config.placement.ranks) in ("auto", 1)
        return is_whole and is_alone and layout["placement"] != "gpu"

    ranks = {"placement.ranks": 1} if "placement.ranks" in axes else {}
    return [{"placement": "inherit"} | ranks, *itertools.filterfalse(takes_every_cpu, bound)]


def _share(layout: Point, config: Config, cores: int) -> int:
    """The number of cores that each rank of a layout has."""
    ranks = layout.get("placement.ranks", config.placement.ranks)
    return max(cores // ranks, 1) if isinstance(ranks, int) else cores


def _by_runtime(own: list[Axes], pools: Axes, config: Config) -> list[Point]:
    """The settings for a program of which it is not known yet what it loads, in parts.

    They are for any framework, for each that has knobs of its `own`, and for OpenMP alone.
    `pruning` closes the other parts after the first launch. A product would be many times larger.
    """
    usual = flattened(to_tree(config))
    unset = {x: [usual[x]] for axes in (*own, pools) for x in axes if usual[x] in axes[x]}
    for_any = unset | {name: values for name, values in pools.items() if name != OMP}
    parts = [for_any, *(for_any | axes for axes in own if axes)]
    parts += [unset | {OMP: pools[OMP][1:]}] if OMP in pools else []
    return [
        dict(zip(part, values, strict=True))
        for part in parts
        for values in itertools.product(*part.values())
    ]


def _doublings(most: int) -> list[int]:
    """The powers of two up to `most`."""
    return [1 << power for power in range(most.bit_length())]
