"""Hydra's flags that print and run nothing: --help, --cfg and --shell-completion."""

import argparse
from typing import Any

import yaml

from expt.cli import completion, usage
from expt.cli.invocation import Invocation
from expt.config import overrides
from expt.config.schema import to_tree
from expt.driver import composing
from expt.driver.composing import Arguments
from expt.errors import BadInput, suggest


def answered(invocation: Invocation) -> bool:
    """Print what one of these flags asks for. Return whether there was one."""
    arguments, flags = invocation.arguments, invocation.flags
    if flags.help:
        print(usage.text(arguments.groups()))
    elif flags.shell_completion:
        print(completion.answer(list(arguments.overrides), arguments.groups()))
    elif flags.cfg:
        configs = _configs(arguments, flags)
        texts = (yaml.safe_dump(x, sort_keys=False, allow_unicode=True) for x in configs)
        print(*texts, sep="---\n", end="")
    return bool(flags.help or flags.shell_completion or flags.cfg)


def _configs(arguments: Arguments, flags: argparse.Namespace) -> list[Any]:
    """Return the YAML documents that `--cfg` prints, which is one for each trial."""
    request, trials = arguments.request(), composing.sweep(arguments).trials
    swept = {
        name: ",".join(overrides.spell(arguments.vault.hide(name, value)) for value in values)
        for name, values in request.axes.items()
        if len(values) > 1
    }
    hydra = {"hydra": {"sweeper": {"params": swept}}}
    if flags.cfg == "hydra":
        return [hydra]
    documents: list[Any] = [
        (hydra if flags.cfg == "all" else {}) | to_tree(t.config) for t in trials
    ]
    for part in flags.package.split(".") if flags.package else ():
        if not all(isinstance(tree, dict) and part in tree for tree in documents):
            known = documents[0] if isinstance(documents[0], dict) else ()
            raise BadInput(f"--package: there is no {flags.package}. {suggest(part, known)}")
        documents = [tree[part] for tree in documents]
    return documents
