"""A supervisor's part in measuring a user's program, which cannot take part itself."""

import enum
import os
import time
from collections import Counter

from expt import collectors
from expt.collectors.base import Subject
from expt.config.schema import Config
from expt.execution import messages
from expt.execution.messages import Channel, RankSpec
from expt.hardware import proc
from expt.store.records import Observation
from expt.workloads.programs import RunSettings

_FIRST_SAMPLE_SECONDS, _LONGEST_GAP_SECONDS = 0.02, 0.5
_UPDATE_SECONDS = 0.1
_SAMPLING_SHARE = 0.001
"""Of one core, at most, in a timed window. A sample's cost grows with the program's threads."""

server_pages: Counter[int] = Counter()
"""By NUMA node, the bytes that a warm script shares with its fork server, which fills this in."""


class _Stage(enum.Enum):
    WARMING_UP = enum.auto()
    TIMING = enum.auto()
    PARKING = enum.auto()


def subject_of(spec: RankSpec, config: Config) -> Subject:
    """The calling process and its descendants, as the rank that `spec` describes."""
    return Subject(
        pid=os.getpid(),
        includes_pid=spec.program is None,
        config=config,
        has_gpus=bool(spec.plan.gpus),
        gpus=spec.plan.gpus,
        is_first_on_node=spec.plan.local_rank == 0,
        has_node_to_itself=spec.has_node_to_itself,
        spare_cpus=spec.spare_cpus,
        inherited_pages=server_pages,
    )


class ProgramMonitor:
    """Observes the program, and speaks for it at the barriers as its workload's watcher says.

    The observation covers the window, or the whole run if no window opens.
    """

    def __init__(self, channel: Channel, spec: RankSpec, config: Config) -> None:
        measure, precision = config.measure, config.precision.name
        self.watcher = config.workload.watcher(
            RunSettings(
                spec.plan.rank,
                precision,
                measure.seconds,
                measure.min_steps,
                measure.warmup,
                spec.directory,
                spec.trace,
            )
        )
        self.is_complete = False
        """Whether the program is to be killed now, with nothing lost."""
        self._channel, self._subject = channel, subject_of(spec, config)
        self._stage, self._is_at_barrier = _Stage.WARMING_UP, False
        self._observation: Observation | None = None
        self._observe_from_now()

    def seconds_to_wait(self) -> float:
        """How long `update` can wait, if nothing happens."""
        if self._stage is _Stage.TIMING and self.watcher.descriptors():
            return _LONGEST_GAP_SECONDS  # the program's own reports wake it
        if self._stage is not _Stage.WARMING_UP:
            return _UPDATE_SECONDS
        return max(self._next_sample - time.monotonic(), 0)

    def update(self) -> None:
        self.watcher.update()
        self.is_complete |= self.watcher.has_failed()
        if self.watcher.is_tracing():  # the profiler's memory and page faults are not the program's
            self._close_window()
        if time.monotonic() >= self._next_sample:
            self.sample()
        if self._is_at_barrier:
            return
        if self._stage is _Stage.WARMING_UP and self.watcher.is_ready():
            self._arrive(messages.Ready())
        elif self._stage is _Stage.TIMING and self.watcher.is_timed():
            self._close_window()
            self._arrive(messages.Timed())
        elif self._stage is _Stage.PARKING and self.watcher.is_parked():
            self.observation()
            # No rank is killed until all are frozen: its peers would see an error, and handle it.
            proc.freeze_descendants()
            self._arrive(messages.Parked())

    def read_coordinator(self) -> bool:
        """Act on the coordinator's messages. False once it has hung up."""
        try:
            received = self._channel.read()
        except EOFError:
            return False
        for message in received:
            if isinstance(message, messages.Go) and self._stage is _Stage.WARMING_UP:
                self._stage, self._is_at_barrier = _Stage.TIMING, False
                self._close_window()
                self._observe_from_now(self._observer)
                self.sample()  # the program may end before the next is due
                self.watcher.open_window()
            elif isinstance(message, messages.Stop) and self._stage is _Stage.TIMING:
                self._stage, self._is_at_barrier = _Stage.PARKING, False
                self._close_window()
                self.watcher.park()
            elif isinstance(message, messages.Kill):
                self.is_complete = True
        return True

    def sample(self) -> None:
        """Look often at first, as a program may be short, but seldom while it is being timed."""
        now, used_before = time.monotonic(), time.thread_time()
        if self._is_observing:
            self._observer.sample()
        if self._stage is _Stage.WARMING_UP:
            gap = min(now - self._observed_since, _LONGEST_GAP_SECONDS)
        else:
            gap = max((time.thread_time() - used_before) / _SAMPLING_SHARE, _LONGEST_GAP_SECONDS)
        self._next_sample = now + gap

    def observation(self) -> Observation:
        self._close_window()
        self._observation = self._observation or self._observer.observation()
        return self._observation

    def _observe_from_now(self, warmup: collectors.Observer | None = None) -> None:
        self._observer, self._is_observing = collectors.Observer(self._subject, warmup), True
        self._observed_since = time.monotonic()
        self._next_sample = self._observed_since + _FIRST_SAMPLE_SECONDS

    def _close_window(self) -> None:
        if self._is_observing:
            self._observer.stop()
            self._is_observing = False

    def _arrive(self, message: messages.Message) -> None:
        self._is_at_barrier = True
        self._channel.send(message)
