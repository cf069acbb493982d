"""The pacer, with a loop, a coordinator and an observer that the test plays. No time passes."""

from collections import deque

import pytest

from expt.execution.messages import (
    Finish,
    GiveUp,
    Go,
    Offer,
    Paused,
    Ready,
    Stop,
    Timed,
    Turn,
    Waiting,
)
from expt.execution.rank.pacer import Pacer
from expt.workloads.loop import Loop

OFFER = Offer(1.0, 0.01, {}, {})


class Rank(Loop):
    """A pacer's loop, channel and observer at once, which logs what it is asked to do."""

    def __init__(self, runs_by_itself=False, unfinished=(), **options):
        self.runs_by_itself, self.step_seconds = runs_by_itself, 0.25
        self.unfinished, self.is_broken = set(unfinished), False
        self.log, self.inbox = [], deque()
        self.pacer = Pacer(self, self, lambda: Observed(self.log), **options)
        self.pacing = self.pacer.run()

    def told(self, *messages):
        """What it does on these messages, until it has to wait again."""
        self.inbox.extend(messages)
        self.log.clear()
        if next(self.pacing, "ended"):
            self.log.append("ended")
        return self.log

    def _stage(self, name, shown=None):
        self.log.append(shown or name)
        return name not in self.unfinished

    def warm_up(self):
        return self._stage("warm up")

    def run(self, share):
        return self._stage("run", f"run {share}")

    def trace(self):
        return self._stage("trace")

    def pause(self):
        return self._stage("pause")

    def has_failed(self):
        return self.is_broken

    def send(self, message):
        self.log.append(Waiting if isinstance(message, Waiting) else message)

    def is_readable(self, milliseconds=0):
        return bool(self.inbox)

    def receive(self):
        return self.inbox.popleft()


class Observed:
    """Logs each change of the observer's state."""

    def __init__(self, log):
        self.log, self.is_stopped = log, False
        log.append("observe")

    def pause(self):
        self.log.append("look away")

    def resume(self):
        self.log.append("look again")

    def stop(self):
        self.log.extend([] if self.is_stopped else ["stop observing"])
        self.is_stopped = True

    def observation(self):
        self.log.append("collect")


def test_steps_start_together_and_only_their_window_is_observed():
    rank = Rank()
    assert rank.told() == ["warm up", Ready(0.25)]
    assert rank.told() == []
    assert rank.told(Go(0.5)) == ["observe", Ready()]
    assert rank.step_seconds == 0.5
    assert rank.told(Go()) == ["run 1.0", "stop observing", Timed()]
    assert rank.told() == []
    assert rank.told(Stop()) == ["pause", Paused()]
    assert rank.told(Finish()) == ["ended"]


def test_a_program_is_asked_until_each_stage_is_complete_and_frozen_before_it_says_so():
    rank = Rank(runs_by_itself=True, unfinished={"warm up", "run", "pause"})
    rank.pacer.on_paused = lambda: rank.log.append("freeze")
    assert rank.told() == rank.told() == ["warm up"]
    rank.unfinished.remove("warm up")
    assert rank.told() == ["warm up", Ready(0.25)]
    assert rank.told(Go()) == ["observe", "run 1.0"]
    rank.unfinished.remove("run")
    assert rank.told() == ["run 1.0", "stop observing", Timed()]
    assert rank.told(Stop()) == ["pause"]
    rank.unfinished.remove("pause")
    assert rank.told() == ["pause", "freeze", Paused()]


def test_a_rank_that_sets_no_pace_follows_the_others_and_ignores_repeated_answers():
    rank = Rank(runs_by_itself=True, unfinished={"warm up", "run"})
    assert rank.told(Go(), Go()) == ["observe", "run 1.0"]
    assert rank.told(Stop(), Stop()) == ["stop observing", "pause", Paused()]
    assert rank.told(Finish()) == ["ended"]


def test_between_its_turns_a_rank_is_paused_and_not_observed():
    rank = Rank(offer=lambda: OFFER)
    rank.told()
    assert rank.told(Go()) == ["pause", OFFER]
    assert rank.told(Turn(0.5, is_one_of_several=True)) == ["observe", Ready()]
    assert rank.told(Go()) == ["run 0.5", Timed()]
    assert rank.told(Stop()) == ["pause", "look away", Waiting]
    assert rank.told(Turn(1.0, is_one_of_several=True)) == ["look again", "run 1.0", Timed()]
    assert rank.told(Stop()) == ["pause", "look away", Waiting]
    assert rank.told(Stop()) == ["look again", "stop observing", "pause", Paused()]


def test_a_rank_that_is_left_out_of_the_turns_is_timed_in_one_piece():
    rank = Rank(offer=lambda: OFFER)
    rank.told(Go(), Turn(1.0))
    assert rank.told(Go()) == ["run 1.0", "stop observing", Timed()]
    assert rank.told(Stop()) == ["pause", Paused()]


def test_the_profiler_starts_after_every_ranks_window_and_is_not_observed():
    rank = Rank(runs_by_itself=True, is_profiled=True)
    assert rank.told(Go()) == ["observe", "run 1.0", "stop observing", Timed()]
    assert rank.told(Stop()) == ["collect", "trace", Timed()]
    assert rank.told(Stop()) == ["pause", Paused()]


@pytest.mark.parametrize("so_far", [(), (Go(),)], ids=["warming up", "in the window"])
@pytest.mark.parametrize("unfinished", [(), ("warm up", "run")], ids=["waiting", "working"])
def test_a_failed_loop_has_every_rank_pause_at_once_and_only_it_is_blamed(so_far, unfinished):
    failed, peer = (Rank(runs_by_itself=True, unfinished=unfinished) for _ in range(2))
    failed.told(*so_far)
    peer.told(*so_far)
    failed.is_broken = True
    assert failed.told() == [GiveUp(), "pause", Paused()]
    assert peer.told(GiveUp()) == ["pause", Paused()]
    assert failed.told(GiveUp(), Finish()) == peer.told(Finish()) == ["ended"]
    assert (failed.pacer.was_cut_short, peer.pacer.was_cut_short) == (False, True)
