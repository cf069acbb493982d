"""`expt list`: the sweeps in a folder, newest first."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from expt.cli.arguments import Parser
from expt.report.words import MISSING, number, printable, shortened
from expt.store import files, summaries
from expt.store.summaries import Summary

_HEADER = ("sweep", "status", "measured", "best", "throughput")
_NARROWEST = 24


def main(argv: Sequence[str]) -> int:
    parser = Parser("list")
    parser.add_argument("text", nargs="*", help="words that a sweep's line or command must hold")
    parser.add_argument("--json", action="store_true")
    options = parser.read(argv, keys=("outputs",))
    words = [word.casefold() for word in options.text]
    every = {folder: _summary(folder) for folder in reversed(files.sweep_folders(options.outputs))}
    found = {folder: one for folder, one in every.items() if _matches(folder, one, words)}
    if options.json:
        rows = [msgspec.to_builtins(one) | {"path": str(folder)} for folder, one in found.items()]
        print(json.dumps({"format": 1, "sweeps": rows}, indent=1))
    elif found:
        print(*_table(found), *(_highest(found) if words else ()), sep="\n")
    else:
        which = f" holds {' and '.join(map(repr, options.text))}" if every else ""
        print(printable(f"No sweep in {options.outputs}{which}."), file=sys.stderr)
    return 0


def _summary(folder: Path) -> Summary:
    if stored := summaries.read(folder):
        return stored
    from expt.driver import summarizing

    return summarizing.of_folder(folder)


def _matches(folder: Path, one: Summary, words: list[str]) -> bool:
    parts = (folder.name, one.measured, one.status, one.best or "", *one.command, *one.hosts)
    text = " ".join(parts).casefold()
    return all(word in text for word in words)


def _best(one: Summary) -> str:
    return one.best_short_name or one.best or MISSING


def _figure(one: Summary) -> str:
    return f"{number(one.throughput)} {one.unit}" if one.throughput else MISSING


def _name(folder: Path, one: Summary) -> str:
    """A sweep's id begins with its date. A folder that was renamed gets the date added."""
    date = time.strftime("%Y-%m-%d", time.localtime(one.created))
    return folder.name if folder.name == one.sweep else f"{folder.name} ({date})"


def _table(found: dict[Path, Summary]) -> Iterator[str]:
    rows = [
        (_name(folder, one), one.status, one.measured, _best(one), _figure(one))
        for folder, one in found.items()
    ]
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in (_HEADER, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    columns = shutil.get_terminal_size().columns if os.isatty(1) else 200
    room = max(columns - sum(widths) + widths[2] + widths[3] - 8, 2 * _NARROWEST)
    widths[3] = min(widths[3], max(room // 2, room - widths[2]))
    widths[2] = min(widths[2], room - widths[3])
    for row in cells:
        *labels, figure = (shortened(cell, n) for cell, n in zip(row, widths, strict=True))
        yield "  ".join([*map(str.ljust, labels, widths), figure.rjust(widths[-1])])


def _highest(found: dict[Path, Summary]) -> Iterator[str]:
    """Yield a line for each unit, as throughputs in different ones do not compare."""
    ranked = sorted(found.items(), key=lambda pair: pair[1].throughput or 0)
    for folder, one in {one.unit: (folder, one) for folder, one in ranked if one.unit}.values():
        where = f" on {', '.join(one.hosts[:3])}" if one.hosts else ""
        yield printable(f"Highest: {_figure(one)}{where}, with {_best(one)}, in {folder.name}")
