"""Runs a patch right after the program imports a module."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

Patch = Callable[[Any], None]


class PatchingFinder:
    """An entry of `sys.meta_path` that patches modules, by name, which the other entries find."""

    def __init__(self, patches: dict[str, Patch]) -> None:
        self._patches = patches
        self._searching: set[str] = set()

    def install(self, loaded: Mapping[str, Any]) -> None:
        """Patch the modules that are in `loaded` now, and the others when they are imported."""
        present = {x: self._patches.pop(x) for x in list(self._patches) if loaded.get(x)}
        sys.meta_path.insert(0, self)
        for name, patch in present.items():
            patch(loaded[name])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._patches or name in self._searching:
            return None
        self._searching.add(name)  # another import hook may ask all finders in its turn
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec: Any = next((spec for spec in specs if spec is not None), None)
        finally:
            self._searching.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = WrappedLoader(spec.loader, self._execute)
        return spec

    def _execute(self, name: str, run: Callable[[], None]) -> None:
        run()
        if patch := self._patches.pop(name, None):
            patch(sys.modules[name])


class WrappedLoader:
    """A loader that calls `execute(name, run)`, where `run` would execute the module."""

    def __init__(self, loader: Any, execute: Callable[[str, Callable[[], None]], None]) -> None:
        self._loader, self._execute = loader, execute

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._execute(module.__spec__.name, functools.partial(self._loader.exec_module, module))
