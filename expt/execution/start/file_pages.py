"""The pages of libraries that a process has read, which a fork of it starts without.

They count as resident memory, so a fork of TensorFlow would seem to need 400 MB less.
"""

import contextlib
import ctypes
import mmap
import re
from pathlib import Path

_PRIVATE_FILE = re.compile(r"^(\w+)-(\w+) r-.p \S+ \S+ [1-9]\d* +/(?!dev/)", re.MULTILINE)
_PRESENT = re.compile(rb"[\x80-\xff]+")
_ENTRY_BYTES = 8


def resident() -> list[range]:
    """The addresses of this process's resident, read-only pages of files. Empty if hidden."""
    found = []
    with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        for bounds in _PRIVATE_FILE.findall(Path("/proc/self/maps").read_text(errors="replace")):
            first, end = (int(address, 16) // mmap.PAGESIZE for address in bounds)
            pagemap.seek(first * _ENTRY_BYTES)
            entries = pagemap.read((end - first) * _ENTRY_BYTES)
            # An entry's highest bit says that its page is present.
            highest = entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]
            for run in _PRESENT.finditer(highest):
                start, stop = ((first + page) * mmap.PAGESIZE for page in run.span())
                found.append(range(start, stop))
    return found


def touch(addresses: list[range]) -> None:
    """In a fork: read a byte of each page, which maps it again."""
    for run in addresses:
        memory = memoryview((ctypes.c_char * len(run)).from_address(run.start))
        memory[:: mmap.PAGESIZE].tobytes()
