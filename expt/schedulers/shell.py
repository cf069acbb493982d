"""The parts of a shell line that starts a LaunchSpec's ranks without expt."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from expt import cpulist
from expt.config import deferred
from expt.placement.environment import (
    ALLOCATOR,
    HOOK_PATH,
    ROCM_SELECTORS,
    SEPARATORS,
    replaces_allocator,
)
from expt.placement.plan import RankPlan
from expt.placement.spec import LaunchSpec
from expt.schedulers import supervising
from expt.workloads.programs import Program

FIRST_PORT = 23456
"""A line cannot look for free ports, so its ranks meet on this one and the next."""

_STAND_IN = Program(("YOUR_COMMAND",))
_FOLDER = "LAUNCH_DIR"
_MAKE_FOLDER = f'{_FOLDER}=$(mktemp -d "$PWD/tuned.XXXXXX") && '
# The shell's own libraries, without its allocator.
_OTHER_LIBRARIES = (
    '"$(echo ":${LD_PRELOAD-}" | tr " " : | '
    f"sed -E 's/:[^:]*{ALLOCATOR.pattern}[^:]*//g; s/:+$//')\""
)


def numactl(rank: RankPlan) -> str:
    """Return the numactl command that binds a rank, or nothing if it is not bound."""
    options = [f"--physcpubind={cpulist.render(rank.cpus)}"] if rank.bound else []
    if rank.memory_nodes:
        policy, nodes = rank.memory_policy
        options.append(f"--{policy}={cpulist.render(nodes)}".removesuffix("="))
    return " ".join(["numactl", *options]) if options else ""


def words(argv: Sequence[str]) -> str:
    return " ".join(map(_word, argv))


def assignments(variables: Mapping[str, str]) -> str:
    return " ".join(f"{shlex.quote(name)}={_word(value)}" for name, value in variables.items())


def with_launch_folder(spec: LaunchSpec, render: Callable[[LaunchSpec], str]) -> str:
    """The line that `render` makes of `spec`, in which `${launch.dir}` is a fresh folder."""
    launch = {"id": "tuned", "dir": deferred.reference(_FOLDER)}
    program = spec.program or _STAND_IN
    parts = program.argv, program.stdin, spec.variables
    argv, stdin, variables = deferred.filled(parts, launch, None)
    text = render(replace(spec, program=Program(argv, stdin), variables=variables))
    if f'"${_FOLDER}"' in text:
        return _MAKE_FOLDER + text
    return text


def as_script(line: str) -> str:
    """The line for a file of its own, where signals to the file's shell must reach the job."""
    start = line.removeprefix(_MAKE_FOLDER)
    own = f"{{{start[1:-1].rstrip()}; }}" if start.startswith("(") else f"exec {start}"
    return line.removesuffix(start) + own


def on_this_machine(spec: LaunchSpec, mpiexec: Sequence[str]) -> str:
    """The line that starts a spec's ranks here, through `mpiexec` if they need MPI."""
    addresses = [f"localhost:{FIRST_PORT + rank.rank}" for rank in spec.ranks]
    prefixes = (f"{env(spec, spec.variables_of(x, addresses))} {numactl(x)}" for x in spec.ranks)
    starts = [f"{prefix.rstrip()} {command(spec)}" for prefix in prefixes]
    if spec.rendezvous != "mpi":
        return starts[0] if len(starts) == 1 else supervising.together(starts)
    stay = supervising.staying(supervising.IDS)
    ranks = " : ".join(f"-n 1 {stay} {start}" for start in starts)
    return supervising.shielded(f"{words(mpiexec)} {ranks}", supervising.SIGNAL_GROUPS)


def env(spec: LaunchSpec, variables: Mapping[str, str]) -> str:
    """The `env` command that changes these variables as `environment.merged` does."""
    selects = any(rank.gpus and not rank.keeps_gpus for rank in spec.ranks)
    unset = (f"--unset={name}" for name in ROCM_SELECTORS if selects and name not in variables)
    changes = (f"{shlex.quote(name)}={_added(name, value)}" for name, value in variables.items())
    return " ".join(["env", *unset, *changes])


def _added(name: str, value: str) -> str:
    """A variable's new value, which for a list keeps what the shell has in it."""
    if name == "LD_PRELOAD":
        others = _OTHER_LIBRARIES if replaces_allocator(value) else '"${LD_PRELOAD:+:$LD_PRELOAD}"'
        return _word(value) + others
    if name == "PYTHONPATH" and value == HOOK_PATH:
        return _word(value) + '"${PYTHONPATH:+:$PYTHONPATH}"'
    if name in SEPARATORS and value:
        return f'"${{{name}:+${name}{SEPARATORS[name]}}}"{_word(value)}'
    return _word(value)


def command(spec: LaunchSpec) -> str:
    program = spec.program or _STAND_IN
    redirection = ("sh", "-c", 'exec "$@" <"$0"', program.stdin) if program.stdin else ()
    return words([*redirection, *program.argv])


def _word(text: str) -> str:
    """Return the text quoted, with a secret's reference turned into the shell's own."""
    parts = re.split(r"\$\{oc\.env:(\w+)\}", text)
    return "".join(f'"${p}"' if n % 2 else shlex.quote(p) for n, p in enumerate(parts) if p) or "''"
