"""Observing ranks. Each module here defines a `Collector`, as `COLLECTOR`."""

import dataclasses
import time

from expt import plugins
from expt.collectors.base import Collector, Subject
from expt.frameworks.base import Facts
from expt.store.records import Observation

_FIELDS = {field.name for field in dataclasses.fields(Observation)}


def load() -> list[type[Collector]]:
    return [plugins.load(__name__, name, "COLLECTOR") for name in plugins.names(__name__)]


class Observer:
    """Runs every collector over one window, which opens now."""

    def __init__(self, subject: Subject, warmup: "Observer | None" = None) -> None:
        """A window that follows a `warmup` is timed, and only cheap collectors sample it."""
        earlier = warmup._collectors if warmup else []
        resting = {type(collector): collector for collector in earlier if collector.slows_program}
        self._collectors: list[Collector] = [resting.get(kind) or kind(subject) for kind in load()]
        self._sampled = [each for each in self._collectors if type(each) not in resting]
        for collector in self._collectors:
            collector.start()
        self._start, self._seconds = time.monotonic(), 0.0
        self._paused_at: float | None = None
        self._paused_seconds, self._is_stopped = 0.0, False
        self._observation: Observation | None = None

    def sample(self) -> None:
        for collector in () if self._is_stopped or self._paused_at else self._sampled:
            collector.sample()

    def pause(self) -> None:
        """Leave the time until `resume` or `stop` out of the window. Does nothing if paused."""
        if self._paused_at is None and not self._is_stopped:
            self._paused_at = time.monotonic()
            for collector in self._collectors:
                collector.pause()

    def resume(self) -> None:
        """Does nothing unless paused."""
        if self._paused_at is not None:
            for collector in reversed(self._collectors):
                collector.resume()
            self._paused_seconds += time.monotonic() - self._paused_at
            self._paused_at = None

    def stop(self) -> None:
        """Close the window. Does nothing if it is closed."""
        if self._is_stopped:
            return
        self._is_stopped = True
        self.resume()
        self._seconds = time.monotonic() - self._start - self._paused_seconds
        for collector in reversed(self._collectors):
            collector.stop(self._seconds)

    def observation(self) -> Observation:
        """Close the window, and return what was seen by the time of the first call."""
        self.stop()
        self._observation = self._observation or self._collect()
        return self._observation

    def _collect(self) -> Observation:
        facts: Facts = {"seconds": self._seconds}
        if self._paused_seconds:
            facts["paused_seconds"] = self._paused_seconds
        for collector in self._collectors:
            facts |= collector.facts(facts)
        readings = {name: facts.pop(name) for name in facts.keys() - _FIELDS}
        return Observation(**facts, readings=readings)
