"""Running a LaunchSpec as a real job: on this process's streams, for as long as it takes."""

import contextlib
import functools
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from expt import signals
from expt.errors import BadInput, LaunchError, StoppedEarly
from expt.execution import network
from expt.execution.allocation import Allocation, Starter
from expt.execution.launch.server import RankServer, RankSpecs
from expt.execution.messages import Exited, Failed, Message, RealRankSpec, Signal
from expt.execution.rank import process, real_job, supervisor
from expt.execution.rank.real_job import ENDING, PRIVATE
from expt.placement.spec import LaunchSpec
from expt.store import files


def run(
    spec: LaunchSpec,
    launch: dict[str, str],
    directory: str,
    starter: Starter | None,
    allocation: Allocation,
) -> int:
    """Return the status of the first rank to fail, or 0. A lone local rank replaces this process.

    `launch` has the values of `${launch.*}`. This takes over the process's signals.
    If the command cannot be started, its `${launch.dir}` is removed unless it holds something.
    """

    def rank_specs(addresses: Sequence[str]) -> list[RealRankSpec]:
        assert spec.program
        return [
            RealRankSpec(x, spec.variables_of(x, addresses), spec.program.argv, launch, directory)
            for x in spec.ranks
        ]

    remove_folder = functools.partial(files.remove_empty, [Path(launch["dir"])])
    status = process.NOT_EXECUTABLE
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        if not starter and len(spec.ranks) == 1:
            held, free = network.free_port(network.LOOPBACK)
            held.close()
            real_job.become(rank_specs([free])[0], remove_folder)
        leader = _Leader(len(spec.ranks), allocation.address if starter else None, allocation.ports)
    except OSError as error:
        raise LaunchError(str(error)) from None
    else:
        with leader.supervisors(starter):
            status = leader.lead(rank_specs)
        return status
    finally:
        if status in (process.NOT_EXECUTABLE, process.NOT_FOUND):
            remove_folder()


class _Leader:
    """Tells each rank's supervisor what to run, passes signals on, and waits for the ends."""

    def __init__(self, size: int, address: str | None, ports: Sequence[int]) -> None:
        grace = os.environ.get(signals.GRACE_VARIABLE) or str(signals.GRACE_SECONDS)
        if not grace.isdecimal():
            raise BadInput(f"{signals.GRACE_VARIABLE}={grace}: give a whole number of seconds.")
        self._grace = int(grace)
        self._size, self._server = size, RankServer(address, ports, size, self._handle)
        self._starter: subprocess.Popen[bytes] | None = None
        self._ended: set[int] = set()
        self._status, self._was_asked, self._deadline = 0, False, float("inf")

    @contextlib.contextmanager
    def supervisors(self, starter: Starter | None) -> Iterator[None]:
        """Start a supervisor for each rank. Afterwards hang up, and wait until they have gone."""
        pids, server = [], self._server
        try:
            if starter:
                self._starter = subprocess.Popen(
                    starter.command(real_job.__name__),
                    env=starter.environment | server.endpoint.as_variable(starter.rank_variables),
                    start_new_session=True,  # or Ctrl-C would reach it, and it would kill the ranks
                )
                _, most = resource.getrlimit(resource.RLIMIT_NOFILE)  # each rank takes a socket
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            for rank in () if starter else range(self._size):
                pids.append(supervisor.fork(server.endpoint, rank, real_job.run, server.close))
            yield
        finally:
            server.close()
            for pid in pids:
                os.waitpid(pid, 0)
            if self._starter:
                if not server.has_started:
                    self._starter.terminate()
                self._starter.wait()  # it still holds the ranks' last output

    def lead(self, rank_specs: RankSpecs) -> int:
        woken = signals.wakeup_pipe()
        signals.catch((*ENDING, *PRIVATE, signal.SIGTSTP, signal.SIGCONT), lambda *_: None)
        self._server.watch(woken, lambda: self._pass_on(os.read(woken, 1)[0]))
        while len(self._ended) < self._size and time.monotonic() < self._deadline:
            if self._server.is_misnumbered:
                raise StoppedEarly("mpiexec or srun did not tell each process its own rank.")
            self._server.start_ranks_if_all_here(rank_specs)
            is_idle = not self._server.poll()
            if is_idle and self._starter and (status := self._starter.poll()) is not None:
                if self._status:
                    break
                raise StoppedEarly(
                    f"What starts the ranks ended before them, with status {status}."
                )
        return self._status

    def _handle(self, rank: int, message: Message | None) -> None:
        if isinstance(message, Exited):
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
            self._deadline = time.monotonic() + self._grace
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
        if self._server.has_started:
            self._server.broadcast(Signal(number))
        elif number in ENDING:
            self._status, self._deadline = self._status or 128 + number, 0.0


def _say(text: str) -> None:
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)
