"""One rank of a real job, and the small process that stays beside it when there are several.

That process passes signals on, reports the rank's end, and leaves nothing of it behind. mpiexec and
srun start it as `python -m expt.execution.rank.foreground_rank`. They must not deal with the rank
themselves: both answer SIGTERM, or one rank's exit, by killing ranks that are still saving.
"""

import contextlib
import os
import select
import signal
import socket
import sys
from typing import Any, NoReturn

import msgspec

from expt import signals
from expt.config import deferred
from expt.execution import network
from expt.execution.rank import binding
from expt.hardware import proc, syscalls
from expt.hardware.tripwire import CHECK_SECONDS, Tripwire
from expt.placement import environment
from expt.placement.plan import RankPlan

ENDPOINT_VARIABLE = "EXPT_EXEC_ENDPOINT"

ENDING = (*signals.ENDING, signal.SIGQUIT)
"""The signals that ask a job to end. They go to a rank's whole process group."""
PRIVATE = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH, signal.SIGALRM)
"""Those that go to the rank's first process alone, as they could kill its workers."""

_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


class Endpoint(msgspec.Struct):
    host: str
    port: int
    token: str
    rank_variables: tuple[str, ...]


class Hello(msgspec.Struct, tag=True):
    token: str
    rank: int
    free_address: str


class RankJob(msgspec.Struct, tag=True):
    """Secrets are still references here, so they never cross the network."""

    plan: RankPlan
    variables: dict[str, str]
    argv: tuple[str, ...]
    launch: dict[str, str]
    directory: str


class Signal(msgspec.Struct, tag=True):
    number: int


class Ended(msgspec.Struct, tag=True):
    status: int
    """As a shell gives it."""
    was_asked: bool
    """Whether a signal had asked it to end."""


Message = Hello | RankJob | Signal | Ended


class Connection:
    """Messages as lines of JSON."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket, self._partial = connected, b""

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # `read` finds that the peer has gone
            self.socket.sendall(msgspec.json.encode(message) + b"\n")

    def read(self) -> list[Message]:
        """The messages that one read completes. Raises EOFError at the end, or on garbage."""
        try:
            data = self.socket.recv(1 << 16)
            *lines, self._partial = (self._partial + data).split(b"\n")
            if data and len(self._partial) < 1 << 24:
                return [msgspec.json.decode(line, type=Message) for line in lines]
        except (OSError, ValueError, msgspec.MsgspecError):
            pass
        raise EOFError


def become(job: RankJob) -> NoReturn:
    """Replace this process with the rank."""
    argv, variables = deferred.filled((job.argv, job.variables), job.launch, os.environ)
    try:
        if error := binding.bind(job.plan):
            _say(f"warning: the memory of rank {job.plan.rank} could not be bound: {error}.")
        os.chdir(job.directory)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
            signal.signal(number, signal.SIG_DFL)
        inherited = os.environ | {"PWD": job.directory}
        os.execvpe(argv[0], argv, environment.merged(inherited, variables))
    except (OSError, ValueError) as error:
        _say(f"error: could not start {job.argv[0]!r}: {getattr(error, 'strerror', error)}.")
        os._exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE)


def catch_signals(*numbers: int) -> int:
    """Return a descriptor that yields a byte for each signal. An ignored hang-up stays ignored."""
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in numbers:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _do_nothing)
    return woken


def supervise(connection: Connection, rank: int, host: str, token: str = "") -> None:
    """Run the rank that the other end describes, until that end hangs up."""
    syscalls.adopt_orphans()
    woken = catch_signals(*ENDING, *PRIVATE, signal.SIGCHLD)
    held, address = network.free_port(host)
    connection.send(Hello(token, rank, address))
    pid, status, was_asked, has_reported = 0, None, False, False
    tripwire = Tripwire()
    try:
        while True:
            tripwire.cover_new_groups()
            # The end of a process that is not our child sends no signal.
            patience = 0.1 if status is not None and not has_reported else CHECK_SECONDS
            ready, _, _ = select.select([connection.fileno(), woken], [], [], patience)
            if woken in ready:  # Slurm signals the rank too, so these are not passed on
                was_asked |= not set(os.read(woken, 4096)).isdisjoint(ENDING)
            for message in connection.read() if connection.fileno() in ready else ():
                if isinstance(message, RankJob):
                    held.close()
                    pid = _start(message, tripwire)
                elif isinstance(message, Signal) and pid and not has_reported:
                    was_asked |= message.number in ENDING
                    with contextlib.suppress(ProcessLookupError):
                        (os.kill if message.number in PRIVATE else os.killpg)(pid, message.number)
            status = _reap().get(pid, status)
            # A wrapper such as `sh run.sh` dies at once, while the program under it still saves.
            is_saving = was_asked and proc.has_members(pid)
            if status is not None and not has_reported and not is_saving:
                connection.send(Ended(status, was_asked))
                has_reported = True
    except EOFError:
        return
    finally:
        proc.kill_children()


def _start(job: RankJob, tripwire: Tripwire) -> int:
    """Return once the rank leads a process group, which a signal can then be sent to."""
    started, starting = os.pipe()
    if pid := os.fork():
        os.close(starting)
        os.read(started, 1)
        os.close(started)
        return pid
    try:
        tripwire.start_session()
        if job.plan.rank:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        become(job)
    finally:
        os._exit(_NOT_EXECUTABLE)


def _reap() -> dict[int, int]:
    """The status of each child that has ended, by pid."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(child[1])
            ended[child[0]] = code if code >= 0 else 128 - code
    return ended


def _do_nothing(*_: Any) -> None:
    pass


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    endpoint = msgspec.json.decode(os.environ.pop(ENDPOINT_VARIABLE), type=Endpoint)
    try:
        connected = socket.create_connection((endpoint.host, endpoint.port))
    except OSError as error:
        sys.exit(
            f"expt: a rank cannot reach `expt exec` at port {endpoint.port} of {endpoint.host} "
            f"({error}). It has ended, or a firewall blocks that port."
        )
    rank = environment.own_rank(os.environ, endpoint.rank_variables)
    supervise(Connection(connected), rank, connected.getsockname()[0], endpoint.token)


if __name__ == "__main__":
    main()
