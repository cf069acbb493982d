"""The hook in a real job. It reports the same calls as in a rehearsal, but it takes no orders and
waits for nothing, and if its watcher is gone or does not read, it stops reporting."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import socket
import sys
import time
from typing import Any

from .. import protocol
from ..hurry.guide import Guide
from ..hurry.passes import InputPass
from .instrumentors import InstrumentingFinder
from .link import FLUSH_SECONDS, Link
from .recorder import Recorder
from .sources import Source

VARIABLE = "EXPT_WATCHER"
"""Holds the `protocol.Settings`, as a JSON object."""
EXIT_VARIABLE = "EXPT_EXIT_FILE"
"""Names the file to which the first Python of a job adds its exit status, as one byte."""

_MOST_UNSENT_BYTES = 1 << 20
_LOOK_SECONDS = 1.0


def install() -> None:
    settings = protocol.Settings(**json.loads(os.environ[VARIABLE]))
    link = _OneWayLink(settings.socket, settings.token)
    recorder = _Recorder(link, settings)
    recorder.guide = _Guide(link)
    os.register_at_fork(after_in_child=recorder.forget_parent)
    atexit.register(link.finish)
    sys.meta_path.insert(0, InstrumentingFinder(recorder))
    if path := os.environ.pop(EXIT_VARIABLE, None):
        _record_exit_status(path)


def _record_exit_status(path: str) -> None:
    """A lone rank has no supervisor to learn its status, and Python's exit handlers are not told.

    Those of glibc are called with the status and an argument, which is what `fputc` takes.
    """
    import ctypes

    libc, descriptor = ctypes.CDLL(None), os.open(path, os.O_WRONLY | os.O_APPEND)
    libc.fdopen.restype = ctypes.c_void_p
    if stream := libc.fdopen(descriptor, b"a"):
        libc.on_exit(libc.fputc, ctypes.c_void_p(stream))

    def keep_child_out() -> None:
        with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), descriptor, inheritable=False)

    os.register_at_fork(after_in_child=keep_child_out)


class _OneWayLink(Link):
    is_lost = False

    def add(self, message: protocol.Message) -> list[Any]:
        return [None, message] if self.is_lost else super().add(message)

    def flush(self, wait: bool = False) -> None:
        with self.lock:
            self._due = time.monotonic() + FLUSH_SECONDS
            try:
                if not self.is_lost:
                    self._send()
            except BlockingIOError:
                self.is_lost = self._socket is None or len(self._unsent) > _MOST_UNSENT_BYTES
            except (OSError, TypeError, ValueError):
                self.is_lost = True
            if self.is_lost:
                self._queue, self._unsent = [], b""

    def is_asked_to_park(self) -> bool:
        return False

    def _send(self) -> None:
        self.before_flush()
        if self._socket is None:
            connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
            connection.setblocking(False)
            connection.connect("\0" + self._name)
            self._socket = connection
            self._queue.insert(0, ["Hello", protocol.Hello(self._token, sys.version.split()[0])])
        if count := len(self._queue):  # other threads may add more meanwhile
            self._unsent += json.dumps(self._queue[:count], check_circular=False).encode() + b"\n"
            del self._queue[:count]
        while self._unsent:
            self._unsent = self._unsent[self._socket.send(self._unsent, socket.MSG_NOSIGNAL) :]


class _Recorder(Recorder):
    link: _OneWayLink

    def is_watching(self) -> bool:
        return not self.link.is_lost and super().is_watching()


class _Guide(Guide):
    """Reads the loops' places seldom, as nothing is hurried."""

    def follow(self, source: Source, now: float, reading: InputPass | None) -> None:
        super().follow(source, now, reading)
        source.next_look = now + _LOOK_SECONDS
