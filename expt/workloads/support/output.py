"""Reading numbers from a command's output, in constant memory."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from expt.errors import LaunchError
from expt.workloads.command import KERAS, Command

_CHUNK = 1 << 20
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z])|\x08+")
_SEPARATORS = ",_'\u2009\u202f\xa0"
_NUMBER = re.compile(
    rf"(?:[1-9]\d{{0,2}}(?:[{_SEPARATORS}]\d{{3}})+(?!\d)(?:\.\d*)?|\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
)
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
_KERAS_BAR = re.compile(r"(?<![\d/])(\d+)/\1 .*?(\d+)s\b.*? (\d+)(s|ms|us)/step")
_KERAS_EPOCH = re.compile(r"Epoch \d+/\d+\s*$")


@dataclass
class _Mean:
    skip: int
    seen: int = 0
    kept: float = 0.0
    total: float = 0.0

    def add(self, value: float) -> None:
        self.seen += 1
        self.total += value
        if self.seen > self.skip:
            self.kept += value

    def value(self) -> float | None:
        return self.kept / (self.seen - self.skip) if self.seen > self.skip else None


class _KerasBars:
    """The seconds a step of each finished progress bar."""

    def __init__(self, skip: int) -> None:
        self.epochs, self.others = _Mean(skip), _Mean(skip)
        self.in_epoch = False
        self.latest: float | None = None

    def feed(self, line: str) -> None:
        if _KERAS_EPOCH.search(line):
            self.in_epoch = True
        elif "/step" in line and (bar := _KERAS_BAR.search(line)) and int(bar[1]):
            steps, unit = int(bar[1]), _SECONDS[bar[4]]
            # Both figures are rounded to whole units. The total may keep more digits, but it also
            # holds the first step's tracing, so it only refines a step time that it agrees with.
            printed, from_total = int(bar[3]) * unit, int(bar[2]) / steps
            refines = 1 / steps < unit and abs(from_total - printed) <= unit / 2
            self.latest = from_total if refines else printed
        # A bar is redrawn after `\r` and final at `\n`.
        if self.latest is not None and not line.endswith("\r"):
            (self.epochs if self.in_epoch else self.others).add(self.latest)
            self.in_epoch, self.latest = False, None

    def mean(self) -> _Mean:
        """Training's bars if there are any, so that a closing `evaluate` is not averaged in."""
        self.feed("\n")
        return self.epochs if self.epochs.seen else self.others


def lines(path: Path) -> Iterator[str]:
    """Lines with their `\\n` or `\\r`, and no escape codes. An endless line comes in parts."""
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        held = ""
        while part := file.readline(_CHUNK):
            line, held = held + part, ""
            if len(part) == _CHUNK and part[-1] not in "\r\n":
                # Cut where a number is least likely to be parted from its label.
                cut = max(line.rfind(" ", len(line) - 8192, len(line) - 4096), len(line) - 8192)
                line, held = line[:cut], line[cut:]
            yield _ESCAPES.sub("", line) if "\x1b" in line or "\x08" in line else line
        yield _ESCAPES.sub("", held)


def last_lines(path: Path, count: int = 5) -> list[str]:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 8192))
            text = _ESCAPES.sub("", file.read().decode(errors="replace"))
    except OSError:
        return []
    return [line.strip()[-300:] for line in text.splitlines() if line.strip()][-count:]


def captured(match: re.Match[str]) -> float:
    """The group's number. A group that caught only part of `1,234` or `1.2e+01` is widened."""
    line, (start, end) = match.string, match.span(1)
    for whole in _NUMBER.finditer(line, max(0, start - 40), end + 40):
        left = start if match.start() < start else min(start, whole.start())
        right = end if end < match.end() else max(end, whole.end())
        if whole.start() < end and start < whole.end():
            start, end = left, right
    text = line[start:end].strip().rstrip(".,;")
    digits = re.sub(r"(?<=\d) (?=\d{3})", ",", text.lstrip("+-"))
    if _NUMBER.fullmatch(digits):
        value = float(re.sub(f"[{_SEPARATORS}]", "", digits))
        return -value if text.startswith("-") else value
    if digits.lower() in ("nan", "inf", "infinity"):
        return math.nan
    raise LaunchError(f"the expression captured {text[:40]!r}, which is not a number")


def read(path: Path, command: Command) -> tuple[float | None, dict[str, float]]:
    """A rank's throughput, or None if it printed no match, and its extra metrics."""
    expressions = dict(command.extra_metrics)
    if command.metric and command.metric != KERAS:
        expressions[""] = command.metric
    searches = {name: (re.compile(text), _Mean(command.skip)) for name, text in expressions.items()}
    bars = _KerasBars(command.skip) if command.metric == KERAS else None
    for line in lines(path) if searches or bars else ():
        if bars:
            bars.feed(line)
        for pattern, mean in searches.values():
            for match in pattern.finditer(line.rstrip("\r\n")):
                if match[1] is not None:
                    mean.add(captured(match))
    means = {name: mean for name, (_, mean) in searches.items()}
    main = bars.mean() if bars else means.pop("", None)
    # A figure printed once, such as a final accuracy, is not lost to `skip`.
    extras = {
        name: m.value() if m.seen > m.skip else m.total / m.seen
        for name, m in means.items()
        if m.seen
    }
    finite = {name: v for name, v in extras.items() if v is not None and math.isfinite(v)}
    return _throughput(main, command) if main and main.seen else None, finite


def _throughput(mean: _Mean, command: Command) -> float:
    value = mean.value()
    if value is None:
        raise LaunchError(f"workload.skip={mean.skip} drops all {mean.seen} matches; lower it")
    if not 0 < value < math.inf:
        raise LaunchError(f"the numbers that workload.metric matched average {value:g}")
    if command.counts_time():
        return command.items_per_step / (value * _SECONDS[command.time_unit or "s"])
    return value
