"""How a real job differs from the launches that measured its trial.

It is always the user's own code. So it keeps the shell's variables, has its GPUs unless the user
hid them, and is not killed when one NUMA node is full unless the user asked for strict binding.
"""

from collections.abc import Sequence
from dataclasses import replace

from expt import workloads
from expt.config.schema import Config, Launcher, Trial
from expt.hardware.topology import Topology, grouped
from expt.hook._expt_hook.core import statements
from expt.placement import environment
from expt.placement.plan import with_gpus
from expt.placement.spec import LaunchSpec


def spec_of(measured: LaunchSpec, trial: Trial, machines: Sequence[Topology]) -> LaunchSpec:
    """Return the spec of a real job that has the settings of a trial."""
    config = trial.config
    is_open = config.placement.gpus_per_rank == "auto" or trial.hid_gpus_unasked
    spec = replace(measured, shell={}, shares_gpus=is_open and not config.launcher.pools_gpus)
    return on_machines(_with_hook(spec, config), config, machines)


def _with_hook(spec: LaunchSpec, config: Config) -> LaunchSpec:
    """Have the hook apply a script's knobs, with no supervisor to inject it or to read them."""
    variables = spec.variables | environment.hook_variables(config)
    variables.pop(statements.EXPRESSIONS_VARIABLE, None)
    if statements.VARIABLE in variables:
        path = filter(None, [environment.HOOK_PATH, variables.get("PYTHONPATH")])
        variables["PYTHONPATH"] = ":".join(path)
    return replace(spec, variables=variables)


def on_machines(spec: LaunchSpec, config: Config, machines: Sequence[Topology]) -> LaunchSpec:
    """Return a real job's spec with its memory policy, and its share of these machines' GPUs."""
    ranks = [replace(rank, strict_memory=config.placement.memory == "bind") for rank in spec.ranks]
    if spec.shares_gpus:
        own = Config(
            workloads.from_stored({"name": "command", "rendezvous": spec.rendezvous}),
            replace(config.placement, gpus_per_rank="auto"),
            launcher=replace(config.launcher, parallel=None),
        )
        by_machine = zip(grouped(ranks, lambda rank: rank.machine), machines, strict=True)
        ranks = [rank for some, topology in by_machine for rank in with_gpus(some, own, topology)]
    return replace(spec, ranks=tuple(ranks))


def launcher_of(
    launcher: Launcher, timeout_min: int | None = None, partition: str | None = None
) -> Launcher:
    """Return a real job's launcher. The sweep's time limit would kill it, so it never gets that."""
    replaced = ("time", "time-min", "time_min", *(["partition"] if partition else []))
    return replace(
        launcher,
        timeout_min=timeout_min,
        partition=partition or launcher.partition,
        sbatch={name: value for name, value in launcher.sbatch.items() if name not in replaced},
    )
