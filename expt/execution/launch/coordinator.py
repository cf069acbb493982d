"""Coordinating one launch's ranks: their specs, the barriers, and the first failure.

Only durations cross the socket, so the machines' clocks need not agree.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from expt.errors import FailureKind
from expt.execution import messages
from expt.execution.launch.server import RankServer, RankSpecs
from expt.execution.messages import Exited, Failed, Join, Measured, Message, Offer, Waiting
from expt.execution.turns.scheduler import Participant
from expt.store.records import Failure

START_SECONDS = 300.0
"""The longest that a launch's supervisors may take to start."""

# After one rank fails, its peers fail too. A moment's wait shows which was the cause.
_GRACE_SECONDS = 0.3
# A killed rank with a large heap takes a while to go.
_SHUTDOWN_SECONDS = 60.0
_BarrierMessage = messages.Ready | messages.Timed | messages.Paused | Offer | Waiting


@dataclass
class RankState:
    """All that the coordinator has heard of one rank."""

    join: Join
    measured: Measured | None = None
    failed: Failed | None = None
    exited: Exited | None = None
    is_lost: bool = False
    """Its connection closed before its supervisor had reported its end."""
    failed_at: float | None = None


@dataclass
class LaunchLog:
    """All that the coordinator has heard of one launch."""

    ranks: dict[int, RankState] = field(default_factory=dict)
    failure: Failure | None = None
    """A failure that is no single rank's."""


class Coordinator:
    """Starts one launch's ranks, holds them at their barriers, and keeps their reports."""

    def __init__(
        self,
        address: str | None,
        size: int,
        pacing_ranks: int | None = None,
        ports: Sequence[int] = (),
        participant: Participant | None = None,
    ) -> None:
        """Listen at `address` on one of `ports`, or with no address on a Unix socket.

        A window opens and closes once `pacing_ranks` say so, or all of them by default.
        With a `participant`, the ranks wait for their turns.
        """
        self._server = RankServer(address, ports, size, self._handle)
        self.endpoint = self._server.endpoint
        self.log, self._size, self._pacing_ranks = LaunchLog(), size, pacing_ranks or size
        self._at_barrier = defaultdict[type, dict[int, Message]](dict)
        self._ended: set[int] = set()
        self._failed_at: float | None = None
        self._participant = participant

    def run(
        self,
        rank_specs: RankSpecs,
        starter_failure: Callable[[], str | None],
        timeout: float | None,
        stop: threading.Event,
    ) -> None:
        """Wait for the ranks, start them, and return once all have ended or been killed."""
        deadline = time.monotonic() + START_SECONDS
        while not self._server.has_started:
            cause = None if self._server.poll() else starter_failure()
            if self._server.is_misnumbered:
                cause = "the ranks were not numbered as planned; check launcher.mpiexec"
            elif time.monotonic() > deadline:
                cause = f"only {len(self.log.ranks)} of {self._size} ranks started"
            if cause:
                self.log.failure = Failure(FailureKind.NOT_STARTED, cause)
            if cause or self._ended or stop.is_set():
                return
            self._server.start_ranks_if_all_here(rank_specs)
        self._wait_for_ends(timeout, stop)
        self._shut_down(stop)

    def close(self) -> None:
        self._server.close()

    def _wait_for_ends(self, timeout: float | None, stop: threading.Event) -> None:
        start, participant = time.monotonic(), self._participant
        while len(self._ended) < self._size and not stop.is_set():
            now = time.monotonic()
            if participant and participant.is_dismissed:
                return
            if self._failed_at:
                if now > self._failed_at + _GRACE_SECONDS:
                    return
            elif timeout and now > start + timeout + (
                participant.waited_seconds if participant else 0
            ):
                cause = f"timed out after {timeout:g} s (measure.timeout, or the job's time limit)"
                self.log.failure = Failure(FailureKind.TIMEOUT, cause)
                return
            self._server.poll()

    def _shut_down(self, stop: threading.Event) -> None:
        """Hang up, which makes each supervisor kill its rank, and wait for their reports."""
        self._server.hang_up()
        deadline = time.monotonic() + (2 if stop.is_set() else _SHUTDOWN_SECONDS)
        while len(self._ended) < self._size and time.monotonic() < deadline:
            self._server.poll()

    def _handle(self, rank: int, message: Message | None) -> None:
        if isinstance(message, Join):
            self.log.ranks[rank] = RankState(message)
        state = self.log.ranks[rank]
        if message is None and not state.exited:
            state.is_lost = True
            self._ended.add(rank)
            self._note_failure(state)
        elif isinstance(message, _BarrierMessage):
            self._at_barrier[type(message)][rank] = message
            self._release_barriers()
        elif isinstance(message, messages.GiveUp):
            self._server.broadcast(message)
        elif isinstance(message, Measured):
            state.measured = message
        elif isinstance(message, Failed):
            state.failed = message
            self._note_failure(state)
        elif isinstance(message, Exited):
            state.exited = message
            self._ended.add(rank)
            has_result = state.measured or message.observation
            if message.code or message.interrupted or not has_result:
                self._note_failure(state)
            self._release_barriers()

    def _release_barriers(self) -> None:
        """Answer each barrier that enough ranks have reached. A rank that has ended counts."""
        for kind, arrived in self._at_barrier.items() if not self._failed_at else ():
            needed = self._size if kind is messages.Paused else self._pacing_ranks
            count = len(arrived) + sum(rank not in arrived for rank in self._ended)
            if arrived and count >= needed:
                answer = self._answer(list(arrived.values()))
                arrived.clear()
                if answer is not None:
                    self._server.broadcast(answer)

    def _answer(self, arrivals: list[Message]) -> Message | None:
        """Return what releases a barrier. For turns, that waits until one is due."""
        first = arrivals[0]
        if isinstance(first, Offer | Waiting):
            assert self._participant
            return self._participant.wait([x for x in arrivals if isinstance(x, Offer | Waiting)])
        if isinstance(first, messages.Ready):
            ready = [x for x in arrivals if isinstance(x, messages.Ready)]
            taken = [x.steps_taken for x in ready if x.steps_taken is not None]
            most = max(taken) if len(taken) == len(ready) else None
            return messages.Go(
                max(x.step_seconds for x in ready), most, all(x.is_timed for x in ready)
            )
        return messages.Stop() if isinstance(first, messages.Timed) else messages.Finish()

    def _note_failure(self, state: RankState) -> None:
        state.failed_at = state.failed_at or time.monotonic()
        self._failed_at = self._failed_at or state.failed_at
