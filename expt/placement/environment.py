"""The variables that a trial sets for its ranks, and those that it takes away."""

import re
from collections.abc import Iterable, Mapping, Sequence

from expt import frameworks
from expt.config.schema import Config
from expt.errors import BadKey
from expt.hardware import allocators
from expt.placement.plan import RankPlan

NO_GPUS = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": ""}
ROCM_SELECTORS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
"""Slurm or the shell may set these, and they would narrow a rank's GPUs further."""
TORCHRUN_CONSTANTS = {
    "ROLE_NAME": "default",
    "TORCHELASTIC_RUN_ID": "none",
    "TORCHELASTIC_RESTART_COUNT": "0",
    "TORCHELASTIC_MAX_RESTARTS": "0",
    "TORCHELASTIC_USE_AGENT_STORE": "False",  # there is no agent, so rank 0 serves the store
}
_PLACES_IN_TORCHRUN = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
)

# Whatever would change threading, binding or allocation unseen, beside the frameworks' own.
_CONTROLLED = re.compile(
    r"NVIDIA_TF32_OVERRIDE|(OMP|KMP|GOMP|MALLOC|TCMALLOC)_\w+|(MKL|OPENBLAS|GOTO)_NUM_THREADS"
    r"|GLIBC_TUNABLES|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)
_ALLOCATOR = re.compile(r"lib(tc|je|mi|tbb)malloc")
_SEPARATORS = {"GLIBC_TUNABLES": ":", "LD_PRELOAD": ":"}


def trial_variables(config: Config, allocator_path: str | None) -> dict[str, str]:
    """The variables that are the same for every rank."""
    framework, runtime = frameworks.for_trial(config), config.runtime
    variables = framework.variables(config)
    if config.threading.omp:
        variables["OMP_NUM_THREADS"] = str(config.threading.omp)
    if not config.precision.tf32:
        variables["NVIDIA_TF32_OVERRIDE"] = "0"
    if runtime.hugepages:
        variables["GLIBC_TUNABLES"] = allocators.HUGE_PAGES
    if allocator_path:
        variables["LD_PRELOAD"] = allocator_path
    separators = _SEPARATORS | dict(framework.separators)
    for name, value in config.env.items():
        if name in _PLACES_IN_TORCHRUN and config.workload.rendezvous_for(2) == "torch":
            raise BadKey(f"env.{name}", "workload.rendezvous=torch sets it. Use one or the other.")
        if name in variables and name not in separators:
            raise BadKey(
                f"env.{name}", "the trial's own keys set it already. Use one or the other."
            )
        variables[name] = separators.get(name, "").join(filter(None, [variables.get(name), value]))
    return variables


def gpu_variables(plan: RankPlan) -> dict[str, str]:
    """The variables that show a rank its GPUs, and no others."""
    ids = ",".join(gpu.id for gpu in plan.visible_gpus)
    variables = {"CUDA_VISIBLE_DEVICES": ids}
    if any(gpu.vendor == "amd" for gpu in plan.visible_gpus):
        # ROCm applies CUDA's variable on top of its own.
        positions = ",".join(map(str, range(len(plan.visible_gpus))))
        variables = {"ROCR_VISIBLE_DEVICES": ids, "CUDA_VISIBLE_DEVICES": positions}
    elif ids:
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    else:
        variables = dict(NO_GPUS)
    return variables


def rank_variables(plan: RankPlan, world_size: int, hosts: Sequence[str]) -> dict[str, str]:
    """The variables that tell a rank its place in the launch."""
    return gpu_variables(plan) | {
        "EXPT_RANK": str(plan.rank),
        "EXPT_LOCAL_RANK": str(plan.local_rank),
        "EXPT_WORLD_SIZE": str(world_size),
        "EXPT_HOSTS": ",".join(hosts),
    }


def torchrun_variables(
    plan: RankPlan, ranks: Sequence[RankPlan], addresses: Sequence[str]
) -> dict[str, str]:
    """What torchrun tells a worker. The ranks meet at the first of the `addresses`, if any."""
    numbers = {
        "RANK": plan.rank,
        "LOCAL_RANK": plan.local_rank,
        "GROUP_RANK": plan.machine,
        "ROLE_RANK": plan.rank,
        "WORLD_SIZE": len(ranks),
        "LOCAL_WORLD_SIZE": len(ranks) // (ranks[-1].machine + 1),
        "GROUP_WORLD_SIZE": ranks[-1].machine + 1,
        "ROLE_WORLD_SIZE": len(ranks),
    }
    variables = {name: str(number) for name, number in numbers.items()} | TORCHRUN_CONSTANTS
    if addresses:
        host, _, port = addresses[0].rpartition(":")
        variables |= {"MASTER_ADDR": host.strip("[]"), "MASTER_PORT": port}
    return variables


def applied(inherited: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """A rank's whole environment. Preloaded libraries other than allocators stay."""
    known = frameworks.every()
    kept = {
        name: value
        for name, value in inherited.items()
        if not (_CONTROLLED.fullmatch(name) or any(one.controls(name) for one in known))
    }
    others = [
        x for x in re.split(r"[:\s]+", kept.pop("LD_PRELOAD", "")) if not _ALLOCATOR.search(x)
    ]
    preload = ":".join(dict.fromkeys(filter(None, [variables.get("LD_PRELOAD"), *others])))
    return kept | dict(variables) | ({"LD_PRELOAD": preload} if preload else {})


def ignored(inherited: Mapping[str, str]) -> list[str]:
    """The shell's variables that ranks will not get. Visible devices are used, as the pool."""
    left = applied(inherited, {})
    dropped = (name for name, value in inherited.items() if value and left.get(name) != value)
    return sorted(name for name in dropped if not name.endswith(("_DEVICES", "_ORDINAL")))


def influential(inherited: Mapping[str, str]) -> list[str]:
    """Variables that may change the speed, but that ranks keep, as sites often need them."""
    kept = applied(inherited, {})
    return sorted(name for name in kept if any(one.reads(name) for one in frameworks.every()))


def own_rank(variables: Mapping[str, str], names: Iterable[str]) -> int:
    """Return the rank that mpiexec or srun has put in the first of these variables, else 0."""
    return next((int(variables[name]) for name in names if name in variables), 0)
