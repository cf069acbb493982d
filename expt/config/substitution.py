"""Filling a frozen trial's values into a new command, without loading OmegaConf."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from expt.config import deferred
from expt.config.schema import Config, flattened, to_tree
from expt.errors import BadInput, suggest

_OPENING = re.compile(r"(\\*)\$\{")
_LITERAL = "For a literal ${ write \\${."


@dataclass(frozen=True)
class Filled:
    argv: tuple[str, ...]
    """The command. Its secrets and `${launch.*}` are still references, as in a stored one."""
    keys: frozenset[str]
    """The keys that the command referred to."""


def fill(command: Sequence[str], config: Config) -> Filled:
    """Replace each `${key}`. Backslashes before `${` escape as in OmegaConf. Raises BadInput."""
    values, keys, argv = flattened(to_tree(config)), set[str](), []
    for word in command:
        done, literal = "", ""
        while opening := _OPENING.search(word):
            pairs, is_escaped = divmod(len(opening[1]), 2)
            literal += word[: opening.start()] + opening[1][:pairs]
            word = word[opening.end() :]
            if is_escaped:
                literal += "${"
                continue
            key, closing, word = word.partition("}")
            if not closing:
                raise BadInput(f"The command has a ${{ that is never closed. {_LITERAL}")
            keys.add(key.strip())
            done += deferred.escaped(literal) + _value(key.strip(), values)
            literal = ""
        argv.append(done + deferred.escaped(literal + word))
    return Filled(tuple(argv), frozenset(keys))


def _value(key: str, values: dict[str, Any]) -> str:
    launch = [f"launch.{name}" for name in deferred.LAUNCH_KEYS]
    if key in launch:
        return f"${{{key}}}"
    if variable := re.fullmatch(r"oc\.env:(\w+)", key):
        if variable[1] not in os.environ:
            raise BadInput(f"${{{key}}}: {variable[1]} is not set. Export it.")
        return deferred.reference(variable[1])
    items = {
        spelling: item
        for name, value in values.items()
        if isinstance(value, list) and key.startswith(name)
        for position, item in enumerate(value)
        for spelling in (f"{name}.{position}", f"{name}[{position}]")
    }
    if key in (known := values | items):
        return deferred.NUMBER.sub(r"\1", str(known[key]))
    section = [name for name in values if name.startswith(f"{key.partition('.')[0]}.")]
    hint = suggest(key, section or [*values, *launch])
    hint = f" {hint}" if section or hint.startswith("Did") else ""
    raise BadInput(f"${{{key}}}: the trial has no such key.{hint} {_LITERAL}")
