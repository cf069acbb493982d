"""What a rehearsal may really write, and telling the supervisor of everything else."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

JOURNAL_VARIABLE = "EXPT_SANDBOX_JOURNAL"

_SAME_SCHEMES = {"gcs": "gs", "s3a": "s3", "abfs": "az", "abfss": "az"}
_settings: dict[str, Any] = {}
_reported: set[str] = set()
_permits: list[None] = []


class RemoteWriteRefused(RuntimeError):
    """Not an OSError, which clients would take for a network fault and retry."""


def configure(scratch: str, writable: list[str], modules: Mapping[str, Any]) -> None:
    """Keep the rehearsal's settings, as a program may clear its environment later."""
    journal = os.environ.get(JOURNAL_VARIABLE)
    _settings.update(scratch=scratch, writable=[plain(x) for x in writable], journal=journal)
    _settings["modules"] = modules


def module(name: str) -> Any:
    """A module that is loaded, though a warm start may still hide it. None if it is not."""
    return _settings["modules"].get(name)


def scratch(*parts: str) -> str:
    """A path in the folder that the launch's ranks share, and that is removed after it."""
    return os.path.join(_settings["scratch"], *parts)


def plain(target: str) -> str:
    """A URL without its password, query and last slash, or a local path made absolute."""
    scheme, separator, rest = target.partition("://")
    if not separator or scheme == "file":
        return os.path.abspath(os.path.expanduser(rest or target.removeprefix("file:")))
    rest = re.sub(r"^[^/]*:[^/]*@", "", rest.partition("?")[0])
    return f"{_SAME_SCHEMES.get(scheme, scheme)}://{rest.rstrip('/')}"


def writable() -> list[str]:
    return list(_settings["writable"])


def is_writable(target: str) -> bool:
    """Whether `workload.writable` lists the target, or a folder or server that holds it."""
    target = plain(target) + "/"
    return any(target.startswith(entry.removesuffix("/") + "/") for entry in writable())


@contextlib.contextmanager
def permitted() -> Iterator[None]:
    """Let uploads pass during a call for a writable target, which may use any host or thread."""
    _permits.append(None)
    try:
        yield
    finally:
        _permits.pop()


def is_permitted() -> bool:
    return bool(_permits)


def discarded(what: str) -> None:
    if what not in _reported:
        _reported.add(what)
        _record("U", what)


def refuse(target: str, entry: str | None = None) -> NoReturn:
    """Have the launch stopped. `entry` is what would allow the write, if not the target itself."""
    message = (
        f"The program was about to change {target}, and a rehearsal cannot discard that. "
        "Turn the upload off while measuring, or to have it really made by every launch, "
        f"add {entry or target} to workload.writable."
    )
    _record("X", message)
    raise RemoteWriteRefused(message)


def _record(kind: str, text: str) -> None:
    if not _settings["journal"]:
        return
    record = f"{kind} {time.time()} {text.replace(chr(0), '')}\0".encode(errors="replace")
    file = os.open(_settings["journal"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(file, record)
    finally:
        os.close(file)


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Have `owner.name(...)` call `wrapper(original, ...)`, if this version has that name."""
    found = getattr(owner, "__dict__", {}).get(name)
    kind = type(found) if isinstance(found, (classmethod, staticmethod)) else None
    original = found.__func__ if found and kind else getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, kind(wrapped) if kind else wrapped)
