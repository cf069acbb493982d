"""One rank's sandbox, as its supervisor sets it up and watches it."""

import contextlib
import os
import re
import shutil
import signal
import socket
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from expt.hardware import proc
from expt.hardware.sysfs import text_of
from expt.sandbox import caches, journal, library
from expt.sandbox.journal import Kind
from expt.sandbox.scratch import Scratch

RULES_VARIABLE = "EXPT_SANDBOX"
WAY_ROUND = (
    "List what it may really write in workload.writable, or let it write everywhere with "
    "'workload.writable=[/]'"
)

_FIRST_KERNEL_WITH_GUARD = (5, 9)


class Confinement:
    """The supervisor calls `environment`, forks, and calls `guard`. The rank calls `enter`."""

    def __init__(self, scratch: Scratch, node_folder: Path, rank: int) -> None:
        self._scratch, self._node_folder = scratch, node_folder
        self._rules, self._journal = scratch.rules(rank), scratch.journal(rank)
        self._journal.touch()
        self._reader = journal.Reader(self._journal)
        self._ours, self._theirs = socket.socketpair()
        self._refusal: str | None = None

    def environment(
        self, variables: Mapping[str, str], directory: str, writable: Iterable[str]
    ) -> dict[str, str]:
        """Write the rules for a program with these variables, and return those to give it."""
        own = [str(path) for path in (self._journal, self._scratch.direct, self._node_folder)]
        named = [os.path.realpath(Path(directory, os.path.expanduser(x))) for x in writable]
        self._write_rules([*own, *named, *caches.usual(variables, directory)])
        native = library.load()
        if native.expt_load(bytes(self._rules)):
            raise OSError(f"{self._rules} cannot be read; workload.writable may be too long")
        for path, prepared in self._scratch.prepared.items():
            native.expt_show(os.fsencode(path), os.fsencode(prepared))
        added = self._for_containers(variables)
        added |= {RULES_VARIABLE: str(self._rules), journal.VARIABLE: str(self._journal)}
        return library.preloaded(variables) | added

    def _for_containers(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that let the library redirect writes inside a container too."""
        needed = str(library.path().parent), self._scratch.folder, *self._scratch.prepared.values()
        shown = [path for path in needed if not re.search("[:,]", path)]
        added = {}
        for runtime in ("APPTAINER", "SINGULARITY"):
            own = variables.get(f"{runtime}_BINDPATH") or variables.get("SINGULARITY_BINDPATH")
            added[f"{runtime}_BINDPATH"] = ",".join([*filter(None, [own]), *shown])
            # An image is unpacked there and then mounted, so that folder must really exist.
            added[f"{runtime}_TMPDIR"] = str(self._scratch.direct)
        return added

    def _write_rules(self, writable: list[str]) -> None:
        layers = {str(self._node_folder.parent): self._node_folder / "files"}
        if self._scratch.spans_nodes:
            layers["/tmp"] = self._scratch.of_node(socket.gethostname())
        layers[""] = self._scratch.files
        entries = [f"R{self._rules}", f"P{library.preload_entry()}", f"J{self._journal}"]
        entries += [f"M{self._scratch.marks}", f"L{self._node_folder}"]
        entries += [x for folder, upper in layers.items() for x in (f"F{folder}", f"U{upper}")]
        entries += [f"W{path}" for path in writable]
        self._rules.write_bytes(b"".join(os.fsencode(entry) + b"\0" for entry in entries))

    def enter(self, program: str | None) -> None:
        """In the rank: from here on, no write of this process or its descendants is real.

        `program` is the one that is about to replace it, if any.
        """
        native = library.load()
        listener = native.expt_filter_for_guard() if _can_guard() else -1
        with self._ours, self._theirs:
            socket.send_fds(self._theirs, [b"."], [listener] if listener >= 0 else [])
        if listener >= 0:
            os.close(listener)
        native.expt_activate()
        if program and native.expt_may_start(os.fsencode(shutil.which(program) or program)):
            os._exit(126)

    def guard(self) -> None:
        """In the supervisor: start to redirect the writes that go round the C library."""
        self._theirs.close()
        with self._ours:
            _, listeners, _, _ = socket.recv_fds(self._ours, 1, 1)
        if listeners:
            threading.Thread(target=library.load().expt_guard, args=listeners, daemon=True).start()

    def refusal(self, exit_code: int = 0) -> str | None:
        """Return why the launch must stop, if it was about to do what cannot be kept from harm."""
        for record in self._reader.read():
            if record.kind == Kind.NOT_REDIRECTED:
                self._refusal = self._refusal or f"{record.text}. {WAY_ROUND}"
            elif record.kind == Kind.NOT_HELD_BACK:
                self._refusal = self._refusal or record.text.rstrip(".")
        if not self._refusal and exit_code in (-signal.SIGSYS, 128 + signal.SIGSYS):
            return f"it was about to make a write that this kernel cannot redirect. {WAY_ROUND}"
        return self._refusal

    def note_start(self, first_step: float | None, first_figure: float | None) -> None:
        """Note when the program's work began. The times are by `time.monotonic`."""
        for kind, at in ((Kind.FIRST_STEP, first_step), (Kind.FIRST_FIGURE, first_figure)):
            if at:
                journal.append(self._journal, kind, at=at + time.time() - time.monotonic())

    def note_open_files(self) -> None:
        """Note what the supervisor's descendants are writing, as that is incomplete."""
        upper = str(self._scratch.files)
        for pid in proc.descendants(os.getpid()):
            for path, is_written in proc.open_files(pid):
                if is_written and path.startswith(upper):
                    with contextlib.suppress(OSError):
                        journal.append(self._journal, Kind.STILL_OPEN, path.removeprefix(upper))


def _can_guard() -> bool:
    """Whether a supervisor can make calls for its descendants, and read their memory to do so."""
    version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    is_readable = text_of(Path("/proc/sys/kernel/yama/ptrace_scope")).strip() in ("", "0", "1")
    was_built = hasattr(library.load(), "expt_guard")
    return version >= _FIRST_KERNEL_WITH_GUARD and is_readable and was_built
