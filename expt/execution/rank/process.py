"""A rank's first process, as its supervisor starts it and waits for it."""

import contextlib
import functools
import os
import select
import signal
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from expt import signals
from expt.execution.rank import binding
from expt.hardware.tripwire import CHECK_SECONDS, Tripwire
from expt.placement.plan import RankPlan

NOT_EXECUTABLE, NOT_FOUND = 126, 127
"""The exit statuses, as a shell's, of a command that could not be started."""


@dataclass(frozen=True)
class Command:
    """What a process does to become a rank."""

    name: str
    """The program's name for messages. Unlike `argv`, it holds no secret."""
    argv: Sequence[str]
    variables: Mapping[str, str]
    directory: str
    stdin: str | None = None
    """The file to read, or None to inherit standard input."""
    outputs: Sequence[int] = ()
    """The descriptors of standard output and standard error. Without them both are inherited."""
    prepare: Callable[[], None] | None = None
    """Called last, before the program starts."""
    run_in_place: Callable[[], NoReturn] | None = None
    """Runs the rank in this Python, in place of `argv`."""
    if_not_started: Callable[[], None] | None = None
    """Called before the process exits, if the program could not be started."""


def become(command: Command, clock: int, caught: Collection[int] = ()) -> NoReturn:
    """Replace this process with the rank. The time of its start is written to `clock`."""
    status = NOT_EXECUTABLE
    try:
        for target, source in enumerate(command.outputs, 1):
            os.dup2(source, target)
        os.chdir(command.directory)
        if command.stdin:
            os.dup2(os.open(command.stdin, os.O_RDONLY), 0)
        os.environ.clear()
        os.environ.update(command.variables)
        if command.prepare:
            command.prepare()
        if command.run_in_place:
            os.close(clock)
            command.run_in_place()
        # Python ignores the first two, and a shell's background job ignores SIGINT.
        signals.catch((signal.SIGPIPE, signal.SIGXFSZ, *caught), signal.SIG_DFL)
        os.write(clock, repr(time.monotonic()).encode())
        os.execvpe(command.argv[0], list(command.argv), os.environ)
    except (OSError, ValueError) as error:
        status = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE
        reason = getattr(error, "strerror", None) or error
        path = getattr(error, "filename", None)
        if path and path in (command.directory, command.stdin):
            reason = f"{path}: {reason}"
        text = f"error: could not start {command.name!r}: {reason}.\n"
        os.write(2, text.encode(errors="replace"))
        if command.if_not_started:
            command.if_not_started()
    finally:
        os._exit(status)


class RankProcess:
    """A bound rank that leads a session of its own, and dies if its supervisor does."""

    def __init__(self, plan: RankPlan, command: Command, caught: Collection[int]) -> None:
        """Fork the rank. From then on, the `caught` signals do not end this process."""
        self.events = select.poll()
        """The descriptors that `wait` watches."""
        self.ended_at: float | None = None
        """When the rank ended, by `time.monotonic`, if it did so before `stop_watching`."""
        self.signals_received: set[int] = set()
        """Those of the `caught` signals that this process has had."""
        self._tripwire, own_cpus = Tripwire(), os.sched_getaffinity(0)
        self._clock, rank_clock = os.pipe()
        self.binding_error = binding.bind(plan)
        """Why the rank's memory could not be bound."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.pid = os.fork()
        if not self.pid:
            try:
                self._tripwire.start_session()
                become(command, rank_clock, caught)
            finally:
                os._exit(NOT_EXECUTABLE)
        os.sched_setaffinity(0, own_cpus)
        for descriptor in (*command.outputs, rank_clock):
            os.close(descriptor)
        self._woken = signals.wakeup_pipe()
        self.events.register(self._woken, select.POLLIN)
        signals.catch(caught, lambda number, _: self.signals_received.add(number))
        signal.signal(signal.SIGCHLD, lambda *_: self._note_deaths())
        self._note_deaths()

    def wait(self, seconds: float = CHECK_SECONDS) -> list[int]:
        """Return the ready descriptors of `events`, after `seconds` at most.

        A signal ends the wait too, and so does the end of the rank.
        """
        self._tripwire.cover_new_groups()
        ready = [number for number, _ in self.events.poll(1e3 * min(seconds, CHECK_SECONDS))]
        self._note_deaths()  # orphans that died while the rank was unreaped are still there
        if self._woken in ready:
            ready.remove(self._woken)
            os.read(self._woken, 4096)
        return ready

    def stop_watching(self) -> None:
        """Leave `ended_at` as it is, and reap no more orphans."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    @functools.cached_property
    def started_at(self) -> float | None:
        """When the rank's program was started, if it was. This waits until that is known."""
        return float(os.read(self._clock, 64) or 0) or None

    def reap(self) -> int:
        """Wait for the rank to end, and return its exit code, which is negative for a signal."""
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def _note_deaths(self) -> None:
        """Reap orphans, and note the rank's end but leave it unreaped, so that /proc still has it.

        As a signal handler, this reads the clock even while the supervisor is busy.
        """
        with contextlib.suppress(ChildProcessError):
            while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if dead.si_pid == self.pid:
                    self.ended_at = self.ended_at or time.monotonic()
                    return
                os.waitpid(dead.si_pid, 0)
