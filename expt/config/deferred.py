"""References that stay in a frozen config: `${launch.*}`, and `${oc.env:NAME}` for secrets."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from expt import redaction
from expt.errors import BadInput

LAUNCH_KEYS = ("id", "dir")

_REFERENCE = re.compile(r"(\\?)(\$\{(?:launch\.(id|dir)|oc\.env:(\w+))\})")


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: map_text(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_text(item, change) for item in value)
    return change(value) if isinstance(value, str) else value


def escaped(text: str) -> str:
    """Literal text, made safe from `filled`."""
    return _REFERENCE.sub(r"\1\\\2", text)


def filled(value: Any, launch: Mapping[str, str], environment: Mapping[str, str] | None) -> Any:
    """With no `environment`, secrets stay references."""

    def fill(match: re.Match[str]) -> str:
        escape, whole, key, variable = match.groups()
        if escape or not variable or environment is None:
            return whole if escape else launch.get(key, whole)
        if variable not in environment:
            raise BadInput(
                f"This sweep holds a password or token, which is never stored. "
                f"Export it as {variable} and try again."
            )
        return environment[variable]

    return map_text(value, lambda text: _REFERENCE.sub(fill, text))


class Vault:
    """Swaps secrets for references to environment variables, which jobs inherit."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._names = {v: name for name, v in environment.items() if redaction.is_secret(name, v)}
        self.added: dict[str, str] = {}
        """The variables made for secrets that no inherited variable holds."""

    def learn(self, name: str, value: object) -> None:
        if isinstance(value, str) and "${" not in value and redaction.is_secret(name, value):
            self._keep(value, name)

    def learn_arguments(self, argv: list[str]) -> None:
        for flag, following in zip(argv, [*argv[1:], ""], strict=False):
            name, equals, value = flag.partition("=")
            if re.fullmatch(r"[\w.+-]+", name) and (equals or name.startswith("-")):
                self.learn(name, value if equals else following if following[:1] != "-" else "")

    def hide(self, text: str) -> str:
        for start, end in reversed(redaction.in_uris(text)):
            if not text[start:end].startswith("${"):
                self._keep(text[start:end], "uri")
                text = text[:start] + self._reference(text[start:end]) + text[end:]
        for secret in sorted(self._names, key=len, reverse=True):
            if redaction.is_secret("SECRET", secret):
                text = text.replace(secret, self._reference(secret))
        return text

    def _keep(self, secret: str, holder: str) -> None:
        """The variable is named after what held the secret, since a user may be asked for it."""
        if secret not in self._names:
            words = "_".join(re.findall("[A-Z0-9]+", holder.upper()))
            self._names[secret] = f"EXPT_{len(self.added) + 1}_{words}_SECRET"
            self.added[self._names[secret]] = secret

    def _reference(self, secret: str) -> str:
        return f"${{oc.env:{self._names[secret]}}}"
