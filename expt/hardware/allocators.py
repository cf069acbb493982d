"""Finding the memory allocators that can be preloaded."""

import functools
import os
import subprocess
import sys
from pathlib import Path

PACKAGES = {"tcmalloc": "libtcmalloc-minimal4", "jemalloc": "libjemalloc2"}
"""The Debian package that holds each allocator."""

HUGE_PAGES = "glibc.malloc.hugetlb=1"
"""The entry of GLIBC_TUNABLES that makes glibc's malloc ask for huge pages."""

_FILES = {
    "tcmalloc": ("libtcmalloc_minimal.so.4", "libtcmalloc.so.4"),
    "jemalloc": ("libjemalloc.so.2",),
}


@functools.cache
def find(allocator: str) -> str | None:
    """The library's path: on LD_LIBRARY_PATH, in this Python's prefix, or in the loader's cache."""
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), f"{sys.prefix}/lib"]
    for name in _FILES[allocator]:
        paths = [f"{folder}/{name}" for folder in folders if folder]
        paths += [path for path in _cached() if path.endswith(f"/{name}")]
        if found := next((path for path in paths if Path(path).is_file()), None):
            return found
    return None


@functools.cache
def _cached() -> list[str]:
    try:
        listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True).stdout
    except OSError:
        return []
    return [line.rpartition(" => ")[2] for line in listing.splitlines()]


def library_name(allocator: str) -> str:
    """The name by which the loader finds it, on a machine whose path for it is not known."""
    return _FILES[allocator][0]


def not_installed(allocator: str) -> str:
    """Return a clause that says so, and names the package to install."""
    return f"{allocator} is not installed here (Debian: {PACKAGES[allocator]})"


def named_in(text: str) -> str:
    """The allocator among the libraries that `text` mentions."""
    return next((name for name in PACKAGES if f"lib{name}" in text), "system")
