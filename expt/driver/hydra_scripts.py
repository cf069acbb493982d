"""Refusing a `${...}` that could be meant for expt or for the Hydra script that it starts.

A reference is expt's beyond doubt if the sweep sets its key. Otherwise, in an override of a
program that reads `${...}` itself, expt's default would silently replace the program's own value.
"""

import itertools
import re
from collections.abc import Sequence

from expt import commandline
from expt.config.schema import Trial
from expt.errors import BadInput
from expt.store import sources

_OVERRIDE = re.compile(r"(?:^|\s)[+~]{0,2}[\w./@]+=(.*)", re.DOTALL)
_REFERENCE = re.compile(r"(?<!\\)(?:\\\\)*\$\{\s*([\w.]+)\s*\}")
_ALWAYS_OURS = ("vars", "launch")
_RESOLVING_PACKAGES = {"hydra", "hydra_zen", "omegaconf"}


def check_sweep(trials: Sequence[Trial]) -> None:
    """Raise BadInput if the trials' own command has such a reference."""
    for command in dict.fromkeys(commandline.split(trial.overrides)[1][1:] for trial in trials):
        check(command, trials)


def check(command: Sequence[str], trials: Sequence[Trial]) -> None:
    """Raise BadInput if a command, to be filled in from one of the trials, has such a reference."""
    values = (found[1] for found in map(_OVERRIDE.search, command) if found)
    keys = [key for value in values for key in _REFERENCE.findall(value)]
    if not (keys := [key for key in keys if key.partition(".")[0] not in _ALWAYS_OURS]):
        return
    words = (word for trial in trials for word in commandline.split(trial.overrides)[0])
    given = {word.partition("=")[0] for word in words} - {"workload"}
    unclear = [key for key in keys if not {key, key.partition(".")[0]} & given]
    if unclear and _resolves_references(command):
        key = unclear[0]
        raise BadInput(
            f"${{{key}}}: the program uses Hydra or OmegaConf, so this could be its own key or "
            f"expt's. For its own, write \\${{{key}}} inside the single quotes. For expt's, give "
            f"the sweep that key: {key.removesuffix('.name')}=VALUE."
        )


def _resolves_references(command: Sequence[str]) -> bool:
    words = [part for word in command for part in (word, *word.split())]
    modules = [x.replace(".", "/") for before, x in itertools.pairwise(words) if before == "-m"]
    files = [*words, *(f"{x}{end}" for x in modules for end in (".py", "/__main__.py"))]
    return any(names & _RESOLVING_PACKAGES for names in sources.reached_from(files).values())
