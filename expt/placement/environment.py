"""The variables that a trial sets for its ranks, and how they combine with the shell's.

A launch gets the shell's settings as its sweep stored them, and a real job as they are now.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from expt import frameworks, knobs
from expt.config import deferred
from expt.config.schema import Config
from expt.errors import BadKey
from expt.hardware import allocators
from expt.hook._expt_hook.core import statements
from expt.placement.plan import RankPlan
from expt.rehearsal.settings import INJECTED_FOLDER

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
TORCHRUN_DEFAULTS = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
"""What torchrun sets unless the user has."""
_PLACES_IN_TORCHRUN = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
)

# Whatever would change threading, binding or allocation unseen, beside the variables of
# the knobs and the frameworks.
_CONTROLLED = re.compile(
    r"(OMP|KMP|GOMP|MALLOC|TCMALLOC)_\w+|(MKL|OPENBLAS|GOTO)_NUM_THREADS|GLIBC_TUNABLES"
)
ALLOCATOR = re.compile(r"lib(tc|je|mi|tbb)malloc")
SEPARATORS = {"GLIBC_TUNABLES": ":", "LD_PRELOAD": ":", "MALLOC_CONF": ",", "TF_XLA_FLAGS": " "}
"""The variables that are lists, to which a trial adds, with what joins their entries."""
HOOK_PATH = str(INJECTED_FOLDER)
"""As the whole of a real job's PYTHONPATH, it goes before the shell's own."""

FindLibrary = Callable[[str], str | None]
"""From the name of a library that a knob preloads to its path, or None if it is not installed."""


def trial_variables(config: Config, find_library: FindLibrary) -> dict[str, str]:
    """The variables that are the same for every rank."""
    variables = frameworks.for_trial(config).variables(config) | hook_variables(config)
    for knob in config.knobs():
        if knob.is_set and (library := knob.library()):
            if not (path := find_library(library)):
                advice = "Install it, or put its folder on LD_LIBRARY_PATH."
                raise BadKey(knob.KEY, f"{allocators.not_installed(library)}. {advice}")
            variables["LD_PRELOAD"] = path
    for name, value in config.env.items():
        if name in _PLACES_IN_TORCHRUN and config.workload.rendezvous_for(2) == "torch":
            raise BadKey(f"env.{name}", "workload.rendezvous=torch sets it. Use one or the other.")
        if name in variables and name not in SEPARATORS:
            raise BadKey(
                f"env.{name}", "the trial's own keys set it already. Use one or the other."
            )
        variables[name] = SEPARATORS.get(name, "").join(filter(None, [variables.get(name), value]))
    return variables


def hook_variables(config: Config) -> dict[str, str]:
    """The variables that have the hook apply a script's knobs, and read them back."""
    if not any(knob.is_script and knob.is_set for knob in config.knobs()):
        return {}
    code = {
        statements.VARIABLE: config.statements(),
        statements.EXPRESSIONS_VARIABLE: config.expressions(),
    }
    return {name: json.dumps(some) for name, some in code.items() if some}


def gpu_variables(plan: RankPlan) -> dict[str, str]:
    """The variables that show a rank its GPUs, and no others."""
    if plan.keeps_gpus:
        return {}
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
    if ids and plan.gpus == plan.visible_gpus and (plan.local_rank or len(plan.gpus) > 1):
        # Or jax.distributed.initialize() takes the one whose number is the local rank.
        variables["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(len(plan.gpus))))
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


def merged(inherited: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """Return `inherited` with only what `variables` names changed. Lists are added to.

    The trial's flags come last and its libraries first, where each has the last word.
    """
    result = {**inherited, **variables}
    if "CUDA_VISIBLE_DEVICES" in variables:
        result = {k: v for k, v in result.items() if k in variables or k not in ROCM_SELECTORS}
    for name in SEPARATORS.keys() & variables.keys() & inherited.keys():
        if name == "LD_PRELOAD":
            theirs = _libraries(inherited[name])
            if replaces_allocator(variables[name]):
                theirs = [library for library in theirs if not ALLOCATOR.search(library)]
            result[name] = ":".join(dict.fromkeys([*_libraries(variables[name]), *theirs]))
        elif variables[name] and inherited[name]:
            result[name] = inherited[name] + SEPARATORS[name] + variables[name]
    if variables.get("PYTHONPATH") == HOOK_PATH and inherited.get("PYTHONPATH"):
        result["PYTHONPATH"] += f":{inherited['PYTHONPATH']}"
    return result


def replaces_allocator(preload: str) -> bool:
    """Whether a trial's LD_PRELOAD takes the place of the shell's allocator: two may crash."""
    return not preload or bool(ALLOCATOR.search(preload))


def applied(inherited: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """A launch's whole environment. Its settings come from `variables` alone."""
    known = frameworks.every()
    kept = {
        name: value
        for name, value in inherited.items()
        if name not in knobs.variable_names()
        and not (_CONTROLLED.fullmatch(name) or any(one.controls(name) for one in known))
    }
    if ALLOCATOR.search(kept.get("LD_PRELOAD", "")):
        kept = merged(kept, {"LD_PRELOAD": ""})
    whole = merged(kept, variables)
    return {name: value for name, value in whole.items() if value or name != "LD_PRELOAD"}


def settings_in(inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that set threads, binding, XLA or the allocator, for `Config.shell`."""
    left = applied(inherited, {})
    names = sorted(name for name, value in inherited.items() if value and left.get(name) != value)
    return {name: deferred.escaped(inherited[name]) for name in names}


def kept_from_shell(config: Config, inherited: Mapping[str, str]) -> dict[str, str]:
    """The shell's settings that a trial's ranks keep: those stored, else those `inherited`."""
    if config.shell != "auto":
        return config.shell
    return settings_in(inherited) if config.workload.OWN_CODE else {}


def _libraries(preload: str) -> list[str]:
    return re.findall(r"(?:\$\{[^}]*\}|[^:\s])+", preload)  # a reference has a colon in it


def influential(inherited: Mapping[str, str]) -> list[str]:
    """Variables that may change the speed, but that ranks keep, as sites often need them."""
    kept = applied(inherited, {})
    return sorted(name for name in kept if any(one.reads(name) for one in frameworks.every()))


def own_rank(variables: Mapping[str, str], names: Iterable[str]) -> int:
    """Return the rank that mpiexec or srun has put in the first of these variables, else 0."""
    return next((int(variables[name]) for name in names if name in variables), 0)
