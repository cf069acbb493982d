"""The power that a machine's CPUs and memory draw, from RAPL."""

import threading
from collections import Counter

from expt.collectors.base import SHORTEST_STRETCH, Collector, Subject
from expt.frameworks.base import Facts
from expt.hardware import Unavailable, rapl
from expt.hardware.polling import Poller

_SECONDS_BETWEEN_READS = 20.0
"""A counter must not wrap twice unseen. The shortest, of 65 kJ, lasts two minutes at 500 W."""
_NAMES = {"package": "cpu_watts", "dram": "dram_watts"}


class RaplCollector(Collector):
    """The counters see whole packages, so only a machine's first rank reads them."""

    def __init__(self, subject: Subject) -> None:
        self._zones: list[rapl.Zone] = []
        self._last: dict[rapl.Zone, int] = {}
        """The counters as last read. Empty during a pause."""
        self._microjoules = Counter[str]()
        self._missing: str | None = None
        self._poller: Poller | None = None
        self._lock = threading.Lock()
        try:
            self._zones = _readable_zones(subject) if subject.is_first_on_node else []
        except Unavailable as reason:
            self._missing = str(reason)

    def start(self) -> None:
        self.resume()
        if self._zones:
            self._poller = Poller(self._poll, _SECONDS_BETWEEN_READS)

    def pause(self) -> None:
        with self._lock:
            self._read()
            self._last = {}

    def resume(self) -> None:
        with self._lock:
            self._read()

    def stop(self, seconds: float) -> None:
        self.pause()
        self._seconds = seconds
        if self._poller:
            self._poller.stop()

    def facts(self, earlier: Facts) -> Facts:
        if self._missing or not self._zones:
            return {"cpu_watts_missing": self._missing}
        if self._seconds < SHORTEST_STRETCH:
            return {"cpu_watts_missing": f"the window was shorter than {SHORTEST_STRETCH} s"}
        if not self._microjoules["package"]:
            return {"cpu_watts_missing": "the RAPL counters stand still, as in a virtual machine"}
        used = self._microjoules
        return {_NAMES[kind]: used[kind] / 1e6 / self._seconds for kind in used if used[kind]}

    def _poll(self) -> None:
        with self._lock:
            if self._last:
                self._read()

    def _read(self) -> None:
        """Add what was used since the last reading, if there is one."""
        try:
            now = {zone: zone.microjoules() for zone in self._zones}
        except Unavailable as reason:
            self._missing, self._zones, self._last = str(reason), [], {}
            return
        for zone, before in self._last.items():
            self._microjoules[zone.kind] += (now[zone] - before) % zone.wraps_at
        self._last = now


def _readable_zones(subject: Subject) -> list[rapl.Zone]:
    found = rapl.zones()
    if not subject.has_node_to_itself:
        raise Unavailable("other work may share the machine's CPUs")
    return found


COLLECTOR = RaplCollector
