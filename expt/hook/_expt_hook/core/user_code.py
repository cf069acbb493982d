"""Tells the program's own files from those of its libraries."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
import traceback

_HOOK, _FRAMEWORK, _LIBRARY, _OWN = range(4)
_HOOK_FOLDER = os.path.dirname(os.path.dirname(__file__))
_STARTER = os.path.join(os.path.dirname(_HOOK_FOLDER), "sitecustomize.py")
_FRAMEWORKS = {"tensorflow", "keras", "tf_keras", "torch", "jax", "flax", "equinox"}
_WRAPPERS_OF_FIT = {"mlflow", "wandb", "clearml", "comet_ml", "ddtrace", "wrapt"}


@functools.cache
def _origin(file: str) -> int:
    if file.startswith((_HOOK_FOLDER, _STARTER, "<frozen")):
        return _HOOK
    folders = file.split(os.sep)
    for at, folder in enumerate(folders[:-1]):
        if folder in ("site-packages", "dist-packages"):
            is_passed_over = folders[at + 1] in _FRAMEWORKS | _WRAPPERS_OF_FIT
            return _FRAMEWORK if is_passed_over else _LIBRARY
    if file.startswith(os.path.dirname(os.__file__) + os.sep):
        return _FRAMEWORK
    return _OWN


def is_own(file: str) -> bool:
    return _origin(file) == _OWN


def is_frameworks(file: str) -> bool:
    """Whether it is a framework's, the standard library's or this hook's."""
    return _origin(file) < _LIBRARY


def call_site(skip: int) -> tuple[str, int]:
    """The file and line of the nearest caller that is neither this hook nor a framework.

    The search starts `skip` frames up, since looking at a frame is slow.
    """
    frame = sys._getframe(skip)
    while frame.f_back is not None and _origin(frame.f_code.co_filename) < _LIBRARY:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def own_call_site() -> tuple[str, int] | None:
    """The file and line of the nearest caller that is the program's own, if there is one."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    own = (x for x in frames if is_own(x.f_code.co_filename) and x.f_code.co_filename[:1] != "<")
    return next(((frame.f_code.co_filename, frame.f_lineno) for frame in own), None)


def own_files() -> list[str]:
    """The source files of the main module, and of imported modules that are not installed."""
    files = []
    for name, module in list(sys.modules.items()):
        # Not `getattr`, which makes a lazy module load itself.
        try:
            file = object.__getattribute__(module, "__dict__").get("__file__")
        except AttributeError:
            continue
        if isinstance(file, str) and (name == "__main__" or _origin(file) == _OWN):
            files.append(os.path.abspath(file))
    return [file for file in files if file.endswith(".py")]


def mentions(word: str) -> bool:
    return any(word in line for file in own_files() for line in linecache.getlines(file))


def imports(library: str) -> bool:
    """Whether one of the program's own files has a statement that imports the library."""
    statement = re.compile(rf"(^|;)\s*(from\s+|import\s+([\w. ]+,\s*)*){library}\b")
    return any(statement.search(line) for file in own_files() for line in linecache.getlines(file))
