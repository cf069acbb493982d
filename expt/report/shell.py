"""Shell lines that place a program as expt would, without expt."""

import re
import shlex
from collections.abc import Mapping, Sequence

from expt import cpulist
from expt.config import deferred
from expt.config.schema import SLURM_OPTIONS, Config
from expt.placement import environment
from expt.placement.plan import RankPlan

_STAND_IN = ("YOUR_COMMAND",)
_FIRST_PORT = 23456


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
    starts, cluster = [], [f"localhost:{_FIRST_PORT + rank.rank}" for rank in ranks]
    for rank in ranks:
        own = environment.of_rank(rank, len(ranks), ["localhost"])
        own = {k: v for k, v in own.items() if len(ranks) > 1 or not k.startswith("EXPT_")}
        own |= environment.of_rendezvous(config, rank, cluster)
        parts = ["env", assignments(variables | own), numactl(rank), command]
        starts.append(" ".join(filter(None, parts)))
    if is_mpi:
        return "mpiexec " + " : ".join(f"-n 1 {start}" for start in starts)
    return starts[0] if len(starts) == 1 else " & ".join([*starts, "wait"])


def _srun(config: Config, ranks: Sequence[RankPlan], is_mpi: bool) -> str:
    launcher, placement = config.launcher, config.placement
    first = [rank for rank in ranks if rank.machine == 0]
    masks = ",".join(hex(sum(1 << cpu for cpu in rank.cpus)) for rank in first)
    job = {
        **{name: getattr(launcher, name) for name in SLURM_OPTIONS},
        "nodes": placement.nodes,
        "ntasks-per-node": len(first),
        "gpus-per-task": placement.gpus_per_rank,
    }
    step: dict[str, object] = {"mpi": launcher.mpi if is_mpi else None}
    if first[0].bound:
        local = "local" if placement.memory == "local" else None
        step |= {"cpu-bind": f"mask_cpu:{masks}", "mem-bind": local}
    elif placement.cpus_per_rank != "auto":
        step["cpus-per-task"] = placement.cpus_per_rank
    of_job, of_step = ([f"--{k}={v}" for k, v in part.items() if v] for part in (job, step))
    # `srun --exclusive` alone would confine the step to one CPU a task, outside the masks.
    return words(["salloc", "--exclusive", *of_job, "srun", *of_step])


def _word(text: str) -> str:
    """Quoted, with a secret's reference turned into the shell's own."""
    parts = re.split(r"\$\{oc\.env:(\w+)\}", text)
    return "".join(f'"${p}"' if n % 2 else shlex.quote(p) for n, p in enumerate(parts) if p) or "''"
