"""References that stay in a frozen config: `${launch.*}`, and `${oc.env:NAME}` for secrets."""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from expt.errors import BadInput

LAUNCH_KEYS = ("id", "dir")

_REFERENCE = re.compile(r"(\\?)(\$\{(?:launch\.(id|dir)|oc\.env:(\w+))\})")
NUMBER = re.compile(r"\$\{oc\.decode:(\$\{oc\.env:\w+\})\}")


def reference(variable: str) -> str:
    """Return the text that stands for an environment variable in a frozen config."""
    return f"${{oc.env:{variable}}}"


def number_reference(text_reference: str) -> str:
    """Return the reference that `filled` turns into a number. OmegaConf reads it the same way."""
    return f"${{oc.decode:{text_reference}}}"


def map_text(value: Any, change: Callable[[str], Any]) -> Any:
    """Return a tree of values with `change` applied to every string in it."""
    if isinstance(value, dict):
        return {name: map_text(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_text(item, change) for item in value)
    return change(value) if isinstance(value, str) else value


def escaped(text: str) -> str:
    """Return text with its references escaped, so that `filled` leaves them as literal text."""
    return _REFERENCE.sub(r"\1\\\2", text)


def filled(value: Any, launch: Mapping[str, str], environment: Mapping[str, str] | None) -> Any:
    """Return a tree of values with its references filled in.

    With no `environment`, secrets stay references. Raises BadInput if a secret's variable is unset.
    """

    def fill(match: re.Match[str]) -> str:
        escape, whole, key, variable = match.groups()
        if escape:
            return whole
        if key:
            return launch.get(key, whole)
        if environment is None:
            return whole
        if variable not in environment:
            raise BadInput(
                f"This sweep holds a password or token, which is never stored. "
                f"Export it as {variable} and try again."
            )
        return environment[variable]

    def fill_all(text: str) -> str | int | float:
        number = NUMBER.fullmatch(text)
        if not number or environment is None:
            return _REFERENCE.sub(fill, text)
        secret = _REFERENCE.sub(fill, number[1])
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                if str(kind(secret)) == secret:
                    return kind(secret)
        return secret

    return map_text(value, fill_all)
