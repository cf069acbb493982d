"""Coordinating one launch: orders, the barrier, the end of the window, and the first failure.

Only durations cross the socket, so the machines' clocks need not agree.
"""

import contextlib
import secrets
import selectors
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from expt.worker import messages
from expt.worker.messages import (
    Channel,
    Exited,
    Failed,
    Hello,
    Invitation,
    Measured,
    Message,
    Order,
)

ARRIVAL_SECONDS = 300.0
# After one rank fails, its peers fail too. A moment's wait shows which was the cause.
_GRACE_SECONDS = 0.3
_FAREWELL_SECONDS = 60.0  # a killed rank with a large heap takes a while to go


@dataclass
class Attendance:
    """All that was heard of one rank."""

    hello: Hello
    channel: Channel
    measured: Measured | None = None
    failed: Failed | None = None
    exited: Exited | None = None
    vanished: bool = False
    failed_at: float | None = None


@dataclass
class Minutes:
    ranks: dict[int, Attendance] = field(default_factory=dict)
    error: str | None = None
    """A failure that is no single rank's."""


class Meeting:
    def __init__(self, address: str | None, size: int) -> None:
        token = secrets.token_hex(16)
        if address:
            self._server = socket.create_server((address, 0), backlog=size + 16)
            self.invitation = Invitation(address, self._server.getsockname()[1], token)
        else:
            self.invitation = Invitation(f"expt-{secrets.token_hex(8)}", None, token)
            self._server = socket.socket(socket.AF_UNIX)
            self._server.bind(f"\0{self.invitation.host}")
            self._server.listen(size + 16)
        self.minutes, self._size = Minutes(), size
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._server, selectors.EVENT_READ)
        self._ranks: dict[Channel, Attendance] = {}
        self._paces: list[float] = []
        self._timed = self._gone = 0
        self._failed_at: float | None = None

    def hold(
        self,
        orders: Callable[[list[Hello]], list[Order]],
        starter_failure: Callable[[], str | None],
        timeout: float | None,
        stop: threading.Event,
    ) -> None:
        """Returns once every rank has ended or been killed."""
        present, deadline = self.minutes.ranks, time.monotonic() + ARRIVAL_SECONDS
        while len(present) < self._size and not (self.minutes.error or self._gone or stop.is_set()):
            if not self._listen():
                late = f"only {len(present)} of {self._size} ranks started"
                self.minutes.error = late if time.monotonic() > deadline else starter_failure()
        if len(present) == self._size and not self.minutes.error:
            for order in orders([present[rank].hello for rank in range(self._size)]):
                self._send(present[order.plan.rank], order)
            self._run(timeout, stop)
            self._dismiss(stop)

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            (key.data.socket if key.data else self._server).close()
        self._selector.close()

    def _run(self, timeout: float | None, stop: threading.Event) -> None:
        start = time.monotonic()
        while self._gone < self._size and not stop.is_set():
            self._listen()
            now = time.monotonic()
            if self._failed_at and now > self._failed_at + _GRACE_SECONDS:
                return
            if (
                timeout
                and now > start + timeout
                and self._gone < self._size
                and not self._failed_at
            ):
                limits = "measure.timeout, or a Slurm job's time limit"
                self.minutes.error = f"timed out after {timeout:g} s ({limits})"
                return

    def _dismiss(self, stop: threading.Event) -> None:
        for channel in self._ranks:
            with contextlib.suppress(OSError):
                channel.socket.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + (2 if stop.is_set() else _FAREWELL_SECONDS)
        while self._gone < self._size and time.monotonic() < deadline:
            self._listen()

    def _listen(self) -> bool:
        events = self._selector.select(0.1)
        for key, _ in events:
            if key.data is None:
                channel = Channel(self._server.accept()[0])
                self._selector.register(channel.socket, selectors.EVENT_READ, channel)
                continue
            try:
                for message in key.data.read():
                    self._hear(key.data, message)
                if key.data not in self._ranks and len(key.data.pending) > 1 << 20:
                    raise EOFError
            except EOFError:
                self._lose(key.data)
        return bool(events)

    def _hear(self, channel: Channel, message: Message) -> None:
        rank = self._ranks.get(channel)
        if rank is None:
            self._admit(channel, message)
        elif isinstance(message, messages.Ready):
            self._paces.append(message.step_seconds)
            if len(self._paces) == self._size:
                self._tell_all(messages.Go(max(self._paces)))
                self._paces = []
        elif isinstance(message, messages.Timed):
            self._timed += 1
            if self._timed == self._size:
                self._tell_all(messages.Stop())
        elif isinstance(message, Measured):
            rank.measured = message
        elif isinstance(message, Failed):
            rank.failed = message
            self._note_failure(rank)
        elif isinstance(message, Exited):
            rank.exited, self._gone = message, self._gone + 1
            if message.code or message.interrupted or not (rank.measured or message.observation):
                self._note_failure(rank)

    def _admit(self, channel: Channel, hello: Message) -> None:
        token = self.invitation.token.encode()
        if not isinstance(hello, Hello) or not secrets.compare_digest(hello.token.encode(), token):
            raise EOFError
        if hello.rank in self.minutes.ranks or hello.rank >= self._size:
            self.minutes.error = "the ranks were not numbered as planned; check launcher.mpiexec"
        self._ranks[channel] = self.minutes.ranks[hello.rank] = Attendance(hello, channel)

    def _lose(self, channel: Channel) -> None:
        self._selector.unregister(channel.socket)
        channel.socket.close()
        if (rank := self._ranks.get(channel)) and not rank.exited:
            rank.vanished, self._gone = True, self._gone + 1
            self._note_failure(rank)

    def _note_failure(self, rank: Attendance) -> None:
        rank.failed_at = rank.failed_at or time.monotonic()
        self._failed_at = self._failed_at or rank.failed_at

    def _tell_all(self, message: Message) -> None:
        for rank in self._ranks.values():
            self._send(rank, message)

    @staticmethod
    def _send(rank: Attendance, message: Message) -> None:
        with contextlib.suppress(OSError):  # its death arrives as the end of its stream
            rank.channel.send(message)
