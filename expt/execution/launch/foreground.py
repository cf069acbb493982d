"""Running a LaunchSpec as a real job: on this process's streams, for as long as it takes."""

import contextlib
import os
import resource
import secrets
import selectors
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from expt.errors import LaunchError, StoppedEarly
from expt.execution import network
from expt.execution.allocation import Starter
from expt.execution.rank import foreground_rank
from expt.execution.rank.foreground_rank import (
    ENDING,
    PRIVATE,
    Connection,
    Ended,
    Endpoint,
    Hello,
    RankJob,
    Signal,
)
from expt.placement.spec import LaunchSpec

GRACE_SECONDS = 5.0
"""How long the other ranks have between SIGTERM and SIGKILL, after one has failed unasked."""

_LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Job:
    spec: LaunchSpec
    launch: Mapping[str, str]
    """The values of `${launch.*}`."""
    directory: str

    def of_rank(self, rank: int, addresses: Sequence[str]) -> RankJob:
        assert self.spec.program
        plan, argv = self.spec.ranks[rank], self.spec.program.argv
        variables = self.spec.variables_of(plan, addresses)
        return RankJob(plan, variables, argv, dict(self.launch), self.directory)


def run(job: Job, starter: Starter | None, address: str | None, ports: Sequence[int]) -> int:
    """Return the status of the first rank to fail, or 0. A lone local rank replaces this process.

    `starter`, `address` and `ports` are an Allocation's. This takes over the process's signals.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    if not starter and len(job.spec.ranks) == 1:
        held, free = network.free_port(_LOOPBACK)
        held.close()
        foreground_rank.become(job.of_rank(0, [free]))
    leader = _Leader(job)
    address = address or _LOOPBACK
    started = leader.started_by(starter, address, ports) if starter else leader.forked()
    with contextlib.closing(leader), started:
        return leader.lead()


class _Leader:
    """Tells each rank's supervisor what to run, passes signals on, and waits for the ends."""

    def __init__(self, job: Job) -> None:
        self._job, self._size = job, len(job.spec.ranks)
        self._events = selectors.DefaultSelector()
        self._token, self._connections = secrets.token_hex(16), list[Connection]()
        self._starter: subprocess.Popen[bytes] | None = None
        self._hellos: dict[Connection, Hello] = {}
        self._ended: set[Connection] = set()
        self._status, self._was_asked, self._deadline = 0, False, float("inf")

    @contextlib.contextmanager
    def forked(self) -> Iterator[None]:
        pids = []
        try:
            for rank in range(self._size):
                ours, theirs = socket.socketpair()
                self._add(ours)
                with theirs:
                    pids.append(os.fork() or self._supervise(theirs, rank))
            yield
        finally:
            self._hang_up()
            for pid in pids:
                os.waitpid(pid, 0)

    @contextlib.contextmanager
    def started_by(self, starter: Starter, address: str, ports: Sequence[int]) -> Iterator[None]:
        try:
            server = network.listen(address, ports, backlog=self._size)
        except OSError as error:
            raise LaunchError(str(error)) from None
        with server:
            self._events.register(server, selectors.EVENT_READ)
            port = server.getsockname()[1]
            endpoint = Endpoint(address, port, self._token, starter.rank_variables)
            told = {foreground_rank.ENDPOINT_VARIABLE: msgspec.json.encode(endpoint).decode()}
            self._starter = subprocess.Popen(
                [*starter.argv, sys.executable, "-P", "-m", foreground_rank.__name__],
                env=starter.environment | told,
                start_new_session=True,  # or Ctrl-C would reach it, and it would kill the ranks
            )
            try:
                _, most = resource.getrlimit(resource.RLIMIT_NOFILE)  # each rank takes a socket
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
                yield
            finally:
                self._hang_up()
                if len(self._hellos) < self._size:
                    self._starter.terminate()
                self._starter.wait()  # it still holds the ranks' last output

    def lead(self) -> int:
        woken = foreground_rank.catch_signals(*ENDING, *PRIVATE, signal.SIGTSTP, signal.SIGCONT)
        self._events.register(woken, selectors.EVENT_READ)
        while len(self._ended) < self._size and time.monotonic() < self._deadline:
            events = self._events.select(_POLL_SECONDS)
            for source in (key.fileobj for key, _ in events):
                if isinstance(source, Connection):
                    self._read(source)
                elif isinstance(source, socket.socket):
                    self._add(source.accept()[0])
                else:
                    for number in os.read(woken, 4096):
                        self._pass_on(number)
            if not events and self._starter and (status := self._starter.poll()) is not None:
                if self._status:
                    break
                raise StoppedEarly(
                    f"What starts the ranks ended before them, with status {status}."
                )
        return self._status

    def close(self) -> None:
        self._events.close()

    def _supervise(self, connected: socket.socket, rank: int) -> int:
        """Runs in a fork, and ends it."""
        try:
            os.setsid()
            self._hang_up()
            foreground_rank.supervise(Connection(connected), rank, _LOOPBACK, self._token)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _add(self, connected: socket.socket) -> None:
        self._connections.append(Connection(connected))
        self._events.register(self._connections[-1], selectors.EVENT_READ)

    def _read(self, connection: Connection) -> None:
        try:
            messages = connection.read()
        except EOFError:
            self._events.unregister(connection)
            connection.socket.close()
            if connection in self._hellos:
                self._note_end(connection, Ended(128 + signal.SIGKILL, was_asked=False))
            return
        for message in messages:
            if isinstance(message, Ended) and connection in self._hellos:
                self._note_end(connection, message)
            elif isinstance(message, Hello) and message.token == self._token:
                self._hellos[connection] = message
                if len(self._hellos) == self._size:
                    self._start_ranks()

    def _start_ranks(self) -> None:
        in_order = sorted(self._hellos.items(), key=lambda pair: pair[1].rank)
        if [hello.rank for _, hello in in_order] != list(range(self._size)):
            raise StoppedEarly("mpiexec or srun did not tell each process its own rank.")
        addresses = [hello.free_address for _, hello in in_order]
        for connection, hello in in_order:
            connection.send(self._job.of_rank(hello.rank, addresses))

    def _note_end(self, connection: Connection, end: Ended) -> None:
        if connection in self._ended:
            return
        self._ended.add(connection)
        self._was_asked |= end.was_asked
        if not end.status or self._status:
            return
        self._status = end.status
        if not self._was_asked and len(self._ended) < self._size:
            rank = self._hellos[connection].rank
            with contextlib.suppress(OSError):
                text = f"expt: rank {rank} ended with status {end.status}; stopping the others."
                print(text, file=sys.stderr, flush=True)
            self._signal_ranks(signal.SIGTERM)
            self._deadline = time.monotonic() + GRACE_SECONDS

    def _pass_on(self, number: int) -> None:
        if number == signal.SIGTSTP:
            self._signal_ranks(signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            return
        self._signal_ranks(number)
        self._was_asked |= number in ENDING
        if number in ENDING and len(self._hellos) < self._size:  # no rank has started
            self._status, self._deadline = 128 + number, 0.0

    def _signal_ranks(self, number: int) -> None:
        for connection in self._hellos:
            connection.send(Signal(number))

    def _hang_up(self) -> None:
        """Each supervisor then kills what is left of its rank."""
        for connection in self._connections:
            connection.socket.close()
