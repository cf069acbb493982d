"""Supervising a rank of `expt exec`: it keeps the user's streams, and signals are passed on to it.

mpiexec and srun run this module and never the rank itself, because both answer SIGTERM, or one
rank's exit, by killing ranks that are still saving.
"""

import contextlib
import os
import select
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from expt import signals
from expt.config import deferred
from expt.execution.messages import Channel, Exited, Message, RealRankSpec, Signal
from expt.execution.rank import binding, process, supervisor, watcher
from expt.execution.rank.process import Command, RankProcess
from expt.hardware import proc
from expt.placement import environment

ENDING = (*signals.ENDING, signal.SIGQUIT)
"""The signals that ask a job to end. They go to a rank's whole process group."""
PRIVATE = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH, signal.SIGALRM)
"""The signals that go to the rank's first process alone, as they could kill its workers."""

_SAVING_POLL_SECONDS = 0.1
"""How often a dead rank's group is checked: the end of another's child sends us no signal."""


def become(spec: RealRankSpec, if_not_started: Callable[[], None]) -> NoReturn:
    """Replace this process with the rank, which then has no supervisor."""
    command = replace(_command(spec), if_not_started=if_not_started)
    with watcher.beside(spec.plan, spec.launch, command.variables, is_lone=True) as variables:
        _warn_of_binding(spec, binding.bind(spec.plan))
        clock = os.open(os.devnull, os.O_WRONLY)
        process.become(replace(command, variables=variables), clock)


def run(channel: Channel, spec: Message, _: contextlib.ExitStack) -> None:
    """Run the rank until the other end hangs up. What it leaves running may serve its peers."""
    assert isinstance(spec, RealRankSpec)
    command, was_asked = _command(spec), False
    with watcher.beside(spec.plan, spec.launch, command.variables, is_lone=False) as variables:
        rank = RankProcess(spec.plan, replace(command, variables=variables), (*ENDING, *PRIVATE))
        rank.events.register(channel.socket, select.POLLIN)
        _warn_of_binding(spec, rank.binding_error)
        while not rank.ended_at:
            was_asked |= _pass_signals_on(channel, rank)
            rank.wait()
    code = rank.reap()
    was_asked |= _pass_signals_on(channel, rank)
    # Slurm signals the rank as well as its supervisor, so those signals are not passed on.
    was_asked |= not rank.signals_received.isdisjoint(ENDING)
    # A wrapper such as `sh run.sh` dies at once, while the program under it still saves.
    while was_asked and proc.has_members(rank.pid):
        _pass_signals_on(channel, rank)
        rank.wait(_SAVING_POLL_SECONDS)
    channel.send(Exited(code, interrupted=was_asked))
    while True:
        if rank.wait():
            channel.read()


def _command(spec: RealRankSpec) -> Command:
    argv, variables = deferred.filled((spec.argv, spec.variables), spec.launch, os.environ)
    variables = environment.merged(os.environ | {"PWD": spec.directory}, variables)
    stdin = os.devnull if spec.plan.rank else None
    return Command(spec.argv[0], argv, variables, spec.directory, stdin)


def _pass_signals_on(channel: Channel, rank: RankProcess) -> bool:
    """Deliver the signals that `expt exec` has sent. Return whether any asks the rank to end."""
    is_asked = False
    while channel.is_readable():
        # Until its program has started, the rank may have no process group to signal.
        if isinstance(message := channel.receive(), Signal) and rank.started_at:
            is_asked |= message.number in ENDING
            with contextlib.suppress(ProcessLookupError):
                (os.kill if message.number in PRIVATE else os.killpg)(rank.pid, message.number)
    return is_asked


def _warn_of_binding(spec: RealRankSpec, error: str | None) -> None:
    if error:
        text = f"warning: the memory of rank {spec.plan.rank} could not be bound: {error}."
        print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    supervisor.main(run)
