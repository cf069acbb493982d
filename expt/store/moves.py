"""Following a project's folder when it has been moved or copied with its sweeps."""

import functools
import os
import re
from pathlib import Path
from typing import Any

from expt.store.records import Sweep


def directory_now(sweep: Sweep, folder: Path) -> str:
    """Return the directory that a sweep's program runs in, now that the sweep is in `folder`.

    That is the one around its outputs folder, unless the sweep was taken there without the files
    that it names. If the old directory is gone, it can also be the working directory.
    """
    old = Path(sweep.directory)
    outputs = Path(os.path.normpath(old / os.path.expanduser(sweep.settings.outputs)))
    around = _directory_around(Path(os.path.normpath(folder)).parent, outputs, old)
    if not old.is_absolute() or (around and _is_same(around, old)):
        return sweep.directory
    names = [name for name in sweep.files if not name.startswith(("/", "~", "../"))]
    for place in (around, None if old.is_dir() else Path.cwd()):
        if place and any((place / name).exists() for name in names):
            return str(place)
    if around and not names and outputs != old and not _is_same(folder.parent, outputs):
        return str(around)
    return sweep.directory


def rebased(tree: Any, old: str, new: str) -> Any:
    """Return a tree of plain values in which the paths below `old` are below `new`.

    A path stays if what it begins with was left behind, as an environment in a home folder may be.
    """
    path = re.compile(rf"(?:(?<![\w./~-])|(?<=://)|(?<=:///)){re.escape(old)}(?![\w.-])(/[\w.-]+)?")

    @functools.cache
    def moved(first: str) -> str:
        has_stayed = os.path.lexists(old + first) and not os.path.lexists(new + first)
        return (old if has_stayed else new) + first

    def change(value: Any) -> Any:
        if isinstance(value, dict):
            return {change(name): change(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [change(item) for item in value]
        if isinstance(value, str) and old in value:
            return path.sub(lambda found: moved(found[1] or ""), value)
        return value

    return tree if old == os.sep else change(tree)


def _directory_around(outputs_now: Path, outputs: Path, old: Path) -> Path | None:
    """Return the directory that is to `outputs_now` what `old` was to `outputs`, if any is."""
    if not outputs.is_relative_to(old):
        return None
    tail = outputs.relative_to(old).parts
    cut = len(outputs_now.parts) - len(tail)
    return Path(*outputs_now.parts[:cut]) if outputs_now.parts[cut:] == tail else None


def _is_same(first: Path, second: Path) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)
