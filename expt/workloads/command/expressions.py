"""Searching a command's output with the user's regular expressions, in bounded time."""

import math
import re
import time
import warnings
from collections.abc import Iterator

from expt.errors import BadKey, LaunchError
from expt.notes import Note
from expt.workloads.command import numbers
from expt.workloads.command.averages import SECONDS, Average, Rate, RunningRate
from expt.workloads.command.numbers import Printed

# An expression starts with this many seconds of CPU time, and earns more with each character.
_CREDIT_SECONDS = 2.0
_SECONDS_A_CHARACTER = 5e-6
_MOST_REPEATS = 1_000_000
_MOST_SHAPES = 256

_FILLER = re.compile(r"([^\w\s])\1{200,}")
_UNIT = re.compile(r"(?<=\d) ?(?:[A-Za-z]+/s|s/[A-Za-z]+|[mun\u00b5]?s|min)\b")
_TIME_UNIT = r"(?:[mun\u00b5]?s|m?secs?|(?:milli|micro)?seconds?)"
_TIME_WORD = re.compile(
    rf"(?<![a-z/])(?:{_TIME_UNIT}|latency|time|took|elapsed|duration)(?![a-z])", re.IGNORECASE
)
_RATE_WORD = re.compile(
    r"(?:/|per).{0,3}s(?:ec|econd)?(?![a-z])|[fiq]ps|rate|throughput|speed", re.I
)
_TIME_AFTER = re.compile(rf" ?{_TIME_UNIT}\b")

_MISSED_LINES = Note.warning(
    "missed_lines",
    "workload.metric missed lines that give its figure in another unit, as when it/s turns into "
    "s/it, so the slow or the fast part of a run is left out. "
    "For a tqdm bar, use workload.metric=tqdm.",
)
_LEADING_ZEROS = Note("leading_zeros", "Rates of 0 before the first step were left out.")
RANKED_AS_RATE = Note.doubt(
    "time_ranked_as_rate",
    "workload.metric seems to capture a time, but is ranked as a rate: higher is better. "
    "For a time, set workload.time_unit.",
)


def validate(key: str, expression: str) -> None:
    """Raise BadInput unless the expression is valid, cheap to compile and has one group."""
    import regex

    counts = re.findall(r"\{(\d+)(?:,\d*)?\}", expression)
    if math.prod(max(int(count[:12]), 1) for count in counts) > _MOST_REPEATS:
        raise BadKey(key, "its counts in braces are too large. Use + or * in their place.")
    try:
        with warnings.catch_warnings(action="ignore"):
            groups = re.compile(expression).groups
        regex.compile(expression)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise BadKey(key, f"is not a regular expression ({error}). Correct it.") from None
    if groups != 1:
        raise BadKey(
            key,
            f"has {groups} groups, and needs one around the number, as in "
            r"'rate: (\S+)'. Write other groups as (?:...).",
        )


def names_a_time(expression: str) -> bool:
    """Whether the words in an expression speak of a time, and not of a rate."""
    words = re.sub(r"\\[A-Za-z]", " ", expression).replace("_", " ")
    has_unit = re.search(rf"\)[ *+?]*{_TIME_UNIT}\b", words)
    return bool(has_unit or (_TIME_WORD.search(words) and not _RATE_WORD.search(words)))


class Search:
    """One expression. One that backtracks without end fails the launch, and cannot hang it."""

    def __init__(self, key: str, expression: str) -> None:
        import regex

        self.expression = expression
        self._key, self._pattern, self._credit = key, regex.compile(expression), _CREDIT_SECONDS

    def _spans(self, line: str) -> list[tuple[int, int]]:
        """The start and end of each match's group."""
        allowed, start = self._credit + len(line) * _SECONDS_A_CHARACTER, time.thread_time()
        try:
            matches = list(self._pattern.finditer(line, timeout=max(allowed, 1e-3)))
        except TimeoutError:
            matches, allowed = [], 0
        self._credit = min(allowed - (time.thread_time() - start), _CREDIT_SECONDS)
        if self._credit <= 0:
            raise LaunchError(
                f"{self._key} takes too long on a line of {len(line):,} characters. Begin it with "
                r"a label, or narrow it: ([\d.]+) in place of (\S+) or (.*)"
            )
        return [match.span(1) for match in matches if match[1] is not None]

    def numbers(self, line: str) -> Iterator[tuple[Printed, str]]:
        """Each match's number, and the text that follows it."""
        line = _FILLER.sub(r"\1\1\1", line) if len(line) > 200 else line
        for start, end in self._spans(line):
            yield numbers.read_capture(line, start, end, self.expression), line[end : end + 16]


class ExpressionReader:
    """The rate that `workload.metric` captures, or the inverse of the time that it captures."""

    def __init__(self, expression: str, skip: int, time_unit: str | None, average: Average) -> None:
        self._search, self._skip = Search("workload.metric", expression), skip
        self._seconds = SECONDS[time_unit] if time_unit else None
        self._running, self._matches = RunningRate(average), 0
        self._drops_zeros = average == "steps" and not time_unit
        self._notes: dict[Note, None] = {}
        self._matched_shapes: set[str] = set()
        self._missed_shapes: set[str] = set()

    @property
    def has_begun(self) -> bool:
        return bool(self._running)

    def feed(self, line: str) -> None:
        line, earlier = line.rstrip("\r\n"), self._matches
        for number, following in self._search.numbers(line):
            self._matches += 1
            if self._matches > self._skip:
                self._add(number, following)
        shapes = self._matched_shapes if self._matches > earlier else self._missed_shapes
        if len(shapes) < _MOST_SHAPES and len(line) < 1000 and _UNIT.search(line):
            shapes.add(re.sub("[^A-Za-z]+", "", _UNIT.sub("", line)))

    def rate(self) -> Rate | None:
        if not self._matches:
            return None
        if self._matches <= self._skip:
            raise LaunchError(
                f"workload.skip={self._skip} drops all {self._matches} matches; lower it"
            )
        if not self._running:
            raise LaunchError("the numbers that workload.metric matched average 0")
        if self._matched_shapes & self._missed_shapes:
            self._notes[_MISSED_LINES] = None
        return self._running.rate(tuple(self._notes))

    def _add(self, number: Printed, following: str) -> None:
        if number.note:
            self._notes[number.note] = None
        if self._seconds:
            self._running.add_time(number.value * self._seconds, number.error * self._seconds)
        elif number.value == 0 and self._drops_zeros and not self._running:
            self._notes[_LEADING_ZEROS] = None
        else:
            self._running.add_rate(number.value, number.error)
            if _TIME_AFTER.match(following):
                self._notes[RANKED_AS_RATE] = None


class ExtraReader:
    """The mean and the last value of one of `workload.extra_metrics`."""

    def __init__(self, name: str, expression: str, skip: int) -> None:
        self._name, self._skip = name, skip
        self._search = Search(f"workload.extra_metrics.{name}", expression)
        self._matches, self._total, self._kept, self._last = 0, 0.0, 0.0, 0.0

    def feed(self, line: str) -> None:
        for number, _ in self._search.numbers(line.rstrip("\r\n")):
            self._matches, self._last = self._matches + 1, number.value
            self._total += number.value
            self._kept += number.value if self._matches > self._skip else 0.0

    def metrics(self) -> dict[str, float]:
        if not self._matches:
            return {}
        # A figure printed once, such as a final accuracy, is not lost to `skip`.
        kept = self._matches - self._skip
        mean = self._kept / kept if kept > 0 else self._total / self._matches
        found = {self._name: mean, f"{self._name}_last": self._last}
        return {name: value for name, value in found.items() if math.isfinite(value)}
