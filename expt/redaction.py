"""Recognising tokens and passwords, so that they are never stored or shown."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

MASK = "***"

_WORDS = r"(?:TOKEN|SECRET|PASSWORD|PASSWD|API[_-]?KEY|ACCESS[_-]?KEY|PRIVATE[_-]?KEY|JWT)"
_NAME = re.compile(rf"{_WORDS}(?:$|[_-](?:KEY|ID|ACCESS))", re.IGNORECASE)
# Words of NLP programs that name a piece of vocabulary, not a credential.
_VOCABULARY = re.compile(r"(?:^|[._-])(?:pad|eos|bos|unk|cls|sep|mask)[_-]?token", re.IGNORECASE)
_IN_URI = re.compile(
    r"://[^\s/:@]*:(?P<password>[^\s/]+)@"
    r"|https?://(?P<user>[^\s/:@]+)@"
    rf"|[?&;][\w-]*(?:{_WORDS}|PWD|SIG|SIGNATURE)=(?P<query>[^\s&;'\"]+)",
    re.IGNORECASE,
)
_SHORTEST = 6


def is_secret_name(name: str) -> bool:
    return bool(_NAME.search(name)) and not _VOCABULARY.search(name)


def is_secret(name: str, value: str) -> bool:
    """Whether a named value is a credential. `MAX_TOKEN=4096` and `USE_TOKEN=true` are not."""
    trivial = len(value) < _SHORTEST or (value.isdigit() and len(value) < 8)
    return is_secret_name(name) and not trivial


def in_uris(text: str) -> list[tuple[int, int]]:
    """The spans of `text` that are a URI's password or token."""
    return [match.span(match.lastgroup or 0) for match in _IN_URI.finditer(text)]


def known(environment: Mapping[str, str]) -> list[str]:
    """The credentials that an environment holds, longest first."""
    found = {value for name, value in environment.items() if is_secret(name, value)}
    for value in environment.values():
        for start, end in in_uris(value):
            found |= {value[start:end], unquote(value[start:end])}
    return sorted((text for text in found if len(text) >= _SHORTEST), key=len, reverse=True)


def redact(text: str, secrets: list[str]) -> str:
    """`text` without the given secrets, and without any URI's password."""
    for start, end in reversed(in_uris(text)):
        if not text[start:end].startswith("${"):
            text = text[:start] + MASK + text[end:]
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text
