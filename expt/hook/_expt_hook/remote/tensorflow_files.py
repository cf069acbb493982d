"""Lays the shadow over TensorFlow's file systems, through which Keras also saves.

They are written in C++, so paths are replaced in the Python functions that lead there.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
from collections.abc import Callable
from typing import Any

from . import rules, shadow

_FILES = "lib.io._pywrap_file_io"
# The module under `tensorflow.python`, the function, and its path's position and keyword.
_WRITERS = (
    ("lib.io.tf_record", "TFRecordWriter.__init__", 1, "path"),
    ("checkpoint.checkpoint", "TrackableSaver.save", 1, "file_prefix"),
    ("training.saver", "Saver.save", 2, "save_path"),
    ("saved_model.save", "save_and_return_nodes", 1, "export_dir"),
    ("ops.gen_summary_ops", "create_summary_file_writer", 1, "logdir"),
    ("ops.gen_io_ops", "write_file", 0, "filename"),  # a later `import tensorflow.io` takes this
    ("data.ops.dataset_ops", "DatasetV2.save", 1, "path"),
    ("data.ops.dataset_ops", "DatasetV2.snapshot", 1, "path"),
    ("data.ops.dataset_ops", "DatasetV2.cache", 1, "filename"),
)
_READERS = (
    *((_FILES, x, 0, "") for x in ("BufferedInputStream", "FileExists", "IsDirectory", "Stat")),
    (_FILES, "HasAtomicMove", 0, ""),
    ("checkpoint.checkpoint", "TrackableSaver.restore", 1, "save_path"),
    ("training.saver", "Saver.restore", 2, "save_path"),
    ("training.py_checkpoint_reader", "NewCheckpointReader", 0, "filepattern"),
    ("ops.gen_io_ops", "read_file", 0, "filename"),
    ("saved_model.load", "load_partial", 0, "export_dir"),
    ("data.ops.dataset_ops", "DatasetV2.load", 0, "path"),
)


def patch(tf: Any) -> None:
    for table, move in ((_WRITERS, _written), (_READERS, _read)):
        for module, function, position, keyword in table:
            *classes, name = function.split(".")
            owner = rules.module(f"tensorflow.python.{module}")
            for one in classes:
                owner = getattr(owner, one, None)
            rules.around(owner, name, functools.partial(_redirect, tf, move, position, keyword))
    rules.around(tf.io, "write_file", functools.partial(_redirect, tf, _written, 0, "filename"))
    module = rules.module(f"tensorflow.python.{_FILES}")
    files = _Files(module, tf.errors.OpError)
    patches: dict[str, Any] = {"WritableFile": files.open, "GetChildren": files.children}
    patches |= {"CopyFile": files.copy, "RenameFile": files.rename, "GetMatchingFiles": files.glob}
    patches |= dict.fromkeys(("DeleteFile", "DeleteRecursively"), files.remove)
    patches |= dict.fromkeys(("CreateDir", "RecursivelyCreateDir"), files.make_folder)
    for name, method in patches.items():
        rules.around(module, name, method)


def _written(url: str) -> str:
    return shadow.for_writing(url) if shadow.covers(url) else url


def _read(url: str) -> str:
    is_checkpoint = shadow.has(f"{url}.index")
    return shadow.local(url) if is_checkpoint or shadow.answers_for(url) else url


def _text(tf: Any, value: Any) -> str:
    """A path as text. Empty for anything else, such as a tensor that a graph computes."""
    if tf.is_tensor(value) and value.dtype == tf.string and value.shape == ():
        value = tf.get_static_value(value)
    return os.fsdecode(value) if isinstance(value, (str, bytes, os.PathLike)) else ""


def _redirect(
    tf: Any,
    move: Callable[[str], str],
    position: int,
    keyword: str,
    original: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    url = _text(tf, args[position] if position < len(args) else kwargs.get(keyword))
    path = move(url)
    if path == url:
        return original(*args, **kwargs)
    if position < len(args):
        result = original(*args[:position], path, *args[position + 1 :], **kwargs)
    else:
        result = original(*args, **{**kwargs, keyword: path})
    # A saver returns its checkpoint's path, which must be the one that the program knows.
    saved = _text(tf, result)
    if not saved.startswith(path):
        return result
    known = url + saved.removeprefix(path)
    return tf.constant(known) if tf.is_tensor(result) else known


class _Files:
    """The functions behind `tf.io.gfile` that need more than another path."""

    def __init__(self, module: Any, error: type[Exception]) -> None:
        self._module, self._error = module, error

    def open(self, original: Any, path: bytes, mode: bytes) -> Any:
        url = os.fsdecode(path)
        if b"a" in mode and shadow.covers(url) and not shadow.answers_for(url):
            with contextlib.suppress(self._error):  # there is nothing to append to
                self._module.CopyFile(url, shadow.prepared(url), True)
        return original(_written(url), mode)

    def make_folder(self, original: Any, path: bytes) -> None:
        url = os.fsdecode(path)
        if shadow.covers(url):
            os.makedirs(shadow.local(url), exist_ok=True)
        else:
            original(path)

    def copy(self, original: Any, source: bytes, target: bytes, overwrite: bool) -> None:
        original(_read(os.fsdecode(source)), _written(os.fsdecode(target)), overwrite)

    def rename(self, original: Any, source: bytes, target: bytes, overwrite: bool) -> None:
        url, new = os.fsdecode(source), os.fsdecode(target)
        if shadow.has(url) and shadow.covers(new):
            original(shadow.local(url), _written(new), overwrite)
            shadow.remove(url)
        elif shadow.covers(url) or shadow.covers(new):
            self._module.CopyFile(source, target, overwrite)
            self._module.DeleteFile(source)
        else:
            original(source, target, overwrite)

    def remove(self, original: Any, path: bytes) -> None:
        if shadow.covers(os.fsdecode(path)):
            shadow.remove(os.fsdecode(path))
        else:
            original(path)

    def children(self, original: Any, path: bytes) -> Any:
        url = os.fsdecode(path)
        if not shadow.has(url):
            return original(_read(url))
        real = [x.rstrip("/") for x in self._real(original, path)]
        return sorted(
            {*(x for x in real if not shadow.is_removed(f"{url}/{x}")), *shadow.names(url)}
        )

    def glob(self, original: Any, pattern: bytes) -> Any:
        url = os.fsdecode(pattern)
        folder = re.sub(r"/[^/]*([*?[].*)?$", "", url, count=1)
        if not shadow.answers_for(folder):
            return original(pattern)
        root = shadow.local(folder)
        found = glob.glob(glob.escape(root) + url.removeprefix(folder))
        real = (x for x in self._real(original, pattern) if not shadow.is_removed(x))
        return sorted({*real, *(folder + x.removeprefix(root) for x in found)})

    def _real(self, listing: Any, path: bytes) -> list[str]:
        with contextlib.suppress(self._error):  # only the rehearsal has this folder
            return [os.fsdecode(name) for name in listing(path)]
        return []
