"""Launches that are alive together and take turns. The job's thread schedules the turns, and each
launch has a thread of its own.

Exactly one launch works at any moment, be it starting, being timed or ending. So one that fails
is also cleared away before the next turn begins.
"""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from queue import SimpleQueue

from msgspec import structs

from expt.errors import FailureKind
from expt.execution.messages import Offer, Stop, Turn, Waiting
from expt.execution.turns import order
from expt.store.records import Failure, Interleaving

_ROOM_FOR_ANOTHER = 2.0
"""Another launch starts while this many times what the launches hold is still free."""
_CROWDED = 0.25
"""With less than this share of it free, the kernel may have swapped or spilled the last one."""
_FEWEST_RESTLESS_WAITS = 3
_NOTABLE_CPU_SHARE = 0.01
_TURNS_OVERHEAD = 1.5
_TOO_SHORT = "its window is too short to be cut into turns"
STALLED = "it did not reach the end of its turn, as its ranks take other steps"
RESTLESS = "it works while it waits, as a prefetching input or a spinning pool does"


class Participant:
    """One launch's link to the scheduler of its turns."""

    def __init__(self, is_forced: bool, joins_others: bool, is_script: bool = False) -> None:
        """A forced launch takes turns even where they may bias its figure."""
        self.is_forced, self.is_script = is_forced, is_script
        self.is_dismissed = False
        """Whether it was sent away, to be launched again. It then leaves no record."""
        self.was_crowded = False
        """Whether it failed for what other launches may have held. It too runs again."""
        self.is_in_group = joins_others
        self.waited_seconds = 0.0
        self.outcome = Interleaving()
        self.offer: Offer | None = None
        self._reports: SimpleQueue[Offer | Waiting | None] = SimpleQueue()
        self._answers: SimpleQueue[Turn | Stop | None] = SimpleQueue()

    def wait(self, reports: Sequence[Offer | Waiting]) -> Turn | Stop | None:
        """In the launch's thread, with each rank's report: wait for a turn, or for the word to wrap
        up. None if it is dismissed."""
        start = time.monotonic()
        self._reports.put(_merged(reports))
        answer = self._answers.get()
        self.waited_seconds += time.monotonic() - start
        return answer

    def must_run_again(self, failure: Failure | None) -> bool:
        """In the launch's thread, once it is over: return whether it is to leave no record."""
        # A script may also need a port, a lock or a GPU to itself.
        may_be_crowded = failure and (self.is_script or failure.kind == FailureKind.OUT_OF_MEMORY)
        self.was_crowded = bool(may_be_crowded) and self.is_in_group
        self.was_crowded |= failure is not None and STALLED in failure.cause
        return self.is_dismissed or self.was_crowded

    def leave(self) -> None:
        """In the launch's thread: nothing of it runs any more."""
        self._reports.put(None)

    def receive(self) -> Offer | Waiting | None:
        """In the job's thread: wait until the launch has stopped working. None if it has left."""
        return self._reports.get()

    def resume(self, answer: Turn | Stop | None) -> Offer | Waiting | None:
        """In the job's thread: let the launch work, and wait until it has stopped."""
        self.is_dismissed |= answer is None
        self._answers.put(answer)
        return self.receive()


class TurnScheduler:
    """Lets one of its participants work at a time."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._participants: list[Participant] = []
        self._held: Counter[str] = Counter()
        self._free: dict[str, int] = {}

    @property
    def is_empty(self) -> bool:
        return not self._participants

    def has_room(self) -> bool:
        """Return whether another launch should fit beside those that wait."""
        return self._has_free(_ROOM_FOR_ANOTHER)

    def seconds_needed(self) -> float:
        """Return about how long the launches that wait will take."""
        return _TURNS_OVERHEAD * sum(x.offer.window_seconds for x in self._participants if x.offer)

    def admit(self, participant: Participant) -> None:
        """Wait until a launch that has just been started is warm, and add it.

        One that has a reason to take no turns is timed at once, in one piece.
        """
        for other in self._participants:
            other.is_in_group = True
        if not isinstance(offer := participant.receive(), Offer):
            return
        participant.offer, before = offer, (self._held, self._free)
        self._held, self._free = self._held + Counter(offer.holds), self._free | offer.free
        if self._participants and not self._has_free(_CROWDED):
            participant.resume(None)
        elif offer.reason_to_exclude and not participant.is_forced:
            participant.outcome = Interleaving(left_out=offer.reason_to_exclude)
            participant.resume(Turn(1.0))
        else:
            self._participants.append(participant)
            return
        self._held, self._free = before

    def run_turns(self, why_alone: str) -> list[Participant]:
        """Have the launches take their turns, and end. `why_alone` is for a single one's record.

        Return those that biased the turns by working while they waited. None has ended then.
        """
        participants, biasing_launches = list(self._participants), list[Participant]()
        offers = [participant.offer for participant in participants if participant.offer]
        if len(participants) > 1 and offers[0].is_open_ended:
            self._run_until_done()
            return []
        counts = [order.turn_count(x.window_seconds, x.shortest_turn) for x in offers]
        if max(counts, default=1) == 1 or len(participants) == 1:
            self._run_in_one_piece(why_alone if len(participants) == 1 else _TOO_SHORT)
            return []
        waits: dict[Participant, Waiting] = {}
        for launch, share in order.sequence(counts):
            participant = participants[launch]
            if self._stop.is_set() or biasing_launches:
                return biasing_launches
            if participant not in self._participants:
                continue
            report = participant.resume(Turn(share, is_one_of_several=True))
            if not isinstance(report, Waiting):
                self._participants.remove(participant)
                continue
            waits[participant] = report
            if not participant.is_forced and _is_restless(report, offers[launch]):
                biasing_launches.append(participant)
        if not biasing_launches:
            self._wrap_up(participants, counts, waits)
        return biasing_launches

    def clear(self) -> None:
        """Dismiss the launches that still wait."""
        while self._participants:
            self._participants.pop().resume(None)

    def _has_free(self, factor: float) -> bool:
        return all(self._free[name] >= factor * held for name, held in self._held.items())

    def _run_until_done(self) -> None:
        """Go forwards and backwards through the launches that still have work."""
        working, together = list(self._participants), len(self._participants)
        while working and not self._stop.is_set():
            for participant in list(working):
                participant.outcome = Interleaving(participant.outcome.turns + 1, together)
                report = participant.resume(Turn(1.0, is_one_of_several=True))
                if not isinstance(report, Waiting) or report.is_done:
                    working.remove(participant)
                if not isinstance(report, Waiting):
                    self._participants.remove(participant)
            working.reverse()
        while self._participants and not self._stop.is_set():
            self._participants.pop(0).resume(Stop())

    def _run_in_one_piece(self, why: str) -> None:
        while self._participants and not self._stop.is_set():
            participant = self._participants.pop(0)
            participant.outcome = Interleaving(left_out=why)
            participant.resume(Turn(1.0))

    def _wrap_up(
        self,
        participants: Sequence[Participant],
        counts: Sequence[int],
        waits: dict[Participant, Waiting],
    ) -> None:
        for participant, count in zip(participants, counts, strict=True):
            if participant in self._participants and participant.offer:
                is_restless = _is_restless(waits[participant], participant.offer)
                participant.outcome = Interleaving(
                    count, len(participants), worked_while_waiting=is_restless
                )
                self._participants.remove(participant)
                participant.resume(Stop())


def _merged(reports: Sequence[Offer | Waiting]) -> Offer | Waiting:
    """Return one report for all of a launch's ranks, which have all sent the same kind."""
    if waits := [report for report in reports if isinstance(report, Waiting)]:
        return Waiting(
            min(wait.waits for wait in waits),
            max(wait.restless_waits for wait in waits),
            max(wait.cpu_seconds for wait in waits),
            all(wait.is_done for wait in waits),
        )
    offers = [report for report in reports if isinstance(report, Offer)]
    holds: Counter[str] = Counter()
    free: dict[str, int] = {}
    for offer in offers:
        holds.update(offer.holds)
        free |= {name: min(left, free.get(name, left)) for name, left in offer.free.items()}
    reason = next(filter(None, (offer.reason_to_exclude for offer in offers)), None)
    return structs.replace(offers[0], holds=holds, free=free, reason_to_exclude=reason)


def _is_restless(report: Waiting, offer: Offer) -> bool:
    """Return whether a launch has worked while it waited, often or much."""
    is_often = report.restless_waits >= max(_FEWEST_RESTLESS_WAITS, report.waits / 2)
    return is_often or report.cpu_seconds > _NOTABLE_CPU_SHARE * max(offer.window_seconds, 1.0)
