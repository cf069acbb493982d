"""The process beside each rank: it binds and starts the rank, keeps its output, reports its end,
and leaves nothing of it behind. `python -m expt.execution.rank.supervisor` is what mpiexec and srun
start; a fork server calls `supervise`.
"""

import contextlib
import os
import pty
import select
import signal
import sys
import time
import tty
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import msgspec

from expt import collectors, frameworks, redaction, signals
from expt.config import deferred, schema
from expt.errors import BadInput, FailureKind
from expt.execution import network
from expt.execution.messages import (
    ENDPOINT_VARIABLE,
    Channel,
    Endpoint,
    Exited,
    Failed,
    Hello,
    RankSpec,
)
from expt.execution.rank import binding, leftovers, own_tracking, profiling
from expt.execution.rank.logs import Log
from expt.execution.rank.program import ProgramMonitor
from expt.frameworks.base import Facts
from expt.hardware import proc, syscalls
from expt.hardware.tripwire import CHECK_SECONDS, Tripwire
from expt.placement import environment
from expt.sandbox import node_folder
from expt.sandbox.confinement import Confinement
from expt.workloads.programs import Program

RunWarmRank = Callable[[Channel, RankSpec], NoReturn]

SPEC_VARIABLE = "EXPT_RANK_SPEC"


def supervise(endpoint: Endpoint, run_warm_rank: RunWarmRank | None = None) -> None:
    syscalls.adopt_orphans()
    rank = endpoint.rank
    if rank is None:
        rank = environment.own_rank(os.environ, endpoint.rank_variables)
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        channel = Channel.connect(endpoint)
        host = channel.socket.getsockname()[0] if endpoint.port else "127.0.0.1"
        held, address = network.free_port(host)
        with held:  # until every rank has one, so that no two are offered the same port
            cpus = tuple(sorted(os.sched_getaffinity(0)))
            channel.send(Hello(endpoint.token, rank, os.getpid(), cpus, address))
            spec = channel.receive()
        assert isinstance(spec, RankSpec)
        try:
            confinement = None
            if spec.scratch:  # held until all ranks have ended, as they share its memory
                folder = stack.enter_context(node_folder.held(spec.scratch.token))
                confinement = Confinement(spec.scratch, folder, rank)
            channel.send(_Supervisor(channel, _resolved(spec), run_warm_rank, confinement).run())
        except (OSError, BadInput) as error:
            channel.send(Failed(FailureKind.NOT_STARTED, f"could not be started: {error}"))
        finally:
            proc.kill_children()
        # Leaving now would make mpiexec kill the other supervisors before they have reported.
        while True:
            channel.read()


def preload() -> None:
    """Import what a supervisor loads on demand, so that a fork server's forks need not."""
    collectors.load()
    frameworks.every()


def _resolved(spec: RankSpec) -> RankSpec:
    """`spec` with its secrets and `${launch.*}` filled in."""
    parts = spec.config, spec.variables, msgspec.to_builtins(spec.program)
    config, variables, program = deferred.filled(parts, spec.launch, os.environ)
    program = program and msgspec.convert(program, Program)
    return msgspec.structs.replace(spec, config=config, variables=variables, program=program)


class _Supervisor:
    def __init__(
        self,
        channel: Channel,
        spec: RankSpec,
        run_warm_rank: RunWarmRank | None,
        confinement: Confinement | None,
    ) -> None:
        self._channel, self._spec, self._run_warm_rank = channel, spec, run_warm_rank
        config = schema.from_tree(spec.config)
        self._confinement, self._writable = confinement, config.workload.writable_paths()
        self._framework = frameworks.for_trial(config)
        self._monitor = ProgramMonitor(channel, spec, config) if spec.program else None
        self._announced: Facts = {}
        self._tripwire = Tripwire()
        self._pid, self._ended_at, self._is_interrupted = 0, 0.0, False

    def run(self) -> Exited:
        monitor, secrets = self._monitor, redaction.known(os.environ | self._spec.variables)
        listeners: list[Callable[[str], None]] = [self._read_announcements]
        listeners += [monitor.watcher.read_line] if monitor else []
        log = Log(self._spec.log, secrets, listeners)
        is_terminal = monitor and monitor.watcher.needs_terminal
        out, rank_out = _raw_terminal() if is_terminal else os.pipe()
        (err, rank_err), (clock, rank_clock) = os.pipe(), os.pipe()
        oom_kills = proc.oom_kills()
        binding_error = self._start(rank_out, rank_err, rank_clock)

        self._watch(log, {out, err})
        is_measured = bool(monitor and monitor.is_complete)
        is_abandoned = not self._ended_at and not is_measured
        if monitor and self._ended_at:
            monitor.sample()  # a process's mask can be read until it is reaped
        code = self._reap()
        left_running = None
        if monitor and self._ended_at and not code:
            left_running = leftovers.wait_for((out, err), lambda s: log.pump_any((out, err), s))
        proc.kill_children()
        observation = monitor.observation() if monitor and not is_abandoned else None
        log.is_cut_off = not self._ended_at
        log.drain((out, err))
        if self._confinement:
            self._report_on_writes(self._confinement, code)

        ended_at = self._ended_at or time.monotonic()
        was_killed_by_kernel = code == -signal.SIGKILL and bool(self._ended_at)
        reading = monitor.watcher.finish() if monitor else None
        if monitor and observation and self._spec.trace:
            steps = monitor.watcher.traced_steps()
            profiling.store_profile(steps, self._framework, Path(self._spec.trace))
        return Exited(
            code=0 if is_measured else code,
            seconds=ended_at - float(os.read(clock, 64) or ended_at),
            killed_by_supervisor=is_abandoned and not self._is_interrupted,
            interrupted=self._is_interrupted,
            out_of_memory=was_killed_by_kernel and proc.oom_kills() > oom_kills,
            memory_binding_error=binding_error,
            log_errno=log.errno,
            announced=self._announced,
            observation=observation,
            reading=reading,
            left_running=left_running,
        )

    def _report_on_writes(self, confinement: Confinement, code: int) -> None:
        if cause := confinement.refusal(code):
            self._channel.send(Failed(FailureKind.HARMFUL, cause))
        elif self._monitor:
            watcher = self._monitor.watcher
            confinement.note_start(watcher.first_step_at(), watcher.first_figure_at())

    def _read_announcements(self, line: str) -> None:
        self._framework.read_output(line, self._announced)

    def _start(self, out: int, err: int, clock: int) -> str | None:
        """Fork the rank, which inherits its binding. Returns why its memory could not be bound."""
        own_cpus, variables = os.sched_getaffinity(0), self._environment()
        binding_error = binding.bind(self._spec.plan)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._pid = os.fork()
        if not self._pid:
            self._become_rank(variables, out, err, clock)
        os.sched_setaffinity(0, own_cpus)
        if self._confinement:
            self._confinement.guard()
        for descriptor in (out, err, clock):
            os.close(descriptor)
        return binding_error

    def _watch(self, log: Log, streams: set[int]) -> None:
        """Return when the rank has ended or been measured, the coordinator has hung up, or a
        signal says to stop."""
        monitor, connection = self._monitor, self._channel.socket.fileno()
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: self._note_deaths())
        signals.on_ending(lambda *_: setattr(self, "_is_interrupted", True))
        self._note_deaths()
        events = select.poll()
        # A rank that runs our own steps reads the connection itself.
        events.register(connection, select.POLLIN if monitor else select.POLLRDHUP)
        for source in (*streams, woken, *(monitor.watcher.descriptors() if monitor else ())):
            events.register(source, select.POLLIN)
        is_over = False
        while not (self._ended_at or self._is_interrupted or is_over):
            self._tripwire.cover_new_groups()
            patience = min(monitor.seconds_to_wait() if monitor else CHECK_SECONDS, CHECK_SECONDS)
            for source, _ in events.poll(1e3 * patience):
                if source == connection:
                    is_over = not (monitor and monitor.read_coordinator())
                elif source == woken:
                    os.read(woken, 4096)
                elif source in streams and not log.pump(source):
                    events.unregister(source)
            if monitor and not self._ended_at:
                monitor.update()
                is_over |= monitor.is_complete
            is_over |= bool(self._confinement and self._confinement.refusal())
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def _note_deaths(self) -> None:
        """Runs as a signal handler, so the clock is read even in the middle of a sample."""
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while not self._ended_at and (dead := os.waitid(os.P_ALL, 0, flags)):
            if dead.si_pid == self._pid:
                self._ended_at = time.monotonic()
            else:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(dead.si_pid, 0)

    def _reap(self) -> int:
        """Kill the rank if it still runs, and return its exit code."""
        if not self._ended_at:
            proc.freeze_descendants()  # or a wrapper could go on to its next command
            if self._confinement:
                self._confinement.note_open_files()
            os.kill(self._pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def _become_rank(self, variables: dict[str, str], out: int, err: int, clock: int) -> NoReturn:
        program = self._spec.program
        try:
            self._tripwire.start_session()
            os.dup2(out, 1)
            os.dup2(err, 2)
            os.chdir(self._spec.directory)
            stdin = os.path.expanduser(program.stdin) if program and program.stdin else os.devnull
            os.dup2(os.open(stdin, os.O_RDONLY), 0)
            os.environ.clear()
            os.environ.update(variables)
            if self._confinement:
                self._confinement.enter(program.argv[0] if program else None)
            if self._run_warm_rank:
                os.close(clock)
                self._run_warm_rank(self._channel, self._spec)
            argv = program.argv if program else self._cold_rank_argv()
            for number in (signal.SIGPIPE, signal.SIGXFSZ, *signals.ENDING):
                signal.signal(number, signal.SIG_DFL)
            os.write(clock, repr(time.monotonic()).encode())
            os.execvp(argv[0], argv)
        except (OSError, ValueError) as error:
            name = program.argv[0] if program else "it"
            os.write(2, f"expt could not start {name}: {error}\n".encode(errors="replace"))
        finally:
            os._exit(127)

    def _environment(self) -> dict[str, str]:
        defaults = {} if self._monitor else self._framework.rank_defaults
        variables = environment.applied(os.environ, {**defaults, **self._spec.variables})
        variables = own_tracking.applied(variables, self._spec.tags, self._spec.variables)
        variables |= self._monitor.watcher.variables(variables) if self._monitor else {}
        spec = self._spec
        if not (self._confinement and spec.scratch):
            return variables
        variables = own_tracking.of_rehearsal(
            variables, spec.scratch.direct, self._writable, spec.directory
        )
        own = [spec.launch["dir"], *map(os.path.dirname, filter(None, [spec.log, spec.trace]))]
        return self._confinement.environment(variables, spec.directory, [*own, *self._writable])

    def _cold_rank_argv(self) -> tuple[str, ...]:
        connection = self._channel.socket
        connection.set_inheritable(True)
        os.environ[SPEC_VARIABLE] = msgspec.json.encode(self._spec).decode()
        return sys.executable, "-P", "-m", "expt.execution.rank.main", str(connection.fileno())


def _raw_terminal() -> tuple[int, int]:
    """The two ends of a pseudo-terminal that passes bytes on unchanged."""
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    return ours, theirs


if __name__ == "__main__":
    supervise(msgspec.json.decode(os.environ.pop(ENDPOINT_VARIABLE), type=Endpoint))
