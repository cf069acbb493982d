"""Which program a command runs, whatever its arguments, and the latest sweep of that program."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from expt import commandline
from expt.config import launchers, substitution
from expt.config.schema import Trial
from expt.errors import BadInput
from expt.report.words import shortened
from expt.store.folder import SweepStore
from expt.store.records import Sweep

_SCRIPTS = (".py", ".sh", ".bash", ".ipynb", ".R", ".jl", ".lua", ".pl", ".rb", ".js", ".jar")
_STARTERS = re.compile(
    r"(python|pypy)[\d.]*|(ba|da|z|k)?sh|Rscript|julia|lua|perl|ruby|node|java"
    r"|env|time|timeout|nice|nohup|stdbuf|taskset|numactl|uv|poetry|pixi|conda|(micro)?mamba"
    r"|make|just|npm|cargo|docker|podman"
    r"|torch\.distributed\.\w+|accelerate\.commands\.launch|cProfile"
    r"|torchrun|accelerate|deepspeed|horovodrun|srun|mpirun|mpiexec|singularity|apptainer|.*\.sif"
)
"""Interpreters and wrappers, which only start the program that a later word names."""
_LONGEST_COMMAND = 80


def identity(argv: Sequence[str], directory: str) -> tuple[str, ...]:
    """Return the executable, unless it only starts another, and the script, module or code.

    A module or a shell script may be a launcher, so a script that follows one counts as well.
    """
    executable: tuple[str, ...] = ()
    is_starting = True
    argv = [word for word in argv if word != launchers.WITH_LOCAL_RANK[-1]]
    for before, word in itertools.pairwise(["", *argv]):
        path = os.path.realpath(os.path.join(directory, os.path.expanduser(word)))
        if _STARTERS.fullmatch(os.path.basename(word)):
            is_starting = True
        elif word.endswith(_SCRIPTS) and not re.match(r"-|[\w.+]+=", word) and " -" not in word:
            executable, is_starting = (*executable, path), False
            if not word.endswith("sh"):
                break
        elif (
            is_starting and before in ("-m", "-um") and all(map(str.isidentifier, word.split(".")))
        ):
            file = os.path.realpath(os.path.join(directory, f"{word.replace('.', '/')}.py"))
            executable, is_starting = (*executable, file), not os.path.isfile(file)
        elif is_starting and re.fullmatch("-l?c", before) and not re.fullmatch(r"\d+|--.*", word):
            return *executable, word
        elif not executable and (not before or os.path.isfile(path) or shutil.which(word)):
            is_file = "/" in word or (before and os.path.isfile(path))
            executable, is_starting = (path if is_file else word,), False
    return executable or tuple(argv)


def runs(sweep: Sweep, trial: Trial, command: Sequence[str]) -> bool:
    """Return whether a command, run from here with a trial's values, is that trial's program."""
    if not (program := trial.config.workload.program()):
        return False
    with contextlib.suppress(BadInput):  # the words that name the program may be plain anyway
        command = substitution.fill(command, trial.config).argv
    return identity(command, os.getcwd()) == identity(program.argv, sweep.directory)


def has_size_of(launch: launchers.Launch, trial: Trial) -> bool:
    """Return whether a launcher is given the size that the trial's own command gave its."""
    with contextlib.suppress(launchers.NotUnderstood):
        typed = launchers.read(commandline.split(trial.overrides)[1][1:])
        return bool(typed and (typed.nodes, typed.ranks) == (launch.nodes, launch.ranks))
    return False


def latest_sweep(command: Sequence[str], outputs: Path, warn: Callable[[str], None]) -> SweepStore:
    """Return the latest sweep that measured a command's program. Raises BadInput if none did."""
    latest = SweepStore.find(None, outputs)
    for store in reversed(SweepStore.all_in(outputs)):
        try:
            sweep = store.sweep
        except BadInput as error:
            warn(f"a later sweep is left out. {error}")
            continue
        by_workload = {repr(trial.config.workload): trial for trial in sweep.trials}
        if any(runs(sweep, trial, command) for trial in by_workload.values()):
            return store
    raise BadInput(
        f"No sweep in {outputs} measured the program of `{shown(command)}`. Tune it first, or name "
        f"the sweep whose settings it is to get, as in `expt exec {shlex.quote(latest.path.name)} "
        "-- COMMAND`. `expt list` shows them."
    )


def shown(argv: Sequence[str]) -> str:
    """Return the start of a command, for a message."""
    return shortened(shlex.join(argv), _LONGEST_COMMAND)
