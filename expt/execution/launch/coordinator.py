"""Coordinating one launch's ranks: their specs, the barriers, and the first failure.

Only durations cross the socket, so the machines' clocks need not agree.
"""

import contextlib
import secrets
import selectors
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from expt.errors import FailureKind
from expt.execution import messages, network
from expt.execution.messages import (
    Channel,
    Endpoint,
    Exited,
    Failed,
    Hello,
    Measured,
    Message,
    Offer,
    RankSpec,
    Waiting,
)
from expt.execution.turns.scheduler import Participant
from expt.store.records import Failure

START_SECONDS = 300.0
"""The longest that a launch's supervisors may take to start."""

# After one rank fails, its peers fail too. A moment's wait shows which was the cause.
_GRACE_SECONDS = 0.3
# A killed rank with a large heap takes a while to go.
_SHUTDOWN_SECONDS = 60.0
_MOST_BYTES_BEFORE_HELLO = 1 << 20
_BarrierMessage = messages.Ready | messages.Timed | messages.Parked | Offer | Waiting


@dataclass
class RankState:
    """All that the coordinator has heard of one rank."""

    hello: Hello
    measured: Measured | None = None
    failed: Failed | None = None
    exited: Exited | None = None
    is_lost: bool = False
    """Its connection closed before its supervisor had reported its end."""
    failed_at: float | None = None


@dataclass
class LaunchLog:
    """All that the coordinator has heard of one launch."""

    ranks: dict[int, RankState] = field(default_factory=dict)
    failure: Failure | None = None
    """A failure that is no single rank's."""


class Coordinator:
    """The server that one launch's supervisors connect to."""

    def __init__(
        self,
        address: str | None,
        size: int,
        pacing_ranks: int | None = None,
        ports: Sequence[int] = (),
        participant: Participant | None = None,
    ) -> None:
        """Listen at `address` on one of `ports`, or with no address on a Unix socket.

        A window opens and closes once `pacing_ranks` say so, or all of them by default.
        With a `participant`, the ranks wait for their turns.
        """
        token = secrets.token_hex(16)
        if address:
            self._server = network.listen(address, ports, backlog=size + 16)
            self.endpoint = Endpoint(address, self._server.getsockname()[1], token)
        else:
            self.endpoint = Endpoint(f"expt-{secrets.token_hex(8)}", None, token)
            self._server = socket.socket(socket.AF_UNIX)
            self._server.bind(f"\0{self.endpoint.host}")
            self._server.listen(size + 16)
        self.log, self._size, self._pacing_ranks = LaunchLog(), size, pacing_ranks or size
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._server, selectors.EVENT_READ)
        self._states: dict[Channel, RankState] = {}
        self._at_barrier = defaultdict[type, dict[int, Message]](dict)
        self._ended: set[int] = set()
        self._failed_at: float | None = None
        self._participant = participant

    def run(
        self,
        rank_specs: Callable[[list[Hello]], list[RankSpec]],
        starter_failure: Callable[[], str | None],
        timeout: float | None,
        stop: threading.Event,
    ) -> None:
        """Wait for the ranks, start them, and return once all have ended or been killed."""
        self._wait_for_ranks(starter_failure, stop)
        if len(self.log.ranks) < self._size or self.log.failure:
            return
        # Its port is free again, for the launches that this one may take turns with.
        self._selector.unregister(self._server)
        self._server.close()
        specs = rank_specs([self.log.ranks[rank].hello for rank in range(self._size)])
        for channel, state in self._states.items():
            _send(channel, specs[state.hello.rank])
        self._wait_for_ends(timeout, stop)
        self._shut_down(stop)

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            (key.data.socket if key.data else self._server).close()
        self._selector.close()

    def _wait_for_ranks(
        self, starter_failure: Callable[[], str | None], stop: threading.Event
    ) -> None:
        deadline = time.monotonic() + START_SECONDS
        while len(self.log.ranks) < self._size and not stop.is_set():
            if self.log.failure or self._ended:
                return
            if self._listen():
                continue
            cause = starter_failure()
            if time.monotonic() > deadline:
                cause = f"only {len(self.log.ranks)} of {self._size} ranks started"
            if cause:
                self.log.failure = Failure(FailureKind.NOT_STARTED, cause)

    def _wait_for_ends(self, timeout: float | None, stop: threading.Event) -> None:
        start, participant = time.monotonic(), self._participant
        while len(self._ended) < self._size and not stop.is_set():
            now = time.monotonic()
            if participant and participant.is_dismissed:
                return
            if self._failed_at:
                if now > self._failed_at + _GRACE_SECONDS:
                    return
            elif timeout and now > start + timeout + (
                participant.waited_seconds if participant else 0
            ):
                cause = f"timed out after {timeout:g} s (measure.timeout, or the job's time limit)"
                self.log.failure = Failure(FailureKind.TIMEOUT, cause)
                return
            self._listen()

    def _shut_down(self, stop: threading.Event) -> None:
        """Hang up, which makes each supervisor kill its rank, and wait for their reports."""
        for channel in self._states:
            with contextlib.suppress(OSError):
                channel.socket.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + (2 if stop.is_set() else _SHUTDOWN_SECONDS)
        while len(self._ended) < self._size and time.monotonic() < deadline:
            self._listen()

    def _listen(self) -> bool:
        """Handle what arrives within a tenth of a second. False if nothing did."""
        events = self._selector.select(0.1)
        for key, _ in events:
            if key.data is None:
                channel = Channel(self._server.accept()[0])
                self._selector.register(channel.socket, selectors.EVENT_READ, channel)
                continue
            try:
                for message in key.data.read():
                    self._handle(key.data, message)
                is_stranger = key.data not in self._states
                if is_stranger and len(key.data.pending) > _MOST_BYTES_BEFORE_HELLO:
                    raise EOFError
            except EOFError:
                self._disconnect(key.data)
        return bool(events)

    def _handle(self, channel: Channel, message: Message) -> None:
        state = self._states.get(channel)
        if state is None:
            self._admit(channel, message)
        elif isinstance(message, _BarrierMessage):
            self._at_barrier[type(message)][state.hello.rank] = message
            self._release_barriers()
        elif isinstance(message, Measured):
            state.measured = message
        elif isinstance(message, Failed):
            state.failed = message
            self._note_failure(state)
        elif isinstance(message, Exited):
            state.exited = message
            self._ended.add(state.hello.rank)
            has_result = state.measured or message.observation
            if message.code or message.interrupted or not has_result:
                self._note_failure(state)
            self._release_barriers()

    def _release_barriers(self) -> None:
        """A program that has run to its end is not waited for."""
        for kind, arrived in self._at_barrier.items() if not self._failed_at else ():
            needed = self._size if kind is messages.Parked else self._pacing_ranks
            count = len(arrived) + sum(rank not in arrived for rank in self._ended)
            if arrived and count >= needed:
                answer = self._answer(list(arrived.values()))
                arrived.clear()
                if answer is not None:
                    for channel in self._states:
                        _send(channel, answer)

    def _answer(self, arrivals: list[Message]) -> Message | None:
        """Return what releases a barrier. For turns, that waits until one is due."""
        first = arrivals[0]
        if isinstance(first, Offer | Waiting):
            assert self._participant
            return self._participant.wait([x for x in arrivals if isinstance(x, Offer | Waiting)])
        if isinstance(first, messages.Ready):
            paces = (x.step_seconds for x in arrivals if isinstance(x, messages.Ready))
            return messages.Go(max(paces))
        return messages.Stop() if isinstance(first, messages.Timed) else messages.Kill()

    def _admit(self, channel: Channel, hello: Message) -> None:
        token = self.endpoint.token.encode()
        if not isinstance(hello, Hello) or not secrets.compare_digest(hello.token.encode(), token):
            raise EOFError
        if hello.rank in self.log.ranks or hello.rank >= self._size:
            cause = "the ranks were not numbered as planned; check launcher.mpiexec"
            self.log.failure = Failure(FailureKind.NOT_STARTED, cause)
        self._states[channel] = self.log.ranks[hello.rank] = RankState(hello)

    def _disconnect(self, channel: Channel) -> None:
        self._selector.unregister(channel.socket)
        channel.socket.close()
        if (state := self._states.get(channel)) and not state.exited:
            state.is_lost = True
            self._ended.add(state.hello.rank)
            self._note_failure(state)

    def _note_failure(self, state: RankState) -> None:
        state.failed_at = state.failed_at or time.monotonic()
        self._failed_at = self._failed_at or state.failed_at


def _send(channel: Channel, message: Message) -> None:
    with contextlib.suppress(OSError):  # a rank's death arrives as the end of its stream
        channel.send(message)
