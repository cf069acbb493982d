"""Shell lines that place a program as expt would, without expt."""

import re
import shlex
from collections.abc import Mapping, Sequence

from expt import cpulist
from expt.config import deferred
from expt.config.schema import Config
from expt.placement import environment
from expt.placement.plan import RankPlan

_STAND_IN = ("YOUR_COMMAND",)


def numactl(rank: RankPlan) -> str:
    """Empty for a rank that is not bound."""
    if not rank.bound:
        return ""
    policy = "interleave" if rank.interleave else "membind"
    memory = f" --{policy}={cpulist.render(rank.memory_nodes)}" if rank.memory_nodes else ""
    return f"numactl --physcpubind={cpulist.render(rank.cpus)}{memory}"


def words(argv: Sequence[str]) -> str:
    return " ".join(map(_word, argv))


def assignments(variables: Mapping[str, str]) -> str:
    return " ".join(f"{shlex.quote(name)}={_word(value)}" for name, value in variables.items())


def line(config: Config, ranks: Sequence[RankPlan], variables: Mapping[str, str]) -> str:
    """One line that starts all the ranks."""
    launch = {"id": "tuned", "dir": "."}
    argv = getattr(config.workload, "argv", _STAND_IN)
    argv, variables = deferred.filled((argv, dict(variables)), launch, None)
    command, is_mpi = words(argv), config.workload.needs_mpi(len(ranks))
    if config.launcher.name == "slurm":
        return " ".join(
            filter(None, [assignments(variables), _srun(config, ranks, is_mpi), command])
        )
    starts = []
    for rank in ranks:
        own = environment.of_rank(rank, len(ranks), ["localhost"])
        own = {k: v for k, v in own.items() if len(ranks) > 1 or not k.startswith("EXPT_")}
        starts.append(
            " ".join(filter(None, ["env", assignments(variables | own), numactl(rank), command]))
        )
    if is_mpi:
        return "mpiexec " + " : ".join(f"-n 1 {start}" for start in starts)
    return starts[0] if len(starts) == 1 else " & ".join([*starts, "wait"])


def _srun(config: Config, ranks: Sequence[RankPlan], is_mpi: bool) -> str:
    first, placement = [rank for rank in ranks if rank.machine == 0], config.placement
    options = ["srun", f"--nodes={placement.nodes}", f"--ntasks-per-node={len(first)}"]
    options += [f"--mpi={config.launcher.mpi}"] * is_mpi
    options += [f"--gpus-per-task={placement.gpus_per_rank}"] * bool(placement.gpus_per_rank)
    if not first[0].bound:
        return " ".join(
            options
            + [f"--cpus-per-task={placement.cpus_per_rank}"] * (placement.cpus_per_rank != "auto")
        )
    masks = ",".join(hex(sum(1 << cpu for cpu in rank.cpus)) for rank in first)
    options.append(f"--cpu-bind=mask_cpu:{masks}")
    return " ".join(options + ["--mem-bind=local"] * (placement.memory == "local"))


def _word(text: str) -> str:
    """Quoted, with a secret's reference turned into the shell's own."""
    parts = re.split(r"\$\{oc\.env:(\w+)\}", text)
    return "".join(f'"${p}"' if n % 2 else shlex.quote(p) for n, p in enumerate(parts) if p) or "''"
