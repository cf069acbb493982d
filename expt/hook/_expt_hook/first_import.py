"""The moment at which a script first imports a framework, which decides how it can be started.

A script that reaches that moment having changed nothing but the framework's own variables can be
forked from a process that has done the same import under the same variables.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import PathFinder
from typing import Any, NoReturn

from .imports import WrappedLoader

VARIABLE = "EXPT_FIRST_IMPORT"
"""Names the file through which a script asks for its launch to be started again."""
FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "torch", "jax")

_FORKABLE = ("tensorflow", "keras", "tf_keras")
# Importing TensorFlow sets these itself, and scikit-learn and h5py may have come first.
_SET_BY_LIBRARIES = {
    "KMP_DUPLICATE_LIB_OK": "True",
    "KMP_INIT_AT_FORK": "FALSE",
    "HDF5_PLUGIN_PATH": os.devnull,
}


def changes(before: Mapping[str, str]) -> dict[str, str | None]:
    """The variables that differ now from `before`. None is one that was removed."""
    names = sorted({*before, *os.environ})
    return {x: os.environ.get(x) for x in names if os.environ.get(x) != before.get(x)}


def recipe(module: str, at_start: Mapping[str, str]) -> str | None:
    """What a fork server must do to stand in for this import: the module and the script's own
    variables, as JSON. None if no server can."""
    backend = os.environ.get("KERAS_BACKEND") or "tensorflow"
    if module not in _FORKABLE or backend != "tensorflow":
        return None
    changed = changes(at_start).items()
    own = {name: value for name, value in changed if (name, value) not in _SET_BY_LIBRARIES.items()}
    for name, value in own.items():
        # Any other variable may be read by a library that the script imported before it set it.
        hides_gpus = name == "CUDA_VISIBLE_DEVICES" and value in ("", "-1")
        if not (name.startswith(("TF_", "KERAS_")) or hides_gpus):
            return None
    return json.dumps([module, own])


def probe(request: str) -> None:
    """In a cold start: end the script at its first import of a framework, if it could be forked."""
    at_start, pid = dict(os.environ), os.getpid()

    def on_import(module: str) -> bool:
        watch.stop()
        if os.getpid() == pid and (found := recipe(module, at_start)):
            start_again(request, found)
        return False

    watch = Watch(on_import)


def start_again(request: str, found: str = "") -> NoReturn:
    """End this process, and have its launch repeated: by this recipe, or with none cold."""
    draft = f"{request}.{os.getpid()}"  # several ranks may write at once
    with open(draft, "w", encoding="ascii") as file:
        file.write(found)
    os.replace(draft, request)
    os._exit(1)


class Watch:
    """Calls `on_import(name)` when a framework is about to be executed, and not when it is merely
    looked for. If that returns True, it has put the module in `sys.modules` itself."""

    def __init__(self, on_import: Callable[[str], bool]) -> None:
        self._on_import = on_import
        finders: list[Any] = sys.meta_path
        finders.insert(finders.index(PathFinder) if PathFinder in finders else len(finders), self)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path, target) if name in FRAMEWORKS else None
        if spec is None or spec.loader is None:
            return None
        spec.loader = WrappedLoader(spec.loader, self._execute)
        return spec

    def _execute(self, name: str, run: Callable[[], None]) -> None:
        if not self._on_import(name):
            run()
