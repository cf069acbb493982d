"""Takes one rank's loop through a launch, in step with the other ranks."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from types import UnionType
from typing import Any

from expt.collectors import Observer
from expt.execution.messages import (
    Channel,
    Finish,
    GiveUp,
    Go,
    Message,
    Offer,
    Paused,
    Ready,
    Stop,
    Timed,
    Turn,
    Waiting,
)
from expt.execution.rank.idleness import GRACE_MS, Idleness
from expt.execution.rank.script_turns import ScriptTurns
from expt.workloads.loop import Loop


class _GivenUp(Exception):
    pass


@dataclass
class Pacer:
    """Holds a loop at the coordinator's barriers, gives it its turns, and observes its window."""

    loop: Loop
    channel: Channel
    observe: Callable[[], Observer]
    """Starts the observation of the window."""
    is_profiled: bool = False
    offer: Callable[[], Offer] | None = None
    """Describes the warm rank to the scheduler of turns, if it may take turns."""
    script: ScriptTurns | None = None
    """Stops and starts the loop, if that is a script's."""
    on_paused: Callable[[], None] = lambda: None
    """Called after the loop's last step, before any rank is told to finish."""
    observer: Observer | None = None
    was_cut_short: bool = False
    """Whether it was stopped because another rank's loop had failed."""

    def run(self) -> Iterator[None]:
        """Yield whenever it has to wait for the loop or the coordinator, until the rank may end.

        Raises EOFError if the coordinator hangs up.
        """
        try:
            yield from self._measure()
        except _GivenUp:
            self.was_cut_short = not self.loop.has_failed()
        yield from self._barrier(self.loop.pause, self._paused, Finish)

    def _measure(self) -> Generator[None, None, None]:
        loop, turn = self.loop, Turn(1.0)
        go = yield from self._barrier(loop.warm_up, lambda: Ready(loop.step_seconds), Go)
        loop.step_seconds = go.slowest_step_seconds
        if self.offer and self.script:
            turn = yield from self._offer_script(self.script, self.offer)
        elif self.offer:
            turn = yield from self._barrier(loop.pause, self.offer, Turn)
        observer = self.observer = self.observe()
        if not loop.runs_by_itself:  # no rank's clock is to run while another still reads /proc
            yield from self._barrier(lambda: True, Ready, Go)

        def close_window() -> Timed:
            observer.stop()
            return Timed()

        if turn.is_one_of_several and self.script:
            return (yield from self._take_script_turns(self.script, observer))
        if turn.is_one_of_several:
            yield from self._take_turns(turn, observer)
        else:
            yield from self._barrier(lambda: loop.run(1.0), close_window, Stop)
        observer.stop()
        if self.is_profiled:
            observer.observation()  # the profiler's memory and threads are not the rank's
            yield from self._barrier(loop.trace, Timed, Stop)
        elif loop.can_be_hurried:
            go = yield from self._barrier(lambda: True, lambda: Ready(*loop.progress()), Go)
            hurry = functools.partial(loop.hurry, go.slowest_step_seconds, go.most_steps_taken)
            yield from self._barrier(hurry, Timed, Stop)

    def _take_turns(self, turn: Turn | Stop, observer: Observer) -> Iterator[None]:
        idleness = Idleness()
        while isinstance(turn, Turn):
            yield from self._barrier(functools.partial(self.loop.run, turn.share), Timed, Stop)
            while not self.loop.pause():
                yield
            observer.pause()
            self.channel.send(idleness.report)
            is_back_at_once = self.channel.is_readable(GRACE_MS)
            with contextlib.nullcontext() if is_back_at_once else idleness.watching():
                turn = yield from self._answer(Turn | Stop)
            observer.resume()

    def _offer_script(
        self, script: ScriptTurns, offer: Callable[[], Offer]
    ) -> Generator[None, None, Turn]:
        def frozen_offer() -> Offer:
            script.freeze()
            script.note_second_stop()
            return offer()

        go = yield from self._barrier(lambda: True, lambda: Ready(*script.pace()), Go)
        script.stop_soon(go.slowest_step_seconds, go.most_steps_taken)
        yield from self._barrier(script.is_stopped, Ready, Go)
        script.stop_again()
        turn: Turn = yield from self._barrier(script.is_stopped, frozen_offer, Turn)
        if not turn.is_one_of_several:
            script.release()
        return turn

    def _take_script_turns(
        self, script: ScriptTurns, observer: Observer
    ) -> Generator[None, None, None]:
        """Time the window and hurry through the job, all in turns."""
        loop, turn = self.loop, Turn(1.0)
        is_done: Callable[[], bool] | None = None

        def is_turn_over() -> bool:
            loop.run(1.0)
            return script.is_stopped() or bool(is_done and is_done())

        while isinstance(turn, Turn):
            script.begin_turn()
            go = yield from self._barrier(
                is_turn_over, lambda: Ready(*loop.progress(), loop.run(1.0)), Go
            )
            script.freeze()
            observer.pause()
            if go.are_all_timed and not is_done:
                observer.stop()
                is_done = functools.partial(
                    loop.hurry, go.slowest_step_seconds, go.most_steps_taken
                )
            self.channel.send(Waiting(is_done=bool(is_done and is_done())))
            turn = yield from self._answer(Turn | Stop)
            observer.resume()

    def _paused(self) -> Paused:
        self.on_paused()
        return Paused()

    def _barrier(
        self, stage: Callable[[], bool], report: Callable[[], Message], answer: type | UnionType
    ) -> Generator[None, None, Any]:
        """Complete a stage, report that, and return the coordinator's answer.

        Where one rank sets the pace for all, the answer may come before the stage is complete.
        """
        while not (message := self._received(answer)):
            if stage():
                self.channel.send(report())
                return (yield from self._answer(answer))
            yield
        return message

    def _answer(self, kind: type | UnionType) -> Generator[None, None, Any]:
        while not (message := self._received(kind)):
            yield
        return message

    def _received(self, kind: type | UnionType) -> Any:
        """Return a message of this kind if one has come. Raises _GivenUp if any loop has failed."""
        may_give_up = kind is not Finish
        while self.channel.is_readable():
            message = self.channel.receive()
            if isinstance(message, kind):
                return message
            if may_give_up and isinstance(message, GiveUp):
                raise _GivenUp
        if may_give_up and self.loop.has_failed():
            self.channel.send(GiveUp())
            raise _GivenUp
        return None
