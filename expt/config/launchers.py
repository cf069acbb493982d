"""Reading a launcher's command line: what each rank runs, how many there are, and what they get."""

import functools
import json
import math
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from expt.errors import BadKey

GPUS_OR_CORES, GPUS, CORES = "auto", "gpu", "cpu"
"""torchrun's words for a rank on each of a node's devices."""
RESOURCES = ("partition", "account", "qos", "constraint", "mem")
"""The options of `srun` that are `launcher` keys of the same names, for a job that is submitted."""
WITH_LOCAL_RANK = (
    "sh",
    "-c",
    'a=$1 b=$2 c=$3; shift 3; exec "$a" "$b" "$c" "$0=$LOCAL_RANK" "$@"',
)
"""Takes an option and `python -u SCRIPT ...`, and puts the option first among the arguments."""

_WRAPPERS = re.compile(r"env|nice|nohup|stdbuf|uv|poetry|pixi|conda|(micro)?mamba")
_WRAPPERS_WORDS = re.compile(r"run|-.*|.*=.*|\d+")
_WRAPPERS_OPTIONS = "-n --name -p --prefix --python --with --extra --group -e --environment -u"
"""Those whose value is the next word."""
_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torch.distributed.launch",
    "accelerate.commands.launch": "accelerate-launch",
}
# In a launcher's options, `|` joins the spellings of one, and each `=` stands for a value.
_TORCHRUN = (
    "nproc-per-node|nproc= nnodes= module|m no-python use-env standalone node-rank= master-addr= "
    "master-port= local-addr= rdzv-backend= rdzv-endpoint= rdzv-id= rdzv-conf= monitor-interval= "
    "start-method=",
    "max-restarts= role= log-dir= redirects|r= tee|t= local-ranks-filter= numa-binding=",
)
_DEEPSPEED = (
    "num-gpus|num-accelerators= num-nodes= module no-python no-local-rank master-addr= "
    "master-port= node-rank= launcher= no-ssh no-ssh-check",
    "enable-each-rank-log= bind-cores-to-rank",
)
_MPIRUN = (
    "n|np|c= N|ppn|npernode= x= env|genv== mca== bind-to= oversubscribe allow-run-as-root",
    "map-by= rank-by= report-bindings tag-output l|prepend-rank",
)
_SRUN = (
    "ntasks|n= nodes|N= ntasks-per-node= cpus-per-task|c= gpus-per-task= partition|p= account|A= "
    "qos|q= constraint|C= mem= mpi= gres= gpus-per-node= gpus|G= reservation= exclusive "
    "unbuffered|u kill-on-bad-exit|K overlap",
    "time|t= job-name|J= label|l output|o= error|e= cpu-bind= gpu-bind= wait|W= pty",
)
# It has `accelerate launch` work out what it would start, and prints that in place of starting it.
_ASK_ACCELERATE = """\
import json, os, sys
import torch.distributed.run
from accelerate.commands import launch

def tell(argv, env):
    copied = {(k.upper(), v) for k, v in before.items()}  # it exports every name in capitals too
    changed = dict(env.items() - before.items() - copied)
    print("\\n" + json.dumps([argv, changed]), flush=True)
    os._exit(0)

def run(_):
    flags = ["--module"] * bool(args.module) + ["--no-python"] * bool(args.no_python)
    size = [f"--nnodes={args.num_machines}", f"--nproc={args.num_processes // args.num_machines}"]
    size.append(f"--node-rank={args.machine_rank or 0}")
    tell([*size, *flags, args.training_script, *args.training_script_args], os.environ)

before, torch.distributed.run.run = dict(os.environ), run
launch.simple_launcher = lambda args: tell(None, launch.prepare_simple_launcher_cmd_env(args)[1])
launch.tpu_launcher = launch.tpu_pod_launcher = launch.sagemaker_launcher = None
own = ["--deepspeed_multinode_launcher=standard"]
args = launch.launch_command_parser().parse_args(own + sys.argv[1:])
launch.launch_command(args)
"""
_ACCELERATE_SECONDS = 300


class NotUnderstood(Exception):
    """The launcher has to start its ranks itself. The message says why."""


@dataclass(frozen=True)
class Launch:
    """What a launcher would start. A count is text, as it may be a `${...}` reference."""

    launcher: str
    argv: tuple[str, ...]
    rendezvous: str
    ranks: str = "1"
    """On each node: a number, `GPUS`, `CORES` or `GPUS_OR_CORES`."""
    nodes: str = "1"
    keys: dict[str, Any] = field(default_factory=dict)
    """Further keys that its options come to."""
    env: dict[str, str] = field(default_factory=dict)
    threads: int | None = None
    """The OMP_NUM_THREADS that it gives to each of several ranks."""
    dropped: tuple[str, ...] = ()
    """Its options that have no effect under expt."""
    time_limit: str = ""
    """Of the real job, as Slurm spells it."""


def read(command: Sequence[str]) -> Launch | None:
    """Return what a command's launcher would start, if it has one. Raises NotUnderstood."""
    names = [os.path.basename(word) for word in command]
    for at, name in enumerate(names):
        program, rest = command[at], list(command[at + 1 :])
        is_value = at and command[at - 1] in _WRAPPERS_OPTIONS.split()
        if is_value or _WRAPPERS.fullmatch(name) or (at and _WRAPPERS_WORDS.fullmatch(program)):
            continue
        if _PYTHON.fullmatch(name):
            rest = rest[rest[:1] == ["-u"] :]
            if rest[:1] != ["-m"] or not (name := _MODULES.get("".join(rest[1:2]), "")):
                return None
            rest = rest[2:]
        elif name == "accelerate" and rest[:1] == ["launch"]:
            name, rest = "accelerate-launch", rest[1:]
        if reader := _READERS.get(re.sub(r"^(mpi\w+)\.(hydra|mpich|openmpi)$", r"\1", name)):
            launch = reader(name, program, tuple(command[:at]), rest)
            return launch and replace(launch, argv=(*command[:at], *launch.argv))
        break
    return None


class _Options:
    """A launcher's options by their first spelling, and the command that follows them."""

    def __init__(self, launcher: str, known: tuple[str, str], words: Sequence[str]) -> None:
        """`known` are the options that expt honours or makes needless, and those that it drops."""
        table = {
            spelling: (entry.rstrip("=").partition("|")[0], entry.count("="), is_dropped)
            for is_dropped, entries in enumerate(known)
            for entry in entries.split()
            for spelling in entry.rstrip("=").split("|")
        }
        self.all: dict[str, list[list[str]]] = {}
        self.dropped: tuple[str, ...] = ()
        self.rest = list(words)
        while self.rest and self.rest[0].startswith("-") and (word := self.rest.pop(0)) != "--":
            flag, equals, value = word.partition("=")
            # As in -n4 and -pwork. MPI's long options have one dash too.
            is_joined = word[2:].isdecimal() or not launcher.startswith("mpi")
            is_joined &= table.get(word[1:2], ("", 0))[1] == 1
            if is_joined and flag.lstrip("-").replace("_", "-") not in table:
                flag, equals, value = word[:2], "=", word[2:]
            if not (found := table.get(flag.lstrip("-").replace("_", "-"))):
                raise NotUnderstood(f"expt cannot stand in for `{launcher} {flag}`")
            name, count, is_dropped = found
            values = [value] if equals else []
            if name == "env" and "=" in "".join(self.rest[:1]):
                values = self.rest.pop(0).split("=", 1)
            while len(values) < count and self.rest:
                values.append(self.rest.pop(0))
            self.all.setdefault(name, []).append(values)
            self.dropped += (flag,) * is_dropped
        if not self.rest:
            raise BadKey("workload.argv", f"{launcher} has no program to start. Give it one.")
        if re.fullmatch(r"0*[1-9]\d*", self.get("node-rank")):
            raise NotUnderstood(f"this `{launcher}` is for one node of several. Run expt only once")

    def get(self, name: str, default: str = "") -> str:
        return self.all[name][-1][0] if name in self.all else default

    def count(self, name: str, default: str = "1", words: Sequence[str] = ()) -> str:
        """Return an option that is a number, a reference or one of `words`."""
        value = re.sub(r"^\d+[:-](?=\d+$)", "", self.get(name, default))  # of a range, the most
        if not (re.fullmatch(r"[1-9]\d*|\$\{.*\}", value) or value in (default, *words)):
            raise BadKey("workload.argv", f"the launcher's {name} is {value!r}. Give a number.")
        return value

    def in_python(self, python: str, rank_option: str | None) -> tuple[str, ...]:
        """Return the command of one rank, where the rest is a script or a module."""
        if "no-python" in self.all and rank_option:
            raise NotUnderstood(f"expt cannot pass {rank_option} to a program that is not Python")
        argv = (python, "-um" if "module" in self.all else "-u", *self.rest)
        if rank_option:
            return *WITH_LOCAL_RANK, rank_option, *argv
        if "no-python" in self.all:
            return tuple(self.rest)
        return (python, "-u", "-m", *self.rest) if "module" in self.all else argv


def _python_of(program: str, wrapper: Sequence[str]) -> str:
    """Return the interpreter that a launcher runs in, which it starts its ranks with."""
    if _PYTHON.fullmatch(os.path.basename(program)):
        return program
    has_own_path = wrapper and os.path.basename(wrapper[0]) not in ("env", "nice", "nohup")
    if has_own_path or not (path := shutil.which(program)):
        return "python"
    with open(path, errors="replace") as file:  # pip puts a long path on the second line
        found = re.search(r"(?:#!|exec' \"?|env )(\S*python[\d.]*)\b", file.read(1024))
    return found[1] if found else "python"


def _torchrun(name: str, program: str, wrapper: Sequence[str], words: list[str]) -> Launch:
    options = _Options(name, _TORCHRUN, words)
    passes_rank = name == "torch.distributed.launch" and "use-env" not in options.all
    python = os.environ.get("PYTHON_EXEC") or _python_of(program, wrapper)
    ranks = options.count("nproc-per-node", words=(GPUS_OR_CORES, GPUS, CORES))
    return Launch(
        name,
        options.in_python(python, "--local-rank" if passes_rank else None),
        "torch",
        ranks,
        options.count("nnodes"),
        threads=None if ranks == "1" else 1,
        dropped=options.dropped,
    )


def _deepspeed(name: str, program: str, wrapper: Sequence[str], words: list[str]) -> Launch:
    options = _Options(name, _DEEPSPEED, words)
    rank_option = None if "no-local-rank" in options.all else "--local_rank"
    return Launch(
        name,
        options.in_python(_python_of(program, wrapper), rank_option),
        "torch",
        options.count("num-gpus", GPUS),
        options.count("num-nodes"),
        dropped=options.dropped,
    )


def _accelerate(name: str, program: str, wrapper: Sequence[str], words: list[str]) -> Launch | None:
    """Its options and its config file come to dozens of variables, so it is asked for them."""
    python = _python_of(program, wrapper)
    torchrun, found = _ask_accelerate((*wrapper, python), tuple(words), os.getcwd())
    if torchrun is None:  # one process, which it may as well start itself
        return None
    if not torchrun:
        raise NotUnderstood(f"Accelerate, in {python}, did not say what it would start")
    env = dict(found)
    threads = env.pop("OMP_NUM_THREADS", None)
    gpus = env.pop("CUDA_VISIBLE_DEVICES", None)
    return replace(
        _torchrun("accelerate launch", python, wrapper, torchrun),
        keys={"launcher.gpus": gpus.split(",")} if gpus else {},
        env={name: value for name, value in env.items() if not name.startswith("MASTER_")},
        threads=threads and int(threads),
    )


@functools.cache
def _ask_accelerate(python: tuple[str, ...], words: tuple[str, ...], directory: str) -> Any:
    """Return torchrun's arguments, which are None for one process and False if unknown, and the
    variables that Accelerate would change."""
    try:
        done = subprocess.run(
            [*python, "-c", _ASK_ACCELERATE, *words],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ACCELERATE_SECONDS,
        )
        if not done.returncode:
            return json.loads(done.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        pass
    return [False, {}]


class _Held(NamedTuple):
    """The Slurm allocation that the command is typed in."""

    nodes: int
    tasks: str
    """Empty if it was not given a number."""

    @classmethod
    def here(cls) -> "_Held | None":
        if "SLURM_JOB_ID" not in os.environ:
            return None
        nodes = int(os.environ.get("SLURM_JOB_NUM_NODES") or 1)
        each = int(os.environ.get("SLURM_NTASKS_PER_NODE") or 0)
        return cls(nodes, os.environ.get("SLURM_NTASKS") or str(each * nodes or ""))

    def nodes_for(self, ranks: str) -> str:
        """MPI fills one node's slots before the next one's."""
        if not ranks.isdecimal():
            return "1" if ranks else str(self.nodes)
        slots = int(self.tasks or 0) / self.nodes or int(os.environ.get("SLURM_CPUS_ON_NODE") or 1)
        fewest = min(math.ceil(int(ranks) / slots), self.nodes)
        return str(next((n for n in range(fewest, self.nodes) if not int(ranks) % n), self.nodes))


def _mpirun(name: str, program: str, wrapper: Sequence[str], words: list[str]) -> Launch:
    options = _Options(name, _MPIRUN, words)
    if ":" in options.rest:
        raise NotUnderstood(f"{name} starts several programs")
    env = {x: y for x, _, y in (text.partition("=") for [text] in options.all.get("x", ())) if y}
    env |= {pair[0]: pair[-1] for pair in options.all.get("env", ())}
    env |= {f"OMPI_MCA_{x}": value for x, value in options.all.get("mca", ())}
    total, each = options.count("n", ""), options.count("N", "")
    keys: dict[str, Any] = {"launcher.mpiexec": program}
    binding, dropped = options.get("bind-to", "none"), options.dropped
    if binding == "core" and "map-by" not in options.all:
        keys |= {"placement.name": "compact", "placement.cpus_per_rank": 1}
    elif binding != "none":
        dropped += ("--bind-to",)
    held = _Held.here()
    total = total or (held.tasks if held and not each else "")
    nodes = _divided(total, each) if total and each else held.nodes_for(total) if held else "1"
    ranks = each or (_divided(total, nodes) if total else CORES)
    return Launch(name, tuple(options.rest), "mpi", ranks, nodes, keys, env, dropped=dropped)


def _srun(name: str, program: str, wrapper: Sequence[str], words: list[str]) -> Launch:
    options = _Options(name, _SRUN, words)
    total, each = options.count("ntasks", ""), options.count("ntasks-per-node", "")
    nodes = options.count("nodes", "") or (_divided(total, each) if total and each else "")
    if held := _Held.here():  # as in srun, the allocation gives what the options leave out
        total = total or ("" if each else held.tasks)
        nodes = nodes or (
            str(min(int(total), held.nodes)) if total.isdecimal() else str(held.nodes)
        )
    nodes = nodes or "1"
    sections = {
        "launcher.": (*RESOURCES, "mpi"),
        "launcher.sbatch.": ("gres", "gpus", "gpus-per-node", "reservation"),
    }
    keys: dict[str, Any] = {} if held else {"launcher.name": "slurm"}
    for section, names in sections.items():
        keys |= {section + x: options.get(x) for x in names if x in options.all}
    if "gpus-per-task" in options.all:
        keys["placement.gpus_per_rank"] = options.count("gpus-per-task")
    limit, inner = options.get("time"), read(options.rest)
    nodes = inner.nodes if inner and nodes == "1" else nodes
    keys = _with_gpus_by_node(keys, nodes)
    if inner:  # one task on each node, which starts that node's ranks
        keys.pop("placement.gpus_per_rank", None)
        dropped = (*options.dropped, *inner.dropped)
        return replace(
            inner, nodes=nodes, keys=keys | inner.keys, dropped=dropped, time_limit=limit
        )
    if "cpus-per-task" in options.all:
        keys["placement.cpus_per_rank"] = options.count("cpus-per-task")
    ranks = each or (_divided(total, nodes) if total else "1")
    return Launch(
        name,
        tuple(options.rest),
        "mpi",
        ranks,
        nodes,
        keys,
        dropped=options.dropped,
        time_limit=limit,
    )


def _with_gpus_by_node(keys: dict[str, Any], nodes: str) -> dict[str, Any]:
    """Turn a job's total of GPUs into each node's, which also holds for other numbers of nodes."""
    name = "launcher.sbatch.gpus"
    kind, colon, total = keys.get(name, "").rpartition(":")
    if not (total.isdecimal() and nodes.isdecimal() and int(nodes)) or int(total) % int(nodes):
        return keys
    others = {key: value for key, value in keys.items() if key != name}
    return others | {f"{name}-per-node": f"{kind}{colon}{int(total) // int(nodes)}"}


def _divided(total: str, parts: str) -> str:
    if parts == "1":
        return total
    if not (total.isdecimal() and parts.isdecimal()) or int(total) % int(parts):
        raise BadKey(
            "workload.argv",
            f"{total} ranks do not divide by {parts}. Give every node the same number of ranks.",
        )
    return str(int(total) // int(parts))


_READERS: dict[str, Callable[[str, str, Sequence[str], list[str]], Launch | None]] = {
    "torchrun": _torchrun,
    "torch.distributed.launch": _torchrun,
    "accelerate-launch": _accelerate,
    "deepspeed": _deepspeed,
    "mpirun": _mpirun,
    "mpiexec": _mpirun,
    "srun": _srun,
}
