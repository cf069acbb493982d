"""The one description of a launch, which `plan` prints, a job runs and a shell line renders."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from expt import frameworks
from expt.config.schema import Config
from expt.frameworks import native_pools
from expt.hardware import allocators
from expt.hardware.topology import grouped
from expt.placement import cores, environment
from expt.placement.plan import RankPlan
from expt.workloads.base import Rendezvous
from expt.workloads.programs import Program


@dataclass(frozen=True)
class LaunchSpec:
    """All that starts a launch. Secrets and `${launch.*}` stay references, so it can be stored."""

    ranks: tuple[RankPlan, ...]
    hosts: tuple[str, ...]
    variables: dict[str, str]
    """Those that the trial's keys set for every rank."""
    program: Program | None
    """None where expt runs the steps itself."""
    rendezvous: Rendezvous
    unbound_cpus: int | None = None
    """How many CPUs a scheduler is to give each rank that expt does not bind."""
    fork_server: str | None = None
    """The framework and import-time variables, as JSON, of the process that the ranks are forked
    from. None if they start cold."""
    shell: dict[str, str] = field(default_factory=dict)
    """The shell's settings that the ranks keep, where `variables` does not change them."""
    shares_gpus: bool = False
    """Whether it is a real job whose ranks divide the GPUs of whichever machines they run on."""

    @property
    def gpus_per_machine(self) -> int:
        """The most GPUs that the ranks see on one machine."""
        by_machine = grouped(self.ranks, lambda rank: rank.machine)
        return max(len({gpu for rank in some for gpu in rank.visible_gpus}) for some in by_machine)

    def variables_of(self, rank: RankPlan, addresses: Sequence[str] = ()) -> dict[str, str]:
        """All that a rank is given. `addresses` has a free host and port for every rank."""
        variables = environment.rank_variables(rank, len(self.ranks), self.hosts)
        variables |= environment.merged(self.shell, self.variables)
        if self.rendezvous == "tf_config" and addresses:
            task = {"type": "worker", "index": rank.rank}
            variables["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
        if self.rendezvous == "torch":
            variables |= environment.torchrun_variables(rank, self.ranks, addresses)
        return variables


def build(
    config: Config,
    ranks: Sequence[RankPlan],
    hosts: Sequence[str],
    *,
    scheduler_binds: bool,
    find_library: environment.FindLibrary = allocators.library_name,
    inherited: Mapping[str, str] = MappingProxyType({}),
) -> LaunchSpec:
    """Return a trial's spec. With `scheduler_binds`, the scheduler binds ranks if expt does not."""
    placement, workload = config.placement, config.workload
    counted = replace(config, placement=replace(placement, gpus_per_rank=len(ranks[-1].gpus)))
    variables = environment.trial_variables(counted, find_library)
    shell = environment.kept_from_shell(config, inherited)
    rendezvous = workload.rendezvous_for(len(ranks))
    if rendezvous == "torch":
        defaults = environment.TORCHRUN_DEFAULTS
        variables = {x: value for x, value in defaults.items() if x not in inherited} | variables
    is_forked = (
        workload.program() is None
        and can_fork(counted, rendezvous, scheduler_binds)
        and frameworks.for_trial(config).can_fork(config, min(len(rank.cpus) for rank in ranks))
    )
    asked_cpus = None if placement.cpus_per_rank == "auto" else placement.cpus_per_rank
    return LaunchSpec(
        ranks=tuple(ranks),
        hosts=tuple(hosts[: placement.nodes]),
        variables=variables,
        program=workload.program(),
        rendezvous=rendezvous,
        unbound_cpus=None if ranks[0].bound else asked_cpus,
        fork_server=fork_server_key(config, variables, shell) if is_forked else None,
        shell=shell,
    )


def can_fork(config: Config, rendezvous: Rendezvous, scheduler_binds: bool) -> bool:
    """Whether the trial's settings let its ranks come from a fork server."""
    placement = config.placement
    has_whole_node = cores.wanted_ranks(config) == 1 and placement.cpus_per_rank == "auto"
    return (
        config.measure.start == "warm"
        and rendezvous != "mpi"
        and not placement.asked_gpus
        and placement.nodes == 1
        and not (scheduler_binds and placement.name == "inherit" and not has_whole_node)
    )


def fork_server_key(
    config: Config, variables: Mapping[str, str], shell: Mapping[str, str]
) -> str | None:
    """Return the `LaunchSpec.fork_server` of a trial with these variables."""
    framework = frameworks.for_trial(config)
    for_hook = environment.hook_variables(config)  # which each fork reads for itself
    variables = {name: value for name, value in variables.items() if name not in for_hook}
    fixed = framework.import_variables(environment.merged(shell, variables))
    if fixed is None or native_pools.binds_threads(shell):
        return None
    if any("${launch." in value for value in fixed.values()):
        return None
    if not config.shares_out_gpus or config.launcher.gpus is not None:
        fixed |= environment.NO_GPUS
    return json.dumps([framework.name, fixed], sort_keys=True)
