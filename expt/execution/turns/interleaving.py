"""Which launches of a round are alive together, and running them in turns.

What can be told from a trial's keys is decided here. What only a warm rank shows, it tells itself:
see `rank/offer.py`.
"""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor

from expt.config.schema import Config
from expt.errors import BadInput, LaunchError
from expt.execution.turns.scheduler import RESTLESS, Participant, TurnScheduler
from expt.hardware.topology import Topology
from expt.placement import gpus
from expt.placement.spec import LaunchSpec
from expt.store.records import Interleaving, LaunchKey, LaunchRecord, Sweep

MOST_PARTICIPANTS = 16
"""With more, a launch's turns would be too far apart for the drift between them to cancel."""

_NO_PARTNER = "no other launch of its round could take turns with it on the same CPUs and ranks"
_NO_ROOM = "there was not enough free memory, threads or time for another launch beside it"
_CROWDED = {
    False: "it ran out of memory beside other launches",
    True: "it failed beside other launches",
}
"""By whether it is a script."""


def reason_to_exclude(config: Config, topology: Topology, width: int) -> str | None:
    """Return why a trial takes no turns, whatever its ranks turn out to do."""
    if config.measure.interleave is False:
        return "measure.interleave is false"
    if config.workload.program() and not config.workload.TIMES_STEPS:
        return "a command runs its own loop, which cannot be stopped between two steps"
    if width > 1:
        return "launches run side by side"
    if gpus.are_used(config, topology) and not config.workload.program():
        return "the first launch on a GPU takes nearly all of its memory"
    if config.measure.interleave is True:
        return None
    if config.workload.program() and config.workload.needs_mpi(2) and config.placement.nodes > 1:
        return "between nodes, MPI may hold back a stopped rank's last message"
    if topology.cpu_quota:
        return "one launch would use up another's CPU quota"
    if config.tune.max_latency_ms:
        return "the first step of each turn would count in the p99"
    return None


def group_key(config: Config, spec: LaunchSpec) -> Hashable:
    """Return what launches must share to take turns with each other.

    Drift cancels only on the same CPUs. A launch on more of them would also run faster than alone,
    on the power that a smaller one leaves unused. A script's turns favour more ranks by about 3%.
    """
    cpus = frozenset((rank.machine, cpu) for rank in spec.ranks for cpu in rank.cpus)
    alike = cpus, len(spec.ranks) if spec.program else None
    return bool(spec.program), config.measure.interleave is True or alike


class Interleaver:
    """Runs those of a job's launches that take turns."""

    def __init__(
        self,
        sweep: Sweep,
        topology: Topology,
        width: int,
        spec_of: Callable[[Config], LaunchSpec],
        stop: threading.Event,
    ) -> None:
        self.sweep, self._topology, self._width = sweep, topology, width
        self._spec_of, self._stop = spec_of, stop
        self._group_keys: dict[int, Hashable] = {}
        self.barred: dict[int, str] = {}
        """The trials that did badly in turns, with the reason."""
        self._crowded_out: set[LaunchKey] = set()

    def without_turns(self, key: LaunchKey) -> Interleaving:
        """Return what to record of a launch that took no turns."""
        if key.phase == "search":
            return Interleaving()
        return Interleaving(left_out=self._reason_to_exclude(key) or _NO_PARTNER)

    def group(self, keys: deque[LaunchKey], is_due: Callable[[int], bool]) -> list[LaunchKey]:
        """Return the first of `keys`, with those of its round that are to take turns with it."""
        first = keys[0]
        if first.phase == "search" or self._reason_to_exclude(first):
            return [first]
        found = [
            key
            for key in itertools.takewhile(lambda key: key.repeat == first.repeat, keys)
            if is_due(key.trial)
            and not self._reason_to_exclude(key)
            and self._group_key(key.trial) == self._group_key(first.trial)
        ]
        return found[: math.ceil(len(found) / math.ceil(len(found) / MOST_PARTICIPANTS))]

    def run(
        self,
        group: list[LaunchKey],
        launch: Callable[[LaunchKey, Participant], LaunchRecord | None],
        fits_in_time: Callable[[LaunchKey, float, float], bool],
    ) -> tuple[list[LaunchRecord], list[LaunchKey]]:
        """Run as many of the launches as fit. Return their records, and the keys still to run.

        `fits_in_time` gets the seconds that the waiting launches need, and the most that one has.
        """
        scheduler, waiting, longest = TurnScheduler(self._stop), deque(group), 0.0
        started: dict[LaunchKey, tuple[Participant, Future[LaunchRecord | None]]] = {}

        def take_part(key: LaunchKey, participant: Participant) -> LaunchRecord | None:
            try:
                return launch(key, participant)
            finally:
                participant.leave()

        with ThreadPoolExecutor(len(group)) as pool:
            try:
                while waiting and not self._stop.is_set():
                    in_time = fits_in_time(waiting[0], scheduler.seconds_needed(), longest)
                    if started and not (in_time and scheduler.has_room()):
                        break
                    key = waiting.popleft()
                    config = self.sweep.trials[key.trial].config
                    is_forced = config.measure.interleave is True
                    is_script = bool(config.workload.program())
                    participant = Participant(is_forced, not scheduler.is_empty, is_script)
                    started[key] = participant, pool.submit(take_part, key, participant)
                    start, before = time.monotonic(), scheduler.seconds_needed()
                    scheduler.admit(participant)
                    its_own = time.monotonic() - start + scheduler.seconds_needed() - before
                    longest = max(longest, its_own)
                    if participant.is_dismissed:
                        break
                is_full = bool(waiting) or any(
                    participant.is_dismissed for participant, _ in started.values()
                )
                biasing_launches = scheduler.run_turns(_NO_ROOM if is_full else _NO_PARTNER)
            finally:
                scheduler.clear()
        records, again = [], []
        for key, (participant, future) in started.items():
            if participant in biasing_launches:
                self.barred[key.trial] = RESTLESS
            if participant.was_crowded:
                self.barred[key.trial] = _CROWDED[participant.is_script]
            if participant.is_dismissed and not (biasing_launches or participant.was_crowded):
                self._crowded_out.add(key)
            if record := future.result():
                records.append(record)
            else:
                again.append(key)
        return records, [*again, *waiting]

    def _reason_to_exclude(self, key: LaunchKey) -> str | None:
        if key in self._crowded_out:
            return _NO_ROOM
        config, barred = self.sweep.trials[key.trial].config, self.barred.get(key.trial)
        return barred or reason_to_exclude(config, self._topology, self._width)

    def _group_key(self, trial: int) -> Hashable:
        if trial not in self._group_keys:
            config = self.sweep.trials[trial].config
            try:
                self._group_keys[trial] = group_key(config, self._spec_of(config))
            except (LaunchError, BadInput):  # its launch will report it
                self._group_keys[trial] = object()
        return self._group_keys[trial]
