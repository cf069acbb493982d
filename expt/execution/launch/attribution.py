"""Finding why a launch failed. When one rank fails its peers do too, and only one is the cause."""

import signal
from dataclasses import replace
from pathlib import Path

from expt.errors import FailureKind
from expt.execution.launch.coordinator import LaunchLog, RankState
from expt.execution.rank import logs
from expt.lines import last_lines
from expt.store.records import Failure

_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}
# The others explain themselves, and the output before them would only mislead.
_SHOWN_WITH_OUTPUT = (
    FailureKind.EXIT_STATUS,
    FailureKind.SIGNAL,
    FailureKind.TIMEOUT,
    FailureKind.NOT_STARTED,
    FailureKind.NO_MATCH,
)


def first_failure(log: LaunchLog, size: int) -> Failure | None:
    """The failure that caused the others, or None if all `size` ranks ended well."""
    if log.failure:
        return log.failure
    if failed := [state for state in log.ranks.values() if state.failed_at]:
        return _failure_of(min(failed, key=_likely_cause_first))
    if sum(bool(state.exited) for state in log.ranks.values()) < size:
        return Failure(FailureKind.LOST, "not every rank reported its end")
    return None


def with_last_lines(failure: Failure, folder: Path) -> Failure:
    """Add the end of the rank's log from a launch's `folder` of logs, where that helps."""
    if failure.kind not in _SHOWN_WITH_OUTPUT:
        return failure
    lines = last_lines(logs.path_of(folder, failure.rank or 0))
    return replace(failure, last_lines=tuple(lines))


def _likely_cause_first(state: RankState) -> tuple[bool, bool, float]:
    """A sort key that puts the rank which most likely caused a failure first.

    A rank that we killed is never the cause. A crash comes before an exception or an exit status,
    which its peers may report sooner than its supervisor can. Else the earliest comes first.
    """
    was_killed = bool(state.exited and state.exited.killed_by_supervisor)
    died_of_signal = bool(state.exited and state.exited.code < 0 and not was_killed)
    has_crashed = (state.is_lost or died_of_signal) and not state.failed
    return was_killed and not state.failed, not has_crashed, state.failed_at or 0


def _failure_of(state: RankState) -> Failure:
    rank, end = state.join.rank, state.exited
    if state.failed:
        return Failure(state.failed.kind, f"rank {rank}: {state.failed.cause}", rank)
    if end is None:
        kind = FailureKind.LOST
        fate = "was lost: the process that watched it was killed, or its node failed"
    elif end.interrupted:
        kind, fate = FailureKind.INTERRUPTED, "was told to end, by a signal from outside"
    elif end.out_of_memory:
        kind, fate = FailureKind.OUT_OF_MEMORY, "ran out of memory and was killed by SIGKILL"
    elif end.code < 0:
        name = _SIGNAL_NAMES.get(-end.code, f"signal {-end.code}")
        kind, fate = FailureKind.SIGNAL, f"was killed by {name}"
    else:
        kind, fate = FailureKind.EXIT_STATUS, f"exited with status {end.code}"
    return Failure(kind, f"rank {rank} {fate}", rank)
