"""Local files that stand in for what a rehearsal wrote to buckets, so that it can read them back.

An object is its local copy if there is one, missing if it was removed, and otherwise the real one.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from typing import BinaryIO

from . import rules

SCHEMES = frozenset(
    {"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "adl", "oss", "oci", "r2", "cos", "tos"}
    | {"hdfs", "viewfs", "webhdfs", "dbfs", "lakefs", "hf", "ftp", "sftp", "ssh", "smb", "webdav"}
)


def covers(url: str) -> bool:
    """Whether writes to this path or URL are kept here."""
    scheme, separator, _ = url.partition("://")
    return bool(separator) and scheme in SCHEMES and not rules.is_writable(url)


def local(url: str) -> str:
    return rules.scratch("buckets", *(x if x != ".." else "%2E%2E" for x in _parts(url)))


def for_writing(url: str) -> str:
    """The path at which to write the object or folder."""
    rules.discarded(rules.plain(url))
    return prepared(url)


def prepared(url: str) -> str:
    os.makedirs(os.path.dirname(local(url)), exist_ok=True)
    return local(url)


def has(url: str) -> bool:
    return covers(url) and os.path.exists(local(url))


def is_removed(url: str) -> bool:
    """Whether the real object is hidden, as it or a folder above it was removed."""
    if not (covers(url) and os.path.exists(rules.scratch("removed"))):
        return False
    parts = _parts(url)
    return any(os.path.exists(_mark(parts[: n + 1])) for n in range(len(parts)))


def answers_for(url: str) -> bool:
    """Whether `local(url)` says what is there, and the server need not be asked."""
    return has(url) or is_removed(url)


def answers_for_object(url: str) -> bool:
    """As `answers_for`, in a store without folders: a local folder there hides no object."""
    return answers_for(url) and not os.path.isdir(local(url))


def store(stream: BinaryIO, path: str) -> None:
    with open(path, "wb") as file:
        shutil.copyfileobj(stream, file)


def remove(url: str) -> None:
    if os.path.isdir(local(url)):
        shutil.rmtree(local(url))
    elif os.path.exists(local(url)):
        os.remove(local(url))
    else:
        rules.discarded(rules.plain(url))
    os.makedirs(rules.scratch("removed"), exist_ok=True)
    open(_mark(_parts(url)), "wb").close()


def names(url: str) -> list[str]:
    """What was written directly inside a folder."""
    return sorted(os.listdir(local(url))) if covers(url) and os.path.isdir(local(url)) else []


def _parts(url: str) -> list[str]:
    scheme, _, rest = url.partition("://")
    return [rules.plain(f"{scheme}://")[:-3], *filter(None, rest.split("/"))]


def _mark(parts: list[str]) -> str:
    return rules.scratch("removed", hashlib.sha256(os.fsencode("/".join(parts))).hexdigest())
