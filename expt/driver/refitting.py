"""A stored LaunchSpec on machines that may not be those where it was measured."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from expt import cpulist
from expt.config.schema import Config
from expt.errors import BadInput
from expt.execution.allocation import Allocation
from expt.hardware import allocators
from expt.hardware.machine import Machine
from expt.hardware.topology import Topology
from expt.placement import environment, lanes, real_job
from expt.placement.plan import RankPlan
from expt.placement.spec import LaunchSpec

Warn = Callable[[str], None]


def differences(measured: Machine, present: Machine, *, by_name: bool) -> list[str]:
    """Return how two machines differ, in words. Host names count only if `by_name`."""
    then, now = _facts(measured, by_name), _facts(present, by_name)
    return [f"{name} {now[name]}, not {then[name]}" for name in then if then[name] != now[name]]


def refit(spec: LaunchSpec, config: Config, allocation: Allocation, warn: Warn) -> LaunchSpec:
    """`spec` with the hosts' names, placed again if it uses what they do not have."""
    machines = allocation.machines[: len(spec.hosts)]
    topologies = [machine.topology for machine in machines]
    spec = replace(spec, hosts=tuple(machine.host for machine in machines))
    spec = _with_allocator(spec, config, allocation, warn)
    spec = real_job.on_machines(spec, config, topologies)
    lacking = (_lacks(rank, topologies[rank.machine]) for rank in spec.ranks)
    if missing := next(filter(None, lacking), None):
        ranks = tuple(_placed_again(config, topologies, missing))
        masks = " ".join(cpulist.render(rank.cpus) for rank in ranks)
        warn(f"the trial used {missing}, so it was placed again. Its ranks' CPUs are now: {masks}.")
        spec = replace(spec, ranks=ranks, rendezvous=config.workload.rendezvous_for(len(ranks)))
        spec = real_job.on_machines(spec, config, topologies)
    if topologies[0].gpus and not config.takes_gpus:
        warn(
            "the sweep measured without GPUs, and the job keeps them, so other settings may be "
            "faster. To hide them, put CUDA_VISIBLE_DEVICES= before `expt exec`."
            if spec.shares_gpus
            else "this trial hides the machine's GPUs, by its placement.gpus_per_rank."
        )
    if changed := _changed_in_shell(spec, config):
        warn(f"this shell differs from the sweep's in {', '.join(changed)}. The job follows it.")
    return spec


def _changed_in_shell(spec: LaunchSpec, config: Config) -> list[str]:
    """Return the variables that would differ between the job and the trial's launches."""
    shells = environment.kept_from_shell(config, os.environ), environment.settings_in(os.environ)
    then, now = (environment.merged(shell, spec.variables) for shell in shells)
    return sorted(name for name in then | now if then.get(name) != now.get(name))


def _facts(machine: Machine, by_name: bool) -> dict[str, str]:
    topology = machine.topology
    models = ", ".join(sorted({gpu.name for gpu in topology.gpus} - {""}))
    return ({"host": machine.host} if by_name else {}) | {
        "processor": machine.environment.get("cpu", "unknown"),
        "CPUs": str(len(topology.cpus)),
        "NUMA nodes": str(len(topology.nodes)),
        "GPUs": f"{len(topology.gpus)} {models}".strip(),
    }


def _lacks(rank: RankPlan, topology: Topology) -> str | None:
    if rank.bound and (cpus := set(rank.cpus) - set(topology.cpus)):
        return f"CPUs that are not available here ({cpulist.render(cpus)})"
    if nodes := set(rank.memory_nodes) - set(topology.memory_nodes):
        return f"NUMA nodes that are not available here ({cpulist.render(nodes)})"
    if gpus := {gpu.id for gpu in rank.visible_gpus} - {gpu.id for gpu in topology.gpus}:
        return f"GPUs that are not available here ({','.join(sorted(gpus))})"
    return None


def _placed_again(config: Config, topologies: Sequence[Topology], missing: str) -> list[RankPlan]:
    try:
        return lanes.plan_alone(config, topologies)
    except BadInput as error:
        raise BadInput(
            f"The trial used {missing}, and does not fit here: {error}\n"
            "Choose another with --trial, or run the sweep on this machine."
        ) from None


def _with_allocator(
    spec: LaunchSpec, config: Config, allocation: Allocation, warn: Warn
) -> LaunchSpec:
    """Return `spec` with the allocator's path on this machine, or without it if it is missing."""
    name = config.runtime.allocator
    stored, *others = spec.variables.get("LD_PRELOAD", "").split(":")
    if name == "system" or os.path.isfile(stored):
        return spec
    if not (found := allocation.allocator(name)):
        warn(f"{allocators.not_installed(name)}, so the job runs without it.")
    preload = ":".join(filter(None, [found, *others]))
    variables = {name: v for name, v in spec.variables.items() if name != "LD_PRELOAD"}
    return replace(spec, variables=variables | ({"LD_PRELOAD": preload} if preload else {}))
