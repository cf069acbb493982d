"""Finds the instrumentor of each library that the program imports, and applies its patches.

The instrumentor of a library is the `INSTRUMENTOR` in the hook's file or folder of the same name.
It is loaded only when the program imports that library.
"""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import protocol
from ..imports import PatchingFinder
from . import user_code
from .recorder import Recorder

_PACKAGE = __name__.rsplit(".", 2)[0]
_NOT_LIBRARIES = {"core", "edits", "first_import", "hurry", "imports", "protocol", "remote"}


class Instrumentor(NamedTuple):
    """What the hook patches in one library, and the versions for which that is known to work."""

    title: str
    oldest: str
    newest: str
    """The latest release that was tried. "2.13" covers every 2.13.x."""
    patches: dict[str, Callable[[Any, Recorder], None]]
    """By the name of a module of the library: what to call once that has been imported."""
    runs_loops: bool = True
    """Whether a process that imports the library is expected to run a loop. If not, the process is
    not waited for, an old version is no failure, and a new one gets no note."""


def libraries() -> set[str]:
    """The names of the libraries that have an instrumentor."""
    entries = os.listdir(os.path.dirname(os.path.dirname(__file__)))
    names = {entry.removesuffix(".py") for entry in entries if not entry.startswith("_")}
    return set(filter(str.isidentifier, names)) - _NOT_LIBRARIES


class InstrumentingFinder(PatchingFinder):
    """An entry of `sys.meta_path` that patches each library which has an instrumentor."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__({})
        self._recorder, self._unloaded = recorder, libraries()
        self._frameworks: set[str] = set()
        self._is_supported: dict[str, bool] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in self._unloaded:
            self._unloaded.discard(name)
            self._recorder.guarded(self._load)(name)
        spec = super().find_spec(name, path, target)
        if spec is not None and name in self._frameworks:
            self._recorder.announce()
        return spec

    def _load(self, library: str) -> None:
        instrumentor = importlib.import_module(f"{_PACKAGE}.{library}").INSTRUMENTOR
        if instrumentor.runs_loops:
            self._frameworks.add(library)
        for name in instrumentor.patches:
            self._patches[name] = functools.partial(self._patch, library, instrumentor, name)

    def _patch(self, library: str, instrumentor: Instrumentor, name: str, module: Any) -> None:
        version = str(getattr(sys.modules.get(library), "__version__", ""))
        try:
            if version and library not in self._is_supported:
                self._is_supported[library] = self._check_version(library, instrumentor, version)
            if self._is_supported.get(library, True):
                instrumentor.patches[name](module, self._recorder)
        except Exception as error:
            self._recorder.fail(
                f"expt's hook could not patch {instrumentor.title} {version}".rstrip()
                + f" ({type(error).__name__}: {error}). It supports {_range(instrumentor)}"
            )

    def _check_version(self, library: str, instrumentor: Instrumentor, version: str) -> bool:
        """Reports a version outside the known range, and returns whether to patch it."""
        found, newest = _numbers(version), _numbers(instrumentor.newest)
        name = f"{instrumentor.title} {version}"
        if found and found < _numbers(instrumentor.oldest):
            problem = f"{name} is too old for expt's hook, which supports {_range(instrumentor)}"
            # Libraries import each other, so it may have no part in the loop.
            if instrumentor.runs_loops and user_code.imports(library):
                self._recorder.fail(problem)
            else:
                self._note(f"{problem}, so its calls were not watched.")
            return False
        if instrumentor.runs_loops and found[: len(newest)] > newest:
            doubt = f"{name} is newer than the versions that expt knows ({_range(instrumentor)})"
            self._note(f"{doubt}. It was watched in the same way; check the count of samples.")
        return True

    def _note(self, message: str) -> None:
        self._recorder.link.add(protocol.Caveat(message))
        self._recorder.link.flush()


def _range(instrumentor: Instrumentor) -> str:
    return f"{instrumentor.oldest} to {instrumentor.newest}"


def _numbers(version: str) -> tuple[int, ...]:
    """The release in a version: (2, 1, 0) in "2.1.0a0+git". Empty if it starts with no number."""
    release = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, release[0].split("."))) if release else ()
