"""Lays the shadow over fsspec's remote file systems, which Lightning, etils and pandas use."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import shutil
from typing import Any

from . import rules, shadow

# fsspec's base class builds these from the methods of `_Overlay`. Each maps to the positions of
# the arguments that it changes.
_WRITES = {"put": (1,), "put_file": (1,), "copy": (1,), "cp": (1,), "mv": (0, 1), "rm": (0,)}
_WRITES |= {"pipe": (0,), "pipe_file": (0,), "touch": (0,)}
_READS = ("exists", "isdir", "isfile", "size", "cat", "cat_file", "get", "get_file")
_LISTINGS = ("find", "glob", "walk", "expand_path")
_KEYWORDS = (("path", "path1", "lpath", "rpath"), ("rpath", "path2"))


def patch(spec: Any) -> None:
    def create(original: Any, cls: Any, *args: Any, **kwargs: Any) -> Any:
        fs = original(cls, *args, **kwargs)
        protocols = [fs.protocol] if isinstance(fs.protocol, str) else fs.protocol
        scheme = next((x for x in protocols if x in shadow.SCHEMES), None)
        if scheme and "_expt_overlay" not in vars(fs):
            fs._expt_overlay = _Overlay(fs, scheme, spec.AbstractFileSystem)
        return fs

    rules.around(type(spec.AbstractFileSystem), "__call__", create)


class _Overlay:
    def __init__(self, fs: Any, scheme: str, base: Any) -> None:
        self._fs, self._base = fs, base
        host = getattr(fs, "host", None) if scheme in ("ftp", "sftp", "ssh", "smb") else None
        self._root = f"{scheme}://{host}/" if host else f"{scheme}://"
        own: dict[str, Any] = {
            "open": self._open,
            "info": self._info,
            "ls": self._ls,
            "cp_file": self._cp_file,
        }
        own |= dict.fromkeys(("mkdir", "makedirs", "mkdirs"), self._mkdir)
        own |= dict.fromkeys(("rm_file", "rmdir"), self._remove)
        for name, method in own.items():
            rules.around(fs, name, method)
        for name in _WRITES:
            rules.around(fs, name, functools.partial(self._write, name))
        for name in (*_READS, *_LISTINGS):
            rules.around(fs, name, functools.partial(self._read, name))

    def _url(self, path: Any) -> str:
        return self._root + str(self._fs._strip_protocol(path)).lstrip("/")

    def _urls(self, position: int, args: Any, kwargs: Any) -> list[str]:
        """The URLs in an argument, which may be one path, or a list or a mapping of several."""
        named = (kwargs[name] for name in _KEYWORDS[position] if name in kwargs)
        paths: Any = args[position] if position < len(args) else next(named, [])
        return [self._url(x) for x in (paths if isinstance(paths, (list, dict)) else [paths])]

    def _write(self, name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        urls = [url for at in _WRITES[name] for url in self._urls(at, args, kwargs)]
        if any(map(shadow.covers, urls)):
            return getattr(self._base, name)(self._fs, *args, **kwargs)
        return original(*args, **kwargs)

    def _read(self, name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """What the rehearsal has not touched is read by the file system's own, faster, method."""
        folders = (re.sub(r"/[^/]*[*?[].*", "", url) for url in self._urls(0, args, kwargs))
        if any(map(shadow.answers_for, folders)):
            return getattr(self._base, name)(self._fs, *args, **kwargs)
        return original(*args, **kwargs)

    def _open(self, original: Any, path: Any, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        url, writes = self._url(path), bool(set(mode) & set("wax+"))
        if not (shadow.covers(url) if writes else shadow.answers_for(url)):
            return original(path, mode, *args, **kwargs)
        if writes and "w" not in mode and not shadow.has(url) and self._fs.exists(path):
            with original(path, "rb") as real, open(shadow.prepared(url), "wb") as copy:
                shutil.copyfileobj(real, copy)
        kept = ("compression", "encoding", "errors", "newline")
        options = {name: kwargs[name] for name in kept if name in kwargs}
        file = shadow.for_writing(url) if writes else shadow.local(url)
        return rules.module("fsspec").filesystem("file").open(file, mode, **options)

    def _info(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        url = self._url(path)
        if not shadow.answers_for(url):
            return original(path, *args, **kwargs)
        status, is_folder = os.stat(shadow.local(url)), os.path.isdir(shadow.local(url))
        return {
            "name": self._fs._strip_protocol(path).rstrip("/"),
            "type": "directory" if is_folder else "file",
            "size": 0 if is_folder else status.st_size,
            "mtime": status.st_mtime,
        }

    def _ls(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        url, folder = self._url(path), self._fs._strip_protocol(path).rstrip("/")
        if not shadow.answers_for(url):
            return original(path, *args, **kwargs)
        if not shadow.has(url):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url)
        real = []
        with contextlib.suppress(FileNotFoundError):
            real = original(path, detail=True)
        found = {x["name"]: x for x in real if not shadow.is_removed(self._url(x["name"]))}
        own = [f"{folder}/{name}" for name in shadow.names(url)]
        own += [folder] * os.path.isfile(shadow.local(url))
        found |= {name: self._fs.info(name) for name in own}
        by_default = not self._root.startswith(("s3", "gs", "gcs", "az", "abfs"))
        is_detailed = args[0] if args else kwargs.get("detail", by_default)
        return list(found.values()) if is_detailed else sorted(found)

    def _cp_file(self, original: Any, path1: Any, path2: Any, **kwargs: Any) -> None:
        if not (shadow.covers(self._url(path2)) or shadow.answers_for(self._url(path1))):
            original(path1, path2, **kwargs)
        elif self._fs.isdir(path1):
            self._fs.makedirs(path2, exist_ok=True)
        else:
            with self._fs.open(path1, "rb") as source, self._fs.open(path2, "wb") as copy:
                shutil.copyfileobj(source, copy)

    def _mkdir(self, original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if shadow.covers(self._url(path)):
            os.makedirs(shadow.local(self._url(path)), exist_ok=True)
        else:
            original(path, *args, **kwargs)

    def _remove(self, original: Any, path: Any, **kwargs: Any) -> None:
        if shadow.covers(self._url(path)):
            shadow.remove(self._url(path))
        else:
            original(path, **kwargs)
