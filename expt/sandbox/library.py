"""Finding and loading the compiled library, and having other programs load it."""

import ctypes
import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path

from expt.errors import BadInput


@functools.cache
def path() -> Path:
    """Return the library's file. Raises BadInput if it was not built when expt was installed."""
    if found := sorted(Path(__file__).resolve().parent.glob("_native.*so")):
        return found[-1]
    raise BadInput(
        "expt was installed without the library that keeps a rehearsal from changing your files. "
        "It needs x86-64 or AArch64, and a C compiler: install gcc, then expt again. Or accept "
        "that every write is real, with 'workload.writable=[/]'."
    )


@functools.cache
def load() -> ctypes.CDLL:
    return ctypes.CDLL(str(path()))


def preload_entry() -> str:
    """Return the library's entry in LD_PRELOAD, where no path can hold a space."""
    return path().name if " " in str(path()) else str(path())


def preloaded(environment: Mapping[str, str]) -> dict[str, str]:
    """Return an environment whose programs load the library. It does nothing until it has rules.

    It comes last, so that other preloaded libraries see the calls first and pass them on to it.
    """
    entry = preload_entry()
    others = [x for x in re.split(r"[:\s]+", environment.get("LD_PRELOAD", "")) if x and x != entry]
    variables = {"LD_PRELOAD": ":".join([*others, entry])}
    if os.sep not in entry:
        folders = environment.get("LD_LIBRARY_PATH"), str(path().parent)
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    return {**environment, **variables}
