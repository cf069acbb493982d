"""Runs a patch right after the program imports a module."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

Patch = Callable[[Any], None]


class PatchingFinder:
    """An entry of `sys.meta_path` that leaves the finding to the others."""

    def __init__(self, patches: dict[str, Patch], before_import: Callable[[], None]) -> None:
        self._patches, self._before_import = patches, before_import
        self._searching: set[str] = set()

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
            self._before_import()
            spec.loader = _PatchingLoader(spec.loader, self._patches)
        return spec


class _PatchingLoader:
    def __init__(self, loader: Any, patches: dict[str, Patch]) -> None:
        self._loader, self._patches = loader, patches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        patch = self._patches.pop(name, None)
        if patch is not None:
            patch(sys.modules[name])
