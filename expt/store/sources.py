"""The user's source files that a program reaches, as far as their text shows. Nothing is run."""

import os
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_MOST_FILES = 2_000
_MOST_BYTES = 1 << 20
_IMPORT = re.compile(
    r"(?:^|;)[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|[^\n;#]*)", re.MULTILINE
)
_IN_A_SHELL_SCRIPT = re.compile(r"-m +([\w.]+)|([\w./-]+\.(?:py|sh))\b")


def reached_from(files: Iterable[str], python_paths: Sequence[str] = ()) -> dict[str, set[str]]:
    """Return the Python and shell files among `files`, and those that they import or start.

    Each comes with the names of the packages that it imports. Installed packages are not entered.
    `python_paths` are values of PYTHONPATH to search, besides this process's own.
    """
    waiting = deque(os.path.expanduser(file) for file in files if file.endswith((".py", ".sh")))
    roots = dict.fromkeys([*map(os.path.dirname, waiting), "", *_own_folders(python_paths)])
    reached: dict[str, set[str]] = {}
    while waiting and len(reached) < _MOST_FILES:
        file = os.path.normpath(waiting.popleft())
        if file in reached or (text := _text(file)) is None:
            continue
        folder, modules = os.path.dirname(file), list[str]()
        if file.endswith(".py"):
            modules += _imported(text)
        else:
            for module, name in _IN_A_SHELL_SCRIPT.findall(text):
                modules += [f"{module}.__main__"] if module else []
                started = [x for x in (name, f"{folder or '.'}/{name}") if os.path.isfile(x)]
                roots |= dict.fromkeys(map(os.path.dirname, started))
                waiting += started
        reached[file] = {module.partition(".")[0] for module in modules}
        for module in dict.fromkeys(modules):
            dots = len(module) - len(module.lstrip("."))
            for root in [os.path.join(folder, *[".."] * (dots - 1))] if dots else roots:
                waiting += _files_of(module[dots:], root)
    return reached


def _imported(text: str) -> Iterator[str]:
    """Yield the dotted names that Python source imports. A relative one begins with its dots."""
    for package, names in _IMPORT.findall(text):
        prefix = package if not package or package.endswith(".") else f"{package}."
        for name in re.findall(r"(?:^|[(,])\s*([\w.*]+)", re.sub(r"#.*", "", names)):
            yield prefix + name


def _files_of(module: str, root: str) -> Iterator[str]:
    """Yield the files below `root` that importing a dotted name runs."""
    for part in module.split("."):
        root = os.path.join(root, part)
        yield from filter(os.path.isfile, (f"{root}.py", f"{root}/__init__.py"))
        if not os.path.isdir(root):
            return


def _own_folders(python_paths: Sequence[str]) -> list[str]:
    """Return the folders on Python's path that hold no installed packages, such as a `src`."""
    given = os.pathsep.join(python_paths).split(os.pathsep)
    library = sysconfig.get_path("stdlib")
    return [
        folder
        for folder in (*given, *sys.path)
        if not folder.startswith(library)
        and not {"site-packages", "dist-packages"} & set(Path(folder).parts)
    ]


def _text(file: str) -> str | None:
    try:
        with open(file, errors="replace") as opened:
            return opened.read(_MOST_BYTES)
    except OSError:
        return None
