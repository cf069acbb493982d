"""The one description of a launch, which `plan` prints, a job runs and a shell line renders."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from expt import frameworks
from expt.config.schema import Config
from expt.placement import environment
from expt.placement.plan import RankPlan
from expt.workloads.base import Rendezvous
from expt.workloads.programs import Program


@dataclass(frozen=True)
class LaunchSpec:
    """Secrets and `${launch.*}` are still references here, so it can be stored."""

    ranks: tuple[RankPlan, ...]
    hosts: tuple[str, ...]
    variables: dict[str, str]
    """Those that every rank gets."""
    unset: tuple[str, ...]
    """The variables that the job had, and its ranks do not inherit."""
    program: Program | None
    """None where expt runs the steps itself."""
    rendezvous: Rendezvous
    unbound_cpus: int | None = None
    """How many CPUs a scheduler is to give each rank that expt does not bind."""
    fork_server: str | None = None
    """The framework and import-time variables, as JSON, of the process that the ranks are forked
    from. None if they start cold."""

    def variables_of(self, rank: RankPlan, addresses: Sequence[str] = ()) -> dict[str, str]:
        """All that a rank is given. `addresses` has a free host and port for every rank."""
        variables = environment.rank_variables(rank, len(self.ranks), self.hosts) | self.variables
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
    allocator_path: str | None,
    unset: Sequence[str],
    scheduler_binds: bool,
) -> LaunchSpec:
    """`scheduler_binds` says that a rank which expt does not bind gets its CPUs as it starts."""
    placement, workload = config.placement, config.workload
    variables = environment.trial_variables(config, allocator_path)
    rendezvous = workload.rendezvous_for(len(ranks))
    is_forked = (
        workload.program() is None
        and can_fork(config, rendezvous, scheduler_binds)
        and frameworks.for_trial(config).can_fork(config, min(len(rank.cpus) for rank in ranks))
    )
    asked_cpus = None if placement.cpus_per_rank == "auto" else placement.cpus_per_rank
    return LaunchSpec(
        ranks=tuple(ranks),
        hosts=tuple(hosts[: placement.nodes]),
        variables=variables,
        unset=tuple(unset),
        program=workload.program(),
        rendezvous=rendezvous,
        unbound_cpus=None if ranks[0].bound else asked_cpus,
        fork_server=fork_server_key(config, variables) if is_forked else None,
    )


def can_fork(config: Config, rendezvous: Rendezvous, scheduler_binds: bool) -> bool:
    """Whether the trial's settings let its ranks come from a fork server."""
    placement = config.placement
    return (
        config.measure.start == "warm"
        and rendezvous != "mpi"
        and not placement.gpus_per_rank
        and placement.nodes == 1
        and not (scheduler_binds and placement.name == "inherit")
    )


def fork_server_key(config: Config, variables: Mapping[str, str]) -> str | None:
    framework = frameworks.for_trial(config)
    fixed = framework.import_variables(variables)
    if fixed is None or any("${launch." in value for value in fixed.values()):
        return None
    return json.dumps([framework.name, fixed], sort_keys=True)
