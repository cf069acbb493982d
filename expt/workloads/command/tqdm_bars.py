"""The speed of a loop, from the count and the elapsed time of its tqdm bar.

The rate that a running bar shows is smoothed over its last steps, and changes its unit below one
step a second, so it is used only on a finished bar, where it is the mean of the whole.
"""

import re
from dataclasses import dataclass, field

from expt.errors import LaunchError
from expt.notes import Note
from expt.workloads.command import numbers
from expt.workloads.command.averages import Average, Rate, RunningRate
from expt.workloads.command.numbers import Printed

_COUNT = r"\d{1,15}(?:\.\d+)?[kMG]?"
_DRAW = re.compile(
    rf"(?<![\d.])(?P<count>{_COUNT})(?:/(?P<total>{_COUNT}|\?)|[A-Za-z ]{{1,20}}?) "
    r"\[(?P<elapsed>(?:\d{1,6}:)?\d\d:\d\d)(?:<[\d:?]+)?, *"
    rf"(?P<rate>{_COUNT}|\?)(?:s/(?P<slow_unit>[^,\]]+)|(?P<unit>[^,\]/]*)/s)"
)
_SIDE_WORK = re.compile(r"val|test|load|fetch|\bmap\b|pars|token|extract", re.IGNORECASE)
_MOST_KINDS = 64


@dataclass(frozen=True)
class _Draw:
    count: Printed
    elapsed: int
    """Cut to whole seconds."""


@dataclass
class _Kind:
    """The successive bars that have one total and one unit, such as each epoch's."""

    name: str
    is_side_work: bool
    running: RunningRate
    skip: float
    steps: float = 0.0
    seconds: float = 0.0
    encloses_another: bool = False
    start: _Draw | None = None
    """The open bar's first draw after the steps to skip."""
    tick: _Draw | None = None
    """Its latest draw at which the clock had just moved on, where cutting it costs least."""
    latest: _Draw | None = None
    first_count: float = 0.0
    mean_rate: Printed | None = None
    inner: set[int] = field(default_factory=set)
    """The kinds that began a bar since this one's latest draw."""

    def add(self, draw: _Draw, mean_rate: Printed | None) -> bool:
        """Take a draw, and return whether it begins a new bar."""
        latest = self.latest
        is_new = latest is None or draw.count.value < latest.count.value
        is_new = is_new or bool(latest and draw.elapsed < latest.elapsed)
        if is_new:
            self.close()
            # A bar that was resumed starts above 0. One that is first seen later started at 0.
            self.first_count = draw.count.value if draw.elapsed == 0 and not mean_rate else 0.0
            self.start = None if self.skip > 0 else _Draw(Printed(self.first_count), 0)
        if self.start is None and draw.count.value - self.first_count >= self.skip:
            self.start, self.skip = draw, 0
        if self.latest is None or draw.elapsed > self.latest.elapsed:
            self.tick = draw
        self.latest, self.mean_rate = draw, mean_rate
        return is_new

    def close(self) -> None:
        start, tick, latest = self.start, self.tick, self.latest
        self.start = self.tick = self.latest = None
        if latest is None or tick is None:
            return
        if start is None:
            self.skip -= latest.count.value - self.first_count
            return
        steps, rate = latest.count.value - start.count.value, self.mean_rate
        is_whole = start.count.value == self.first_count
        if is_whole and steps > 0 and rate and _agrees(rate, steps, latest.elapsed):
            self._count(steps, steps / rate.value, rate.error / rate.value)
        elif tick.elapsed > start.elapsed and tick.count.value > start.count.value:
            steps, seconds = tick.count.value - start.count.value, tick.elapsed - start.elapsed
            self._count(
                steps, seconds, 1 / seconds + (tick.count.error + start.count.error) / steps
            )

    def _count(self, steps: float, seconds: float, rounding: float) -> None:
        self.running.add_time(seconds / steps, rounding * seconds / steps, steps)
        self.steps, self.seconds = self.steps + steps, self.seconds + seconds


class TqdmReader:
    """`skip` counts steps. Of several kinds of bar it takes the innermost that ran longest."""

    def __init__(self, skip: int, average: Average) -> None:
        self._skip, self._average = skip, average
        self._kinds: dict[tuple[str, str, bool], _Kind] = {}

    @property
    def has_begun(self) -> bool:
        return any(
            kind.steps or (kind.start and kind.latest and kind.latest.count != kind.start.count)
            for kind in self._kinds.values()
            if not kind.is_side_work
        )

    def feed(self, line: str) -> None:
        draw = _DRAW.search(line) if "[" in line else None
        if draw is None:
            return
        unit = (draw["slow_unit"] or draw["unit"]).strip()
        title = re.split(r" *\d+%", line[: draw.start()])[0].strip(": ")[-40:]
        is_side_work = unit in ("B", "iB") or bool(_SIDE_WORK.search(title))
        key = draw["total"] or "?", unit, is_side_work and "train" not in title.lower()
        if key not in self._kinds:
            if len(self._kinds) >= _MOST_KINDS:
                return
            name = f"{title} {key[0]} {unit}".strip()
            self._kinds[key] = _Kind(name, key[2], RunningRate(self._average), self._skip)
        kind, elapsed = self._kinds[key], 0
        for part in draw["elapsed"].split(":"):
            elapsed = 60 * elapsed + int(part)
        count = numbers.parse(draw["count"])
        count = Printed(count.value) if draw["count"].isdigit() else count
        is_finished = not line.endswith("\r") and draw["rate"] != "?"
        if kind.add(_Draw(count, elapsed), _shown_rate(draw) if is_finished else None):
            for other in self._kinds.values() if not kind.is_side_work else ():
                other.inner.add(id(kind))
        elif kind.inner - {id(kind)}:
            kind.encloses_another = True
        kind.inner.clear()

    def rate(self) -> Rate | None:
        if not self._kinds:
            return None
        for kind in self._kinds.values():
            kind.close()
        timed = [kind for kind in self._kinds.values() if kind.running]
        if not timed:
            raise LaunchError(
                "no tqdm bar ran long enough to be timed after workload.skip: tqdm shows whole "
                "seconds. Run more steps"
            )
        chosen = max(timed, key=lambda k: (not k.is_side_work, not k.encloses_another, k.seconds))
        several = f"Of several kinds of tqdm bar, this one was timed: {chosen.name}."
        return chosen.running.rate((Note("several_bars", several),) if len(self._kinds) > 1 else ())


def _shown_rate(draw: re.Match[str]) -> Printed | None:
    shown = numbers.parse(draw["rate"])
    if not shown.value:
        return None
    return Printed(1 / shown.value, shown.error / shown.value**2) if draw["slow_unit"] else shown


def _agrees(rate: Printed, steps: float, elapsed: int) -> bool:
    """Whether a shown rate can be the mean of the bar, given its clock."""
    return elapsed * (rate.value - rate.error) <= steps <= (elapsed + 1) * (rate.value + rate.error)
