"""Sends Orbax's checkpoints to the shadow, where etils finds them under their own names.

TensorStore, which writes the arrays, is C++. Any other use of it to write to a bucket is refused.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from . import rules, shadow


def patch(orbax: Any) -> None:
    def save(original: Any, self: Any, directory: Any, *args: Any, **kwargs: Any) -> Any:
        url = os.fsdecode(directory)
        path = shadow.for_writing(url) if shadow.covers(url) else directory
        return original(self, path, *args, **kwargs)

    def read(original: Any, self: Any, directory: Any, *args: Any, **kwargs: Any) -> Any:
        url = os.fsdecode(directory)
        return original(self, shadow.local(url) if shadow.has(url) else directory, *args, **kwargs)

    for kind in (orbax.Checkpointer, orbax.AsyncCheckpointer):
        rules.around(kind, "save", save)
    for name in ("restore", "metadata"):
        rules.around(orbax.Checkpointer, name, read)


def patch_tensorstore(tensorstore: Any) -> None:
    def open_store(original: Any, spec: Any, *args: Any, **kwargs: Any) -> Any:
        given = spec.to_json() if hasattr(spec, "to_json") else spec
        options = {**given, **kwargs} if isinstance(given, dict) else kwargs
        if any(options.get(name) for name in ("create", "write", "delete_existing")):
            for url in filter(shadow.covers, _locations([given, kwargs.get("kvstore")])):
                rules.refuse(rules.plain(url))
        return original(spec, *args, **kwargs)

    rules.around(tensorstore, "open", open_store)


def _locations(spec: Any) -> Iterator[str]:
    if isinstance(spec, str):
        yield spec
    elif isinstance(spec, dict) and "bucket" in spec:
        yield f"{spec.get('driver')}://{spec['bucket']}/{spec.get('path', '')}"
    elif isinstance(spec, (dict, list)):
        for part in spec.values() if isinstance(spec, dict) else spec:
            yield from _locations(part)
