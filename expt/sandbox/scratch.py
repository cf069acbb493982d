"""The folder that takes one launch's writes, on the file system that its nodes share.

files/          the upper layer: what was written to PATH is at files/PATH
nodes/HOST/     the same for each node's own /tmp, in a launch on several
direct/         what expt's own redirections really write
marks           which real files the launch has replaced: see native/marks.c
rules.N         what the library is to do in rank N
journal.N       what it noted there
"""

import contextlib
import itertools
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from expt.sandbox.journal import Kind, Reader, Record

MARKER = "\1"
"""Starts the name of a link that hides or replaces the real file of the same name."""

_GONE = "-"
"""The target of a marker that hides a file."""
_MARKS_BYTES = 1 << 16
_MOST_LISTED = 100
_OF_NO_INTEREST = re.compile(
    r"/__pycache__(/|$)|/tmp/(tmp\w{8}|pymp-|__autograph_|torch-shm-dir-|cc\w{6}\.)[^/]*(/|$)"
)


@dataclass(frozen=True)
class Scratch:
    folder: str
    token: str
    """Names the launch's folder on each node."""
    spans_nodes: bool = False
    prepared: dict[str, str] = field(default_factory=dict)
    """The files and folders that an earlier launch prepared, by the paths that are to show them."""

    @classmethod
    def create(cls, folder: Path, spans_nodes: bool, prepared: Mapping[str, str]) -> "Scratch":
        folder.mkdir(0o700, parents=True)
        scratch = cls(str(folder.resolve()), secrets.token_hex(8), spans_nodes, dict(prepared))
        scratch.files.mkdir()
        scratch.direct.mkdir()
        scratch.marks.write_bytes(bytes(_MARKS_BYTES))
        return scratch

    @property
    def files(self) -> Path:
        return Path(self.folder, "files")

    @property
    def direct(self) -> Path:
        return Path(self.folder, "direct")

    @property
    def marks(self) -> Path:
        return Path(self.folder, "marks")

    def of_node(self, host: str) -> Path:
        return Path(self.folder, "nodes", host)

    def rules(self, rank: int) -> Path:
        return Path(self.folder, f"rules.{rank}")

    def journal(self, rank: int) -> Path:
        return Path(self.folder, f"journal.{rank}")

    def records(self) -> list[Record]:
        """Return what all of the ranks have noted."""
        files = Path(self.folder).glob("journal.*")
        return [record for file in files for record in Reader(file).read()]

    def discarded(self) -> tuple[str, ...]:
        """Return the paths that the launch wrote, deleted or renamed, and what it was to send.

        The list is cut at a hundred, and those nearest the root come first.
        """
        layers = [self.files, *Path(self.folder).glob("nodes/*")]
        paths = itertools.chain.from_iterable(map(self._changed, layers))
        not_sent = (x.text for x in self.records() if x.kind == Kind.NOT_SENT)
        found = dict.fromkeys(itertools.islice(itertools.chain(not_sent, paths), _MOST_LISTED))
        return tuple(os.fsencode(path).decode(errors="replace") for path in found)

    def _changed(self, layer: Path) -> Iterator[str]:
        """Yield the files and empty folders of a layer, breadth first."""
        folders = [""]
        for folder in folders:
            entries: list[os.DirEntry[str]] = []
            with contextlib.suppress(OSError):
                entries = sorted(os.scandir(f"{layer}{folder}"), key=_shown_name)
            if folder and not entries and not os.path.lexists(folder):
                yield folder
            for entry in entries:
                path = f"{folder}/{_shown_name(entry)}"
                if _OF_NO_INTEREST.search(path) or entry.name.startswith(2 * MARKER):
                    continue
                if entry.is_dir(follow_symlinks=False) and path not in self.prepared:
                    folders.append(path)
                elif os.path.lexists(path) or not _is_deletion(entry):
                    yield path


def _shown_name(entry: os.DirEntry[str]) -> str:
    return entry.name.removeprefix(MARKER)


def _is_deletion(entry: os.DirEntry[str]) -> bool:
    return entry.name.startswith(MARKER) and os.readlink(entry) == _GONE


def remove_tree(folder: Path) -> None:
    """Remove a folder, also one in which a program has made folders read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
