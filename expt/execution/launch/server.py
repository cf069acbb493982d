"""The socket that the supervisors of one launch, or of one real job, connect to."""

import contextlib
import functools
import secrets
import selectors
import socket
from collections.abc import Callable, Sequence

from expt.execution import network
from expt.execution.messages import Channel, Endpoint, Join, Message

RankSpecs = Callable[[list[str]], Sequence[Message]]
"""Makes the ranks' specs from their free addresses. Both are in the order of the ranks."""

_MOST_BYTES_BEFORE_JOIN = 1 << 20


class RankServer:
    """Admits a supervisor for each rank, turns strangers away, and carries the ranks' messages."""

    def __init__(
        self,
        address: str | None,
        ports: Sequence[int],
        size: int,
        on_message: Callable[[int, Message | None], None],
    ) -> None:
        """Listen at `address` on one of `ports`, or with no address on a Unix socket.

        `on_message` gets a rank with each of its messages from Join on, and None when it hangs up.
        """
        token = secrets.token_hex(16)
        if address:
            self._listener = network.listen(address, ports, backlog=size + 16)
            self.endpoint = Endpoint(address, self._listener.getsockname()[1], token)
        else:
            self.endpoint = Endpoint(f"expt-{secrets.token_hex(8)}", None, token)
            self._listener = socket.socket(socket.AF_UNIX)
            self._listener.bind(f"\0{self.endpoint.host}")
            self._listener.listen(size + 16)
        self.has_started = False
        self.is_misnumbered = False
        """Whether a supervisor has claimed a rank that was taken, or that does not exist."""
        self._size, self._on_message = size, on_message
        self._channels: list[Channel] = []
        self._ranks: dict[Channel, int] = {}
        self._addresses: dict[int, str] = {}
        self._selector = selectors.DefaultSelector()
        self.watch(self._listener.fileno(), self._accept)

    def watch(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        """Have `poll` call `on_readable` whenever there is something to read."""
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def poll(self) -> bool:
        """Handle what arrives within a tenth of a second. Return whether anything did."""
        events = self._selector.select(0.1)
        for key, _ in events:
            key.data()
        return bool(events)

    def start_ranks_if_all_here(self, rank_specs: RankSpecs) -> None:
        if self.has_started or len(self._ranks) < self._size:
            return
        self.has_started = True
        self._selector.unregister(self._listener.fileno())
        self._listener.close()  # its port is free again, for launches that take turns with this one
        specs = rank_specs([self._addresses[rank] for rank in range(self._size)])
        for channel, rank in self._ranks.items():
            _send(channel, specs[rank])

    def broadcast(self, message: Message) -> None:
        for channel in self._ranks:
            _send(channel, message)

    def hang_up(self) -> None:
        """Make each supervisor kill its rank. It can still report."""
        for channel in self._ranks:
            with contextlib.suppress(OSError):
                channel.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Make each supervisor kill what is left of its rank, and end."""
        for connection in (self._listener, *(channel.socket for channel in self._channels)):
            connection.close()
        self._selector.close()

    def _accept(self) -> None:
        self._channels.append(channel := Channel(self._listener.accept()[0]))
        self.watch(channel.socket.fileno(), functools.partial(self._read, channel))

    def _read(self, channel: Channel) -> None:
        try:
            for message in channel.read():
                if channel not in self._ranks:
                    self._admit(channel, message)
                self._on_message(self._ranks[channel], message)
            if channel not in self._ranks and len(channel.pending) > _MOST_BYTES_BEFORE_JOIN:
                raise EOFError
        except EOFError:
            self._selector.unregister(channel.socket.fileno())
            self._channels.remove(channel)
            channel.socket.close()
            if channel in self._ranks:
                self._on_message(self._ranks[channel], None)

    def _admit(self, channel: Channel, join: Message) -> None:
        """Raises EOFError unless a connection's first message makes it a rank's."""
        token = self.endpoint.token.encode()
        if not isinstance(join, Join) or not secrets.compare_digest(join.token.encode(), token):
            raise EOFError
        if join.rank in self._addresses or not 0 <= join.rank < self._size:
            self.is_misnumbered = True
            raise EOFError
        self._ranks[channel], self._addresses[join.rank] = join.rank, join.free_address


def _send(channel: Channel, message: Message) -> None:
    with contextlib.suppress(OSError):  # a rank's death arrives as the end of its stream
        channel.send(message)
