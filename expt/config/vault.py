"""Swapping the secrets that a user passed for references to environment variables.

A value is swapped for where it stands, not for what it looks like: with the password `training`,
`--password training` becomes a reference and `data/training.csv` does not.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from expt import commandline, redaction
from expt.config import deferred, overrides
from expt.config.schema import GROUPS
from expt.errors import BadInput
from expt.redaction import Span

# A workload's own keys are sizes, paths and expressions such as `token=(\d+)`.
_NEVER_NAMED = re.compile(r"workload\.(?!arg[sv]\b)|placement|threading|precision|outputs")
_UNTYPED = ("vars.", "workload.args.")
_CHANGE_OF_KIND = re.compile(r"(?<=[A-Za-z])\d|(?<=\d)[A-Za-z]|(?<=[a-z])[A-Z]")
_PATH_CHARACTERS = re.compile(r"[\w./~-]*")
_SHELL_QUOTED = re.compile(r"""\\.|"(?:[^"\\]|\\.)*+"|'[^']*'""")
_LONG, _MIXED = 20, 12
# A secret that was typed for this sweep is less likely than the shell's to match by chance.
_MIXED_IF_TYPED = 8


def is_unmistakable(secret: str, shortest_mixed: int = _MIXED) -> bool:
    """Whether text that equals this secret can only be the secret, and no word or path."""
    changes = len(_CHANGE_OF_KIND.findall(secret))
    is_random = len(secret) >= shortest_mixed and changes >= 2
    is_long = len(secret) >= _LONG and not re.fullmatch(r"[a-z]+([_./ -][a-z]+)+", secret)
    return (is_random or is_long) and not os.path.exists(secret)


class Vault:
    """Maps each secret to an environment variable. Jobs inherit those, so no file needs it."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._inherited = {n: v for n, v in environment.items() if redaction.is_secret(n, v)}
        self._taken = set(environment)
        self._names = {secret: name for name, secret in self._inherited.items()}
        self._unmistakable = set(filter(is_unmistakable, self._names))
        self.added: dict[str, str] = {}
        """The variables made for secrets that no inherited variable holds."""

    def variable(self, holder: str, secret: str) -> str:
        """Return the name of the variable that holds a secret, and make one if none does.

        A new one is named after `holder`, the key or flag, since `resume` may ask the user for it.
        """
        own = holder.removeprefix("env.")
        if self._inherited.get(own) == secret and own.isidentifier():
            return own
        if not self._names.get(secret, "").isidentifier():
            words = "_".join(re.findall("[A-Z0-9]+", holder.upper()))
            number = len(self.added) + 1
            while (name := f"EXPT_{number}_{words}_SECRET") in self._taken:
                number += 1
            self._taken.add(name)
            self._names[secret], self.added[name] = name, secret
            if is_unmistakable(secret, _MIXED_IF_TYPED):
                self._unmistakable.add(secret)
        return self._names[secret]

    def revealed(self, value: Any) -> Any:
        """Return `value` with its secrets filled in. `${launch.*}` stays as it is."""
        return deferred.filled(value, {}, self._inherited | self.added)

    def hide(self, key: str, value: Any) -> Any:
        """Return a key's value with references in place of its secrets. The key "" takes a tree."""
        known = len(self._unmistakable)
        hidden = self._hide(key, value)
        # A secret may stand, with no name, before the place that names it.
        return hidden if len(self._unmistakable) == known else self._hide(key, value)

    def hide_command_line(self, argv: Sequence[str]) -> list[str]:
        """Return expt's own arguments with references in place of their secrets."""
        own, command = commandline.split(argv)
        return [*map(self._hide_override, own), *self.hide("workload.argv", command)]

    def _hide_override(self, text: str) -> str:
        try:
            key, values = overrides.parse(text, lambda _: ())
        except BadInput:  # a flag, its value, or a glob
            return text
        hidden = [self.hide(key, value) for value in values]
        if hidden == values:
            return text
        return f"{text.partition('=')[0]}={','.join(map(overrides.spell, hidden))}"

    def _hide(self, key: str, value: Any, previous: str | None = None) -> Any:
        """Hide a value's secrets. In a list, which may be a command, `previous` comes before it."""
        if isinstance(value, dict):
            return {n: self._hide(f"{key}.{n}".lstrip("."), x) for n, x in value.items()}
        if isinstance(value, list | tuple):
            earlier = ["", *map(str, value)]
            return [self._hide(key, x, p) for x, p in zip(value, earlier, strict=False)]
        if type(value) not in (str, int, float) or key.removesuffix(".name") in GROUPS:
            return value
        text, named = str(value), dict[Span, str]()
        if _NEVER_NAMED.match(key):
            pass
        elif redaction.is_secret(key, text):
            named = {(0, len(text)): key}
        elif previous is not None:
            named = redaction.in_argument(text, previous)
        else:
            named = redaction.in_text(text)
        if key == "launcher.setup" and isinstance(value, str):
            return _SHELL_QUOTED.sub(_expandable, self._swapped(text, named))
        if isinstance(value, str):
            return self._swapped(text, named)
        return as_number(key, self._swapped(text, named)) if named else value

    def _swapped(self, text: str, named: dict[Span, str]) -> str:
        """Return text with a reference for each secret. `named` gives those that a name marks."""
        holders = {span: name for span, name in named.items() if not _is_file(text[slice(*span)])}
        for start, end in redaction.in_uris(text):
            if not re.fullmatch(r"\$[A-Z_][A-Z\d_]*", text[start:end]):  # a script's variable
                holders.setdefault((start, end), "uri")
        holders = {span: name for span, name in holders.items() if "${" not in text[slice(*span)]}
        spans = [*holders, *self._unnamed(text)]
        parts, done = [], 0
        for start, end in redaction.merged(spans):
            holder = holders.get((start, end), "text")
            while start > done and text[start - 1] == "\\":  # it would escape the reference
                start -= 1
            parts += [text[done:start], deferred.reference(self.variable(holder, text[start:end]))]
            done = end
        return "".join([*parts, text[done:]])

    def _unnamed(self, text: str) -> list[Span]:
        """Where unmistakable secrets stand. Only a long one is looked for within a path."""
        spans = []
        for secret in (secret for secret in self._unmistakable if secret in text):
            for match in re.finditer(re.escape(secret), text):
                start, end = match.span()
                before = _leading_path(text[max(start - 255, 0) : start][::-1])
                around = before + _leading_path(text[end : end + 255]).rstrip(".")
                if len(secret) >= _LONG or not re.search(r"[./]", around):
                    spans.append((start, end))
        return spans


def as_number(key: str, hidden: str) -> str:
    """Return the reference for a secret that is a number. An untyped key's must decode it."""
    return deferred.number_reference(hidden) if key.startswith(_UNTYPED) else hidden


def _expandable(quoted: re.Match[str]) -> str:
    """Return a quoted part of a set-up line with its references outside single quotes.

    The shell fills them in, and it expands nothing within single quotes.
    """
    if not quoted[0].startswith("'"):
        return quoted[0]
    return re.sub(r"\$\{oc\.env:\w+\}", lambda found: f"'\"{found[0]}\"'", quoted[0])


def _leading_path(text: str) -> str:
    match = _PATH_CHARACTERS.match(text)
    return match[0] if match else ""


def _is_file(text: str) -> bool:
    """Return whether an apparent secret is a file's path, as in `--private-key keys/id.pem`."""
    return ("/" in text or "." in text) and os.path.exists(text)
