"""What a sweep will do, worked out before anything is created. It is the last check of input."""

import contextlib
import functools
import logging
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from expt import schedulers
from expt.config import unused
from expt.config.schema import Config, Trial
from expt.errors import BadInput, BadKey
from expt.execution import estimate
from expt.execution.launch import outcome
from expt.execution.plans import SweepPlan, Target, TrialPlan
from expt.execution.start import mpi
from expt.hardware import allocators, gpus, load, machine
from expt.hardware.topology import grouped
from expt.notes import Note
from expt.placement import cores, environment, lanes
from expt.placement import spec as specs
from expt.placement.gpus import far_from
from expt.placement.plan import confine
from expt.placement.spec import LaunchSpec
from expt.search.budget import LEAST_AUTO_SECONDS
from expt.workloads.base import Workload

_log = logging.getLogger(__name__)


def target_of(config: Config, nodes: int = 1) -> Target:
    """The machines that `placement.topology` describes, else the scheduler's."""
    scheduler, path = schedulers.find(config.launcher), config.placement.topology
    if not path:
        return scheduler.describe(config.launcher, nodes)
    topology = gpus.restricted(machine.described(Path(path).expanduser()), config.launcher.gpus)
    hosts = [f"node{n}" for n in range(nodes)]
    return Target([topology] * nodes, hosts, path, binds_ranks=scheduler.is_remote)


def cpu_quota_of(config: Config) -> float | None:
    """The cgroup quota that a new sweep's launches will run under, as far as is known here."""
    if load.quota() is None:  # spares asking a scheduler for its machines
        return None
    # A login node's quota is not its compute nodes', nor that of a machine in a file.
    return target_of(config).topologies[0].cpu_quota


def facts_of(config: Config) -> dict[str, int | str]:
    """The values of a study's `${machine.*}`. Under a CPU quota, only that many cores count."""
    topology = confine(target_of(config).topologies[0], config.placement)
    limited = replace(config.placement, cpu_quota=config.placement.cpu_quota or topology.cpu_quota)
    usable = cores.within_quota(len(topology.cores), limited)
    topology = replace(topology, cores=topology.cores[:usable])
    sockets = grouped(topology.cores, lambda core: core.socket)
    chiplets = grouped(topology.cores, lambda core: core.l3)
    return {
        "cores": len(topology.cores),
        "socket_cores": len(sockets[0]),
        "chiplets": len(chiplets),
        "chiplet_cores": min(map(len, chiplets)),
        "gpus": len(topology.gpus),
        "python": config.launcher.python or sys.executable,
    }


class Planner:
    """Plans the trials of one sweep, describing each of its machines only once."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._configs = [trial.config for trial in trials]
        self._targets: dict[str | None, tuple[Target, list[lanes.Lane]]] = {}

    def plan(self, trial: Trial) -> TrialPlan:
        config = trial.config
        target, split = self.target(config)
        topologies = target.topologies[: config.placement.nodes]
        if target.counts_only:
            config = _without_domains(config)
        count = lanes.needed(config, topologies[0])
        held = [split[(trial.index * count + n) % len(split)] for n in range(count)]
        spec = specs.build(
            config,
            lanes.plan_on(config, topologies, held),
            target.hosts,
            find_library=functools.partial(_find_library, config),
            inherited=os.environ,
            scheduler_binds=target.binds_ranks,
        )
        _log.debug("%s: %s", trial.name, spec)
        config.workload.check_runnable(len(spec.ranks))
        if target.is_here:
            _require_programs(config, spec)
        resolved = outcome.resolved(config, [outcome.planned_rank(rank, "") for rank in spec.ranks])
        seconds = estimate.launch_seconds(config, warm=spec.fork_server is not None)
        return TrialPlan(trial, target, spec, resolved, seconds)

    def target(self, config: Config) -> tuple[Target, list[lanes.Lane]]:
        if (path := config.placement.topology) not in self._targets:
            target = target_of(config, max(other.placement.nodes for other in self._configs))
            self._targets[path] = target, lanes.split(self._configs, target.topologies[0])
        return self._targets[path]


def plan_sweep(trials: Sequence[Trial], *, searching: bool = False) -> SweepPlan:
    """Every trial's plan, with notes for the user. Raises BadInput if a trial cannot run."""
    planner, plans = Planner(trials), []
    for trial in trials:
        try:
            plans.append(planner.plan(trial))
        except BadInput as error:
            raise BadInput(
                f"{error}\n(in {trial.name})" if len(trials) > 1 else str(error), key=error.key
            ) from None
    config = trials[0].config
    width = len(planner.target(config)[1])
    notes = [note for plan in plans for note in _notes(plan)]
    notes += [note for plan in plans for note in _quota_notes(plan)]
    notes += [note for plan in plans for note in _far_gpu_notes(plan, planner)]
    idle = unused.key_notes(
        [trial.config for trial in trials],
        searching=searching,
        in_allocation=plans[0].target.binds_ranks,
        has_gpus=any(rank.gpus for plan in plans for rank in plan.spec.ranks),
    )
    notes += idle
    notes += _shell_notes(plans)
    at_once = min(config.launcher.parallel or width, width)
    budget = LEAST_AUTO_SECONDS if config.tune.budget == "auto" else config.tune.budget
    return SweepPlan(
        plans, at_once, list(dict.fromkeys(notes)), idle, budget if searching else None
    )


def _without_domains(config: Config) -> Config:
    """Return a config of the same size that can be planned without knowing L3 and NUMA domains."""
    placement = replace(config.placement, numa_node=None)
    if placement.name in ("chiplet", "numa") and isinstance(placement.ranks, int):
        placement = replace(placement, name="compact", cpus_per_rank="auto")
    return replace(config, placement=placement)


def _find_library(config: Config, name: str) -> str | None:
    """Return a library's path, or its bare name if set-up lines or another machine may have it."""
    may_be_elsewhere = config.launcher.setup or config.placement.topology
    return allocators.find(name) or (allocators.library_name(name) if may_be_elsewhere else None)


def _require_programs(config: Config, spec: LaunchSpec) -> None:
    if spec.rendezvous == "mpi" and not mpi.find_mpiexec(config.launcher):
        raise BadKey("launcher.mpiexec", "no mpiexec was found. Install mpich, or give its path.")
    if spec.program is None:
        return
    program = spec.program.argv[0]
    if "${" not in program and not shutil.which(program, path=config.env.get("PATH")):
        advice = "Give each argument apart, with no quotes" if " " in program else "Check its name"
        if os.path.isfile(program):
            advice = "Put its interpreter first, or make it executable and write ./ before it"
        raise BadKey("workload.argv", f"{program!r} is not a program that can be run. {advice}.")


def _notes(plan: TrialPlan) -> Iterator[Note]:
    config, topology = plan.trial.config, plan.target.topologies[0]
    if topology.gpus and not config.takes_gpus:
        yield Note("hidden_gpus", _why_gpus_are_hidden(plan.trial, len(topology.gpus)))
    placement = config.placement
    uses_domains = placement.name in ("spread", "chiplet", "numa", "gpu", "shared")
    if plan.target.counts_only and (uses_domains or placement.numa_node is not None):
        yield Note(
            "assumed_topology",
            "sinfo tells no L3 domains or NUMA nodes, so this plan and a study's sizes assume one "
            "a socket. Ranks are placed again on the node; placement.topology shows how.",
        )
    if mpi.spans_nodes_on_the_wheel(plan.spec):
        yield Note(
            "mpi_wheel",
            "Between nodes, the mpich wheel may use plain sockets. For your interconnect's "
            "communication times, use the site's MPI: see docs/install.md.",
        )
    if uses_domains and not config.launcher.exclusive:
        yield Note(
            "shared_node",
            f"On a shared node, placement={placement.name} deals only the CPUs granted.",
        )
    if not isinstance(config.workload, Workload):
        return
    first = [rank for rank in plan.spec.ranks if rank.machine == 0 and not rank.gpus]
    threads = config.threading.intra_op
    sizes = {n: config.workload.memory_bytes(threads or n, n) for n in {len(r.cpus) for r in first}}
    needed = sum(sizes[len(rank.cpus)] for rank in first)
    needed //= 1 if config.precision.name == "float32" else 2
    nodes = {node for rank in first for node in rank.memory_nodes or topology.memory_nodes}
    room = sum(node.memory_bytes or 0 for node in topology.nodes if node.id in nodes)
    if needed > room > 0:
        yield Note(
            "too_large",
            f"The tensors of {plan.trial.name} need about {needed / 1e9:,.1f} GB and will not fit "
            f"in its {room / 1e9:,.1f} GB of memory. Lower its batch or size.",
        )


def _why_gpus_are_hidden(trial: Trial, gpus: int) -> str:
    if trial.config.placement.gpus_per_rank == "auto":
        return (
            f"A built-in workload gets none of the {gpus} GPUs without placement.gpus_per_rank=1."
        )
    if trial.hid_gpus_unasked:
        return (
            f"This sweep began with the {gpus} GPUs hidden, and stays on the CPU so that its "
            "launches compare. To measure on the GPUs, start a new one."
        )
    return f"placement.gpus_per_rank=0 hides the {gpus} GPUs from ranks."


def _shell_notes(plans: Sequence[TrialPlan]) -> Iterator[Note]:
    """Which of the shell's variables that bear on speed the ranks get, and which they do not."""
    here = environment.settings_in(os.environ)
    for shell in {repr(plan.spec.shell): plan.spec.shell for plan in plans}.values():
        kept = {name for name in shell if here.get(name) == shell[name]}
        if ignored := sorted(here.keys() - shell.keys()):
            yield Note(
                "ignored_variables",
                f"Ranks do not inherit {', '.join(ignored)}; set one with +env.NAME=VALUE.",
            )
        if stored := sorted(shell.keys() - kept):
            yield Note(
                "stored_variables", f"Ranks get {', '.join(stored)} as the sweep stored them."
            )
        if inherited := sorted({*kept, *environment.influential(os.environ)}):
            yield Note(
                "inherited_variables", f"Ranks inherit {', '.join(inherited)} from this shell."
            )


def _quota_notes(plan: TrialPlan) -> Iterator[Note]:
    quota = plan.trial.config.placement.cpu_quota
    if quota is None:
        return
    under = f"Under a CPU quota of {quota:g}"
    if not plan.spec.ranks[0].bound and len(plan.spec.ranks) == 1:
        yield Note("cpu_quota", f"{under}, a job that keeps more CPUs busy is throttled.")
        return
    yield Note("cpu_quota", f"{under}, `fill` and `auto` use no more CPUs than that.")
    if len({cpu for rank in plan.spec.ranks if rank.machine == 0 for cpu in rank.cpus}) > quota:
        yield Note(
            "over_cpu_quota",
            f"Some trials have more CPUs than the quota of {quota:g}, and are throttled if they "
            "keep them busy.",
        )


def _far_gpu_notes(plan: TrialPlan, planner: Planner) -> Iterator[Note]:
    far, config = _count_far_ranks(plan), plan.trial.config
    if not far:
        return
    note = (
        f"With placement={config.placement.name}, {far} of {len(plan.spec.ranks)} ranks have no "
        "CPU on their GPU's NUMA node."
    )
    near = replace(config, placement=replace(config.placement, name="gpu"))
    with contextlib.suppress(BadInput):
        if _count_far_ranks(planner.plan(replace(plan.trial, config=near))) < far:
            note += " Try placement=gpu."
    yield Note("far_gpu", note)


def _count_far_ranks(plan: TrialPlan) -> int:
    topologies = plan.target.topologies
    return sum(bool(far_from(r.cpus, r.gpus, topologies[r.machine])) for r in plan.spec.ranks)
