"""How a job is hurried after its window, and for how long. It is pure."""

import math

from expt.hook._expt_hook import protocol
from expt.rehearsal.process import Candidate

_RUN_WINDOWS, _PASS_WINDOWS, _ENOUGH_WINDOWS = 0.3, 2.0, 4.0
"""In windows: a run of steps, all runs of one pass, and the time in which parts may repeat."""
_FEWEST_CALLS, _MOST_STOPS = 2, 5
_NOTICE_SECONDS = 1.0
"""How far ahead ranks agree to begin. The hook reports and listens four times a second."""
_NOTABLE_SHARE = 0.05
_LONGEST_SECONDS, _LONGEST_CALLS = 45.0, 20


def call_seconds(leader: Candidate) -> float:
    """Return the time from one call of the loop's source to the next, in its window."""
    assert leader.loop.window
    return leader.loop.window.seconds / sum(step.calls for step in leader.loop.window.steps)


def plan(leader: Candidate, window: float, seconds: float, calls: int | None) -> protocol.Hurry:
    """Return the plan for calls of so many `seconds`. With `calls`, the most that any rank of the
    job has made, every rank gets the same."""
    period = leader.loop.period
    run = period * math.ceil(max(_RUN_WINDOWS * window / seconds, _FEWEST_CALLS) / period)
    stops = min(max(round(_PASS_WINDOWS * window / (run * seconds)), 1), _MOST_STOPS)
    first = 0 if calls is None else calls + math.ceil(_NOTICE_SECONDS / seconds) + _FEWEST_CALLS
    return protocol.Hurry(leader.number, first, run, stops, seconds)


def has_enough(leader: Candidate, window: float, elapsed: float) -> bool:
    """Return whether a job has been hurried far enough, or can be waited for no longer."""
    timeline = leader.timeline
    if timeline.is_complete or leader.process.has_ended:
        return True
    if timeline.has_each_part and not _rests_on_first_change(leader):
        return elapsed > _ENOUGH_WINDOWS * window
    return elapsed > _LONGEST_SECONDS + _PASS_WINDOWS * window + _LONGEST_CALLS * call_seconds(
        leader
    )


def _rests_on_first_change(leader: Candidate) -> bool:
    """Return whether only one change of epoch was seen, and a costly one. It may never be again."""
    if len(changes := leader.timeline.epoch_changes) != 1:
        return False
    parts = changes[0].cost.parts
    steps = changes[0].position.places[-1].left or leader.process.calls[leader.number]
    seconds = parts.get("epoch change", 0.0) + parts.get("between epochs", 0.0)
    return seconds > _NOTABLE_SHARE * steps * call_seconds(leader)
