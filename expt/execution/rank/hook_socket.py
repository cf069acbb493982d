"""The supervisor's end of the hook: a socket that a program's processes report to."""

import contextlib
import json
import os
import secrets
import select
import socket
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import msgspec

from expt.hook._expt_hook import protocol
from expt.rehearsal.measurement import Measurement
from expt.rehearsal.process import Process
from expt.rehearsal.settings import INJECTED_FOLDER, WindowSettings

_READ_BYTES = 1 << 20
_TIMES = frozenset(("start", "end", "at"))
_LINE = msgspec.json.Decoder(list[tuple[str, msgspec.Raw]])
_DECODERS = {kind.__name__: msgspec.json.Decoder(kind) for kind in get_args(protocol.Message)}


@dataclass
class _Connection:
    socket: socket.socket
    unread: bytes = b""
    process: Process | None = None
    """Set once it has shown the token."""


class HookSocket:
    """Passes the reports of one rank's processes to its measurement. No method blocks."""

    def __init__(self, measurement: Measurement) -> None:
        self._measurement = measurement
        # Anyone can list abstract sockets' names, so the token is a secret of its own.
        self._name, self._token = f"expt-{secrets.token_hex(8)}", secrets.token_hex(16)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._listener.bind("\0" + self._name)
        self._listener.listen(socket.SOMAXCONN)
        self._epoll = select.epoll()
        self._epoll.register(self._listener, select.EPOLLIN)
        self._connections: dict[int, _Connection] = {}
        self._is_parking = False
        self.held: protocol.Held | None = None
        """Set while the loop waits for its turn."""
        self._held_seconds = 0.0

    def now(self) -> float:
        """Return the time by a clock that stands still between turns, as all reports have it."""
        return (self.held.start if self.held else time.monotonic()) - self._held_seconds

    def variables(self, inherited: Mapping[str, str], settings: WindowSettings) -> dict[str, str]:
        """What to add to the program's environment, given what it would otherwise have."""
        path = filter(None, [str(INJECTED_FOLDER), inherited.get("PYTHONPATH")])
        hook = protocol.Settings(self._name, self._token, settings.trace, settings.seconds)
        return {"PYTHONPATH": os.pathsep.join(path), "EXPT_HOOK": json.dumps(hook._asdict())}

    def fileno(self) -> int:
        return self._epoll.fileno()

    def read(self) -> None:
        """Take all that has been reported. Does nothing once the socket is closed."""
        if self._epoll.closed:
            return
        self._accept()
        for descriptor, _ in self._epoll.poll(0):
            if descriptor in self._connections:
                self._read(self._connections[descriptor])

    def ask_to_park(self) -> None:
        """Ask every process to park, also those that connect later."""
        self._is_parking = True
        for connection in self._connections.values():
            _send(connection, protocol.PARK)

    def ask_to_trace(self, process: Process) -> None:
        self._ask(process, protocol.TRACE)

    def ask_to_hurry(self, process: Process, plan: protocol.Hurry) -> None:
        self._ask(process, protocol.HURRY + struct.pack(protocol.HURRY_FORMAT, *plan))

    def ask_to_hold(self, process: Process, hold: protocol.Hold) -> None:
        self._ask(process, protocol.HOLD + struct.pack(protocol.HOLD_FORMAT, *hold))

    def _ask(self, process: Process, request: bytes) -> None:
        for connection in self._connections.values():
            if connection.process is process:
                _send(connection, request)

    def close(self) -> None:
        """Any process that is left kills itself, at once if parked, else at its next step."""
        for connection in self._connections.values():
            connection.socket.close()
        self._connections.clear()
        self._listener.close()
        self._epoll.close()

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                peer, _ = self._listener.accept()
                peer.setblocking(False)
                connection = _Connection(peer)
                self._connections[peer.fileno()] = connection
                self._epoll.register(peer, select.EPOLLIN)
                if self._is_parking:
                    _send(connection, protocol.PARK)

    def _read(self, connection: _Connection) -> None:
        try:
            data = connection.socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        *lines, connection.unread = (connection.unread + data).split(b"\n")
        is_sound = all(self._receive(connection, line) for line in lines)
        is_flooding = connection.process is None and len(connection.unread) > _READ_BYTES
        if not data or not is_sound or is_flooding:
            self._drop(connection)

    def _receive(self, connection: _Connection, line: bytes) -> bool:
        """Returns whether the connection is one to keep."""
        try:
            received = _decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if connection.process:
                self._measurement.fail(f"expt's hook sent a report that cannot be read: {error}")
            return False
        for event in received:
            if connection.process:
                self._add(connection.process, event)
            elif isinstance(event, protocol.Hello) and self._is_token(event.token):
                connection.process = self._measurement.add_process(event.python)
            else:
                return False
        return True

    def _add(self, process: Process, event: Any) -> None:
        if isinstance(event, protocol.Held):
            self.held = event
        elif isinstance(event, protocol.Resumed):
            self._held_seconds += event.end - self.held.start if self.held else 0.0
            self.held = None
        else:
            if self._held_seconds and (times := _TIMES.intersection(event._fields)):
                event = event._replace(**{x: getattr(event, x) - self._held_seconds for x in times})
            self._measurement.add(process, event, self.now())

    def _is_token(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(), self._token.encode())

    def _drop(self, connection: _Connection) -> None:
        if connection.process:
            connection.process.has_ended = True
        del self._connections[connection.socket.fileno()]
        self._epoll.unregister(connection.socket)
        connection.socket.close()


def _decode(line: bytes) -> list[protocol.Message]:
    """Return a line's messages. Raises `msgspec.DecodeError` if it holds anything else."""
    try:
        return [_DECODERS[name].decode(fields) for name, fields in _LINE.decode(line)]
    except KeyError as name:
        raise msgspec.DecodeError(f"no message is called {name}") from None


def _send(connection: _Connection, request: bytes) -> None:
    with contextlib.suppress(ConnectionError):
        connection.socket.send(request, socket.MSG_NOSIGNAL)
