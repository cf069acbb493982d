"""Running a LaunchSpec as a real job: on this process's streams, for as long as it takes."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from expt import signals
from expt.errors import LaunchError, StoppedEarly
from expt.execution import network
from expt.execution.allocation import Starter
from expt.execution.launch.server import RankServer
from expt.execution.messages import Exited, Failed, Hello, Message, RealRankSpec, Signal
from expt.execution.rank import process, real_job, supervisor
from expt.execution.rank.real_job import ENDING, PRIVATE
from expt.placement.spec import LaunchSpec

GRACE_SECONDS = 5.0
"""How long the other ranks have between SIGTERM and SIGKILL, after one has failed unasked."""


@dataclass(frozen=True)
class Job:
    spec: LaunchSpec
    launch: Mapping[str, str]
    """The values of `${launch.*}`."""
    directory: str

    def of_rank(self, rank: int, addresses: Sequence[str]) -> RealRankSpec:
        assert self.spec.program
        plan, argv = self.spec.ranks[rank], self.spec.program.argv
        variables = self.spec.variables_of(plan, addresses)
        return RealRankSpec(plan, variables, argv, dict(self.launch), self.directory)


def run(job: Job, starter: Starter | None, address: str | None, ports: Sequence[int]) -> int:
    """Return the status of the first rank to fail, or 0. A lone local rank replaces this process.

    `starter`, `address` and `ports` are an Allocation's. This takes over the process's signals.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        if not starter and len(job.spec.ranks) == 1:
            held, free = network.free_port(network.LOOPBACK)
            held.close()
            real_job.become(job.of_rank(0, [free]))
        leader = _Leader(job, address if starter else None, ports)
    except OSError as error:
        raise LaunchError(str(error)) from None
    with leader.started_by(starter) if starter else leader.forked():
        return leader.lead()


class _Leader:
    """Tells each rank's supervisor what to run, passes signals on, and waits for the ends."""

    def __init__(self, job: Job, address: str | None, ports: Sequence[int]) -> None:
        self._job, self._size = job, len(job.spec.ranks)
        self._server = RankServer(address, ports, self._size, self._handle)
        self._starter: subprocess.Popen[bytes] | None = None
        self._addresses: dict[int, str] = {}
        self._ended: set[int] = set()
        self._has_started = self._was_asked = False
        self._status, self._deadline = 0, float("inf")

    @contextlib.contextmanager
    def forked(self) -> Iterator[None]:
        pids = []
        try:
            for rank in range(self._size):
                pids.append(os.fork() or self._become_supervisor(rank))
            yield
        finally:
            self._server.close()
            for pid in pids:
                os.waitpid(pid, 0)

    @contextlib.contextmanager
    def started_by(self, starter: Starter) -> Iterator[None]:
        self._starter = subprocess.Popen(
            [*starter.argv, sys.executable, "-P", "-m", real_job.__name__],
            env=starter.environment | self._server.endpoint.as_variable(starter.rank_variables),
            start_new_session=True,  # or Ctrl-C would reach it, and it would kill the ranks
        )
        try:
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)  # each rank takes a socket
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            yield
        finally:
            self._server.close()
            if not self._has_started:
                self._starter.terminate()
            self._starter.wait()  # it still holds the ranks' last output

    def lead(self) -> int:
        woken = signals.wakeup_pipe()
        signals.catch((*ENDING, *PRIVATE, signal.SIGTSTP, signal.SIGCONT), lambda *_: None)
        self._server.watch(woken, lambda: self._pass_on(os.read(woken, 1)[0]))
        while len(self._ended) < self._size and time.monotonic() < self._deadline:
            if self._server.is_misnumbered:
                raise StoppedEarly("mpiexec or srun did not tell each process its own rank.")
            if len(self._addresses) == self._size and not self._has_started:
                addresses = [self._addresses[rank] for rank in range(self._size)]
                specs = [self._job.of_rank(rank, addresses) for rank in range(self._size)]
                self._server.start_ranks(specs)
                self._has_started = True
            is_idle = not self._server.poll()
            if is_idle and self._starter and (status := self._starter.poll()) is not None:
                if self._status:
                    break
                raise StoppedEarly(
                    f"What starts the ranks ended before them, with status {status}."
                )
        return self._status

    def _become_supervisor(self, rank: int) -> NoReturn:
        try:
            os.setsid()
            self._server.close()
            supervisor.supervise(self._server.endpoint, rank, real_job.run)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _handle(self, rank: int, message: Message | None) -> None:
        if isinstance(message, Hello):
            self._addresses[rank] = message.free_address
        elif isinstance(message, Exited):
            self._was_asked |= message.interrupted
            self._note_end(rank, message.code if message.code >= 0 else 128 - message.code)
        elif isinstance(message, Failed):
            _say(f"error: rank {rank} {message.cause}.")
            self._note_end(rank, process.NOT_EXECUTABLE)
        elif message is None:
            self._note_end(rank, 128 + signal.SIGKILL)

    def _note_end(self, rank: int, status: int) -> None:
        if rank in self._ended:
            return
        self._ended.add(rank)
        if not status or self._status:
            return
        self._status = status
        if not self._was_asked and len(self._ended) < self._size:
            _say(f"expt: rank {rank} ended with status {status}; stopping the others.")
            self._deadline = time.monotonic() + GRACE_SECONDS
            self._signal_ranks(signal.SIGTERM)

    def _pass_on(self, number: int) -> None:
        if number == signal.SIGTSTP:
            self._signal_ranks(signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            return
        self._signal_ranks(number)
        self._was_asked |= number in ENDING

    def _signal_ranks(self, number: int) -> None:
        """Before the ranks have started, a request to end means that they never do."""
        if self._has_started:
            self._server.broadcast(Signal(number))
        elif number in ENDING:
            self._status, self._deadline = self._status or 128 + number, 0.0


def _say(text: str) -> None:
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)
