"""Supervising a sweep's rank: its output is logged, it is measured, and a rehearsal is sandboxed.

mpiexec and srun run this module, and a fork server calls `run`.
"""

import contextlib
import functools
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

from expt import frameworks, redaction, signals
from expt.config import schema
from expt.errors import FailureKind
from expt.execution.messages import SPEC_VARIABLE, Channel, Exited, Failed, Message, RankSpec
from expt.execution.rank import leftovers, profiling, supervisor, variables
from expt.execution.rank.logs import Log
from expt.execution.rank.process import Command, RankProcess
from expt.execution.rank.program import ProgramMonitor
from expt.frameworks.base import Facts
from expt.hardware import proc
from expt.sandbox import node_folder
from expt.sandbox.confinement import Confinement

RunWarmRank = Callable[[Channel, RankSpec], NoReturn]


def run(
    channel: Channel, spec: Message, stack: contextlib.ExitStack, warm: RunWarmRank | None = None
) -> None:
    """Run the rank until it ends or has been measured. `warm` runs it in this Python's fork."""
    assert isinstance(spec, RankSpec)
    confinement = None
    if spec.scratch:  # held until all ranks have ended, as they share its memory
        folder = stack.enter_context(node_folder.held(spec.scratch.token))
        confinement = Confinement(spec.scratch, folder, spec.plan.rank)
    channel.send(_MeasuredRank(channel, variables.resolved(spec), confinement).run(warm))


class _MeasuredRank:
    def __init__(self, channel: Channel, spec: RankSpec, confinement: Confinement | None) -> None:
        self._channel, self._spec, self._confinement = channel, spec, confinement
        config = schema.from_tree(spec.config)
        self._framework = frameworks.for_trial(config)
        self._writable = config.workload.writable_paths()
        self._monitor = ProgramMonitor(channel, spec, config) if spec.program else None

    def run(self, warm: RunWarmRank | None) -> Exited:
        monitor, secrets = self._monitor, redaction.known(os.environ | self._spec.variables)
        announced: Facts = {}
        listeners: list[Callable[[str], None]] = [
            lambda line: self._framework.read_output(line, announced)
        ]
        listeners += [monitor.loop.read_line] if monitor else []
        log = Log(self._spec.log, secrets, listeners)
        is_terminal = monitor and monitor.loop.needs_terminal
        (out, rank_out), (err, rank_err) = _raw_terminal() if is_terminal else os.pipe(), os.pipe()
        oom_kills = proc.oom_kills()
        rank = RankProcess(self._spec.plan, self._command(rank_out, rank_err, warm), signals.ENDING)
        if self._confinement:
            self._confinement.guard()

        self._watch(rank, log, {out, err})
        has_ended, is_measured = bool(rank.ended_at), bool(monitor and monitor.is_complete)
        is_abandoned = not has_ended and not is_measured
        if not has_ended:
            self._kill(rank)
        elif monitor:
            monitor.sample()  # a process's mask can be read until it is reaped
        code = rank.reap()
        if monitor and has_ended and monitor.loop.was_derailed(code):
            is_measured = True
        left_running = None
        if monitor and has_ended and not code:
            left_running = leftovers.wait_for((out, err), lambda s: log.pump_any((out, err), s))
        proc.kill_children()
        observation = monitor.observer.observation() if monitor and not is_abandoned else None
        log.is_cut_off = not has_ended
        log.drain((out, err))
        if self._confinement:
            self._report_on_writes(self._confinement, code)

        ended_at = rank.ended_at or time.monotonic()
        reading = monitor.finish() if monitor else None
        if monitor and observation and self._spec.trace:
            steps = monitor.loop.traced_steps()
            profiling.store_profile(steps, self._framework, Path(self._spec.trace))
        return Exited(
            code=0 if is_measured else code,
            seconds=ended_at - (rank.started_at or ended_at),
            killed_by_supervisor=is_abandoned and not rank.signals_received,
            interrupted=bool(rank.signals_received),
            out_of_memory=has_ended and code == -signal.SIGKILL and proc.oom_kills() > oom_kills,
            memory_binding_error=rank.binding_error,
            log_errno=log.errno,
            announced=announced,
            observation=observation,
            reading=reading,
            left_running=left_running,
        )

    def _command(self, out: int, err: int, warm: RunWarmRank | None) -> Command:
        spec, program, confinement = self._spec, self._spec.program, self._confinement
        given = variables.of_rank(spec, {} if program else self._framework.rank_defaults)
        given |= self._monitor.loop.variables(given) if self._monitor else {}
        enter = None
        if confinement:
            given = variables.confined(given, spec, confinement, self._writable)
            enter = functools.partial(confinement.enter, program.argv[0] if program else None)
        connection = str(self._channel.socket.fileno())
        ours = (sys.executable, "-P", "-m", "expt.execution.rank.main", connection)
        if not (program or warm):
            self._channel.socket.set_inheritable(True)
            given[SPEC_VARIABLE] = msgspec.json.encode(spec).decode()
        argv = program.argv if program else ours
        return Command(
            argv[0],
            argv,
            given,
            spec.directory,
            stdin=os.path.expanduser(program.stdin) if program and program.stdin else os.devnull,
            outputs=(out, err),
            prepare=enter,
            run_in_place=functools.partial(warm, self._channel, spec) if warm else None,
        )

    def _watch(self, rank: RankProcess, log: Log, streams: set[int]) -> None:
        """Return when the rank has ended or been measured, the coordinator has hung up, or a
        signal says to stop."""
        monitor, connection = self._monitor, self._channel.socket.fileno()
        # A rank that runs our own steps reads the connection itself.
        rank.events.register(connection, select.POLLIN if monitor else select.POLLRDHUP)
        for source in (*streams, *(monitor.loop.descriptors() if monitor else ())):
            rank.events.register(source, select.POLLIN)
        is_over = False
        while not (rank.ended_at or rank.signals_received or is_over):
            for source in rank.wait(monitor.seconds_to_wait()) if monitor else rank.wait():
                if source == connection:
                    is_over = not monitor
                elif source in streams and not log.pump(source):
                    rank.events.unregister(source)
            if monitor and not rank.ended_at:
                is_over = not monitor.update()
            is_over |= bool(self._confinement and self._confinement.refusal())
        rank.stop_watching()

    def _kill(self, rank: RankProcess) -> None:
        proc.freeze_descendants()  # or a wrapper could go on to its next command
        if self._confinement:
            self._confinement.note_open_files()
        os.kill(rank.pid, signal.SIGKILL)

    def _report_on_writes(self, confinement: Confinement, code: int) -> None:
        if cause := confinement.refusal(code):
            self._channel.send(Failed(FailureKind.HARMFUL, cause))
        elif self._monitor:
            loop = self._monitor.loop
            confinement.note_start(loop.first_step_at(), loop.first_figure_at)


def _raw_terminal() -> tuple[int, int]:
    """Return the two ends of a pseudo-terminal that passes bytes on unchanged."""
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    return ours, theirs


if __name__ == "__main__":
    supervisor.main(run)
