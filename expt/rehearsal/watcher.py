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
from pathlib import Path

import msgspec

from expt.hook._expt_hook import protocol
from expt.rehearsal import choice, events, tracing
from expt.rehearsal.measurement import Measurement
from expt.rehearsal.process import Process
from expt.rehearsal.result import LoopResult
from expt.rehearsal.settings import WindowSettings

INJECTED_FOLDER = Path(__file__).resolve().parents[1] / "hook"

_READ_BYTES = 1 << 20
_CREDENTIALS = struct.Struct("3i")


@dataclass
class _Connection:
    socket: socket.socket
    pid: int
    unread: bytes = b""
    process: Process | None = None
    """Set once it has shown the token."""


class LoopWatcher:
    """Times the loop of one rank's program. No method blocks.

    Start the program with `variables`, and call `pump` when `fileno` is readable and a few times a
    second. Then: `is_ready`, `open_window`, `is_timed`, `park`, `is_safe_to_kill`, `result`. A
    measurement that has failed counts as ready and timed, and `result` raises its cause.
    """

    def __init__(self, settings: WindowSettings) -> None:
        self._settings = settings
        self._measurement = Measurement(settings, time.monotonic(), choice.expected_priority)
        # Anyone can list abstract sockets' names, so the token is a secret of its own.
        self._name, self._token = f"expt-{secrets.token_hex(8)}", secrets.token_hex(16)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._listener.bind("\0" + self._name)
        self._listener.listen(socket.SOMAXCONN)
        self._epoll = select.epoll()
        self._epoll.register(self._listener, select.EPOLLIN)
        self._connections: dict[int, _Connection] = {}
        self._is_parking = self.has_asked_for_trace = False

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """What to add to the program's environment, given what it would otherwise have."""
        path = filter(None, [str(INJECTED_FOLDER), inherited.get("PYTHONPATH")])
        settings = self._settings
        hook = protocol.Settings(self._name, self._token, settings.precision, settings.trace)
        return {"PYTHONPATH": os.pathsep.join(path), "EXPT_HOOK": json.dumps(hook._asdict())}

    def fileno(self) -> int:
        return self._epoll.fileno()

    @property
    def is_ready(self) -> bool:
        """Whether the loop is warm: its pace has settled, or the bound was reached."""
        return self._measurement.is_ready

    @property
    def is_timed(self) -> bool:
        """Whether the window is complete, and after it any trace that was asked for."""
        leader = self._measurement.leader
        if self.has_asked_for_trace and leader and not self.has_failed:
            return tracing.has_enough(leader, time.monotonic())
        return self._measurement.is_timed

    @property
    def has_failed(self) -> bool:
        """Whether `result` is sure to raise, so that the other ranks need not be waited for."""
        return self._measurement.failure is not None

    @property
    def pid(self) -> int | None:
        """The process that runs the loop."""
        leader = self._measurement.leader
        return leader.process.pid if leader else None

    @property
    def first_step_at(self) -> float | None:
        leader = self._measurement.leader
        return leader.process.first_calls[leader.number] if leader else None

    @property
    def is_safe_to_kill(self) -> bool:
        """After `park`: whether the loop has parked or is stuck, and no save is under way."""
        return self._measurement.is_safe_to_kill(time.monotonic())

    def pump(self) -> None:
        self._accept()
        for descriptor, _ in self._epoll.poll(0):
            if descriptor in self._connections:
                self._read(self._connections[descriptor])
        self._measurement.advance(time.monotonic())
        if self._settings.trace and self._measurement.is_timed and not self.has_asked_for_trace:
            self._ask_for_trace()

    def open_window(self) -> None:
        """The window starts at the next step boundary."""
        self._measurement.open_window(time.monotonic())

    def park(self) -> None:
        """Asks every process to block for ever at its next step boundary, or before a save."""
        if not self._is_parking:
            self._is_parking = True
            self._measurement.park(time.monotonic())
            for connection in self._connections.values():
                _send(connection, protocol.PARK)
            self.pump()  # a save that began just before must be known

    def result(self) -> LoopResult:
        """The figure, also of a program that has ended by itself. Raises LaunchError if none."""
        if not self._epoll.closed:
            self.pump()
        return self._measurement.result()

    def traced_steps(self) -> tracing.TracedSteps:
        """After `result`: the steps that the trace holds."""
        return tracing.traced_steps(self._measurement.leader)

    def close(self) -> None:
        """Any process that is left kills itself, at once if parked, else at its next step."""
        for connection in self._connections.values():
            connection.socket.close()
        self._connections.clear()
        self._listener.close()
        self._epoll.close()

    def _ask_for_trace(self) -> None:
        self.has_asked_for_trace, leader = True, self._measurement.leader
        for connection in self._connections.values():
            if leader and connection.process is leader.process:
                _send(connection, protocol.TRACE)

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                peer, _ = self._listener.accept()
                peer.setblocking(False)
                credentials = peer.getsockopt(
                    socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
                )
                connection = _Connection(peer, _CREDENTIALS.unpack(credentials)[0])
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
            received = events.decode_line(line)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if connection.process:
                self._measurement.fail(f"expt's hook sent a report that cannot be read: {error}")
            return False
        now = time.monotonic()
        for event in received:
            if connection.process:
                self._measurement.add(connection.process, event, now)
            elif isinstance(event, protocol.Hello) and self._is_token(event.token):
                connection.process = self._measurement.add_process(connection.pid, event.python)
            else:
                return False
        return True

    def _is_token(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(), self._token.encode())

    def _drop(self, connection: _Connection) -> None:
        if connection.process:
            connection.process.has_ended = True
        del self._connections[connection.socket.fileno()]
        self._epoll.unregister(connection.socket)
        connection.socket.close()


def _send(connection: _Connection, request: bytes) -> None:
    with contextlib.suppress(ConnectionError):
        connection.socket.send(request, socket.MSG_NOSIGNAL)
