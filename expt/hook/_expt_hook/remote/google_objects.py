"""Sends what Google's storage client writes to the shadow, and reads it back from there."""

from __future__ import annotations

import os
import shutil
from typing import Any

from . import rules, shadow


def patch(module: Any) -> None:
    rules.around(module.Blob, "_do_upload", _upload)
    rules.around(module.Blob, "_prep_and_do_download", _download)
    rules.around(module.Blob, "open", _open)
    rules.around(module.Blob, "exists", _exists)
    rules.around(module.Blob, "delete", _delete)


def _url(blob: Any) -> str:
    return f"gs://{blob.bucket.name}/{blob.name}"


def _is_kept(blob: Any) -> bool:
    return shadow.covers(_url(blob)) and os.path.isfile(shadow.local(_url(blob)))


def _upload(original: Any, blob: Any, client: Any, stream: Any, *args: Any, **kwargs: Any) -> Any:
    if not shadow.covers(_url(blob)):
        return original(blob, client, stream, *args, **kwargs)
    path = shadow.for_writing(_url(blob))
    if not blob.name.endswith("/"):
        shadow.store(stream, path)
    return {"name": blob.name, "bucket": blob.bucket.name}


def _download(original: Any, blob: Any, file_obj: Any, *args: Any, **kwargs: Any) -> None:
    if not _is_kept(blob):
        original(blob, file_obj, *args, **kwargs)
        return
    with open(shadow.local(_url(blob)), "rb") as file:
        start, end = file.seek(kwargs.get("start") or 0), kwargs.get("end")
        if end is None:
            shutil.copyfileobj(file, file_obj)
        else:
            file_obj.write(file.read(end + 1 - start))


def _open(original: Any, blob: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if "w" in mode and shadow.covers(_url(blob)):
        return open(shadow.for_writing(_url(blob)), mode)
    if _is_kept(blob):
        return open(shadow.local(_url(blob)), mode)
    return original(blob, mode, *args, **kwargs)


def _exists(original: Any, blob: Any, *args: Any, **kwargs: Any) -> Any:
    is_known = shadow.answers_for_object(_url(blob))
    return _is_kept(blob) if is_known else original(blob, *args, **kwargs)


def _delete(original: Any, blob: Any, *args: Any, **kwargs: Any) -> None:
    if shadow.covers(_url(blob)):
        shadow.remove(_url(blob))
    else:
        original(blob, *args, **kwargs)
