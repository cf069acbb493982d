"""The traffic at the memory controllers, from perf events."""

from expt.collectors.base import Collector, Subject
from expt.frameworks.base import Facts
from expt.hardware import Unavailable, counters

_DIRECTIONS = ("read", "write")


class PerfCollector(Collector):
    """Counts memory traffic. The counters see the whole machine, so only its first rank reads."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._counters: dict[str, counters.Counter] = {}
        self._facts: Facts = {}

    def start(self) -> None:
        if not self._subject.is_first_on_node:
            return
        try:
            self._counters = self._open()
        except Unavailable as reason:
            self._facts["bandwidth_missing"] = str(reason)

    def pause(self) -> None:
        for counter in self._counters.values():
            counter.set_counting(False)

    def resume(self) -> None:
        for counter in self._counters.values():
            counter.set_counting(True)

    def stop(self, seconds: float) -> None:
        try:
            for direction, counter in self._counters.items():
                self._facts[f"{direction}_gb_per_s"] = counter.finish() / seconds / 1e9
        except Unavailable as reason:
            self._facts["bandwidth_missing"] = str(reason)

    def facts(self, earlier: Facts) -> Facts:
        return self._facts

    def _open(self) -> dict[str, counters.Counter]:
        if not self._subject.has_node_to_itself:
            raise Unavailable("other work may share the machine's memory controllers")
        settings = self._subject.config.bandwidth
        named = {name: event for name in _DIRECTIONS if (event := getattr(settings, name))}
        events = {name: counters.resolve(event) for name, event in named.items()}
        events = events or {name: counters.discover(name) for name in _DIRECTIONS}
        channels = settings.channels if named else 1  # discovery finds every channel's own event
        return {
            name: counters.Counter(found, settings.bytes_per_event, channels)
            for name, found in events.items()
        }


COLLECTOR = PerfCollector
