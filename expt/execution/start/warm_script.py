"""A script that runs in a fork of a server which has already imported its framework.

The framework is kept out of `sys.modules` until the script imports it. If the script has by then
done something that would have made the import come out otherwise, it ends, and is started cold.
"""

import builtins
import ctypes
import gc
import importlib
import json
import os
import runpy
import shutil
import signal
import sys
import types
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any, NoReturn

from expt import signals
from expt.execution.messages import Channel, RankSpec
from expt.execution.start import file_pages
from expt.frameworks import native_pools
from expt.hook._expt_hook import first_import
from expt.rehearsal.settings import INJECTED_FOLDER

RECIPE_VARIABLE = "EXPT_SCRIPT_RECIPE"
"""Gives the server a `first_import.recipe`."""

_OURS = {"expt", "_expt_hook", "__main__", "__mp_main__", "sitecustomize"}


def is_plain_python(argv: Sequence[str], search_path: str | None) -> bool:
    """Whether the command is this very interpreter, with a file or `-m MODULE` and no options."""
    found = shutil.which(argv[0], path=search_path)
    if not found or not os.path.samefile(found, sys.executable):
        return False
    # Virtual environments link to the same file, and are told apart by the link's folder.
    if not os.path.samefile(os.path.dirname(found) or ".", os.path.dirname(sys.executable)):
        return False
    words = _without_unbuffered(argv[1:])
    if words[:1] == ["-m"]:
        return len(words) > 1
    return bool(words) and words[0].endswith(".py") and not words[0].startswith("-")


def _without_unbuffered(words: Sequence[str]) -> list[str]:
    """`-u` changes nothing, as a script's output is always unbuffered."""
    return list(words[1:] if words and words[0] == "-u" else words)


class Preloaded:
    """An import that the server has done, and that each of its forks can hand to a script."""

    def __init__(self) -> None:
        self._recipe = os.environ.pop(RECIPE_VARIABLE)
        module, variables = json.loads(self._recipe)
        inherited = dict(os.environ)
        _set_variables(variables)
        before, sought = dict(os.environ), _SoughtModules()
        self._path = list(sys.path)
        sys.path.insert(0, str(INJECTED_FOLDER))
        self._hook = importlib.import_module("_expt_hook")  # by the name that a cold start gives it
        self._remote = importlib.import_module("_expt_hook.remote")
        sys.path[:] = self._path
        sys.meta_path.insert(0, sought)
        importlib.import_module(module)
        sys.meta_path.remove(sought)
        self._set_by_import = first_import.changes(before)
        if (keras := sys.modules.get("keras")) and keras.backend.backend() != "tensorflow":
            raise SystemExit("Keras's other backends start their thread pools when imported.")
        native_pools.find()
        os.environ.clear()
        os.environ.update(inherited)
        self._path_added = [entry for entry in sys.path if entry not in self._path]
        self._names = (sought.names | set(map(_package, sys.modules))) - _OURS
        self._library_pages = file_pages.resident()
        self._descriptors = _open_descriptors()
        self._hidden = _take_modules(first_import.FRAMEWORKS)

    def run(self, channel: Channel, spec: RankSpec) -> NoReturn:
        """In a rank: do as `python ARGUMENTS` would, in this process."""
        assert spec.program
        self._request = os.environ.pop(first_import.VARIABLE)
        Path(self._request).touch()  # until the import is reached, any failure may be our doing
        words = _without_unbuffered(spec.program.argv[1:])
        self._become_new_interpreter(spec.program.argv, words)
        if self._is_path_changed():
            first_import.start_again(self._request)
        self._remote.install(self._hidden)
        self._hook.install(os.environ["EXPT_HOOK"])
        self._at_start, self._watch = dict(os.environ), first_import.Watch(self._on_import)
        self._finders = sys.meta_path[: sys.meta_path.index(self._watch)]
        self._modules = {name: sys.modules.get(name, False) for name in self._names}
        self._is_checked = False
        status = _run_main(words)
        ctypes.pythonapi.Py_Exit(status)  # joins threads, runs `atexit` and flushes open files
        raise AssertionError("Py_Exit does not return")

    def _become_new_interpreter(self, argv: Sequence[str], words: list[str]) -> None:
        # Replaced and not closed, as the supervisor's objects still hold these numbers.
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in _open_descriptors() - self._descriptors - {null}:
            os.dup2(null, descriptor, inheritable=False)
        os.close(null)
        signals.catch(signals.ENDING, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stdin = os.fdopen(0, "r", -1, sys.stdin.encoding, sys.stdin.errors, "\n", closefd=False)
        vars(sys).update(stdin=stdin, __stdin__=stdin)  # the old one holds the server's requests
        sys.orig_argv = list(argv)
        folder = os.getcwd() if words[0] == "-m" else os.path.dirname(os.path.realpath(words[0]))
        own = [] if os.environ.get("PYTHONSAFEPATH") else [folder]
        sys.path[:] = [*own, str(INJECTED_FOLDER), *self._path]
        _take_modules(["expt"])  # or they would count as the script's own files
        if random := sys.modules.get("numpy.random"):
            random.seed()
        native_pools.resize()
        gc.unfreeze()  # a script's garbage collections must take as long as they do cold

    def _on_import(self, module: str) -> bool:
        if self._is_checked:
            return self._reveal(module)
        if first_import.recipe(module, self._at_start) != self._recipe or self._is_changed():
            first_import.start_again(self._request)
        self._is_checked = True
        Path(self._request).unlink(missing_ok=True)
        _set_variables(self._set_by_import)
        sys.path += self._path_added
        file_pages.touch(self._library_pages)
        sys.modules.update({name: m for name, m in self._hidden.items() if "." in name})
        self._reveal(module)
        for other in first_import.FRAMEWORKS:
            if other in self._hidden:
                importlib.import_module(other)  # it came with the first, and the hook must see it
        self._watch.stop()
        return True

    def _reveal(self, module: str) -> bool:
        if module in self._hidden:
            sys.modules[module] = self._hidden[module]
        return module in self._hidden

    def _is_changed(self) -> bool:
        """Whether the script has changed what an import finds, or hooked into it."""
        names = self._modules.keys() - set(first_import.FRAMEWORKS)
        return (
            self._is_path_changed()
            or sys.meta_path[: len(self._finders) + 1] != [*self._finders, self._watch]
            or any(sys.modules.get(name, False) is not self._modules[name] for name in names)
        )

    def _is_path_changed(self) -> bool:
        """Whether the path might give another answer for any module that the server looked for."""
        path = list(dict.fromkeys(sys.path))
        if [entry for entry in path if entry in self._path] != list(dict.fromkeys(self._path)):
            return True
        added = [entry for entry in path if entry not in self._path]
        specs = (PathFinder.find_spec(name, added) for name in self._names)
        return any(spec and spec.origin for spec in specs)


class _SoughtModules:
    """An entry of `sys.meta_path` that notes what is looked for, whether or not it exists."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self.names.add(_package(name))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _take_modules(packages: Iterable[str]) -> dict[str, types.ModuleType]:
    """Remove these packages from `sys.modules`, and return what was there."""
    wanted = set(packages)
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _package(name) in wanted}


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _open_descriptors() -> set[int]:
    listed = os.listdir("/proc/self/fd")  # one of them was the listing's own
    return {int(name) for name in listed if os.path.lexists(f"/proc/self/fd/{name}")}


def _run_main(words: list[str]) -> int:
    """Run a file or a module as `__main__`, and return the status that Python would exit with."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __cached__=None)
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = main
    try:
        if words[0] == "-m":
            sys.argv = ["-m", *words[2:]]
            runpy._run_module_as_main(words[1])  # type: ignore[attr-defined]
        else:
            # Not `runpy.run_path`, which leaves `__file__` relative and later empties the module.
            sys.argv, file = words, os.path.join(os.getcwd(), words[0])
            main.__file__, main.__loader__ = file, SourceFileLoader("__main__", file)
            exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException as error:
        trace = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 1
    return 0
