"""The blocks that a report is a list of. The terminal, Markdown and HTML each render them.

All text in a block is plain. Each renderer escapes it for its own format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

Tone = Literal["plain", "strong", "quiet", "good", "advice", "warning"]

_MOST_TRIAL_COLUMNS = 6


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2
    """1 for the report's title."""


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"
    label: str = ""
    """Words that stand out before the text."""
    code: str = ""
    """Overrides that follow the text."""


@dataclass(frozen=True)
class Command:
    """Text to copy, which is never wrapped, after a label."""

    label: str
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Error:
    """A failure's message, whose lines are kept."""

    text: str


@dataclass(frozen=True)
class Items:
    """A list. A terminal leaves out its title, and an empty one is not shown at all."""

    title: str
    items: Sequence[Paragraph]


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    """How many leading columns are names, not numbers."""
    marks: Sequence[str] = ()
    """A word for each row that gives it its colour, such as a trial's standing."""
    key_columns: Sequence[str] = ()
    """The titles of the columns that stay beside the names if a terminal splits the table."""

    def with_columns(self, kept: Sequence[int]) -> "Table":
        """Return the table with only the columns at these positions."""
        header, *rows = ([row[n] for n in kept] for row in (self.header, *self.rows))
        return replace(self, header=header, rows=rows, labels=sum(n < self.labels for n in kept))

    def widths(self) -> list[int]:
        """Return each column's width: its longest cell or word of its title, and a gap of two."""
        return [
            max(*map(len, title.split() or [""]), *(len(row[n]) for row in self.rows), 1) + 2
            for n, title in enumerate(self.header)
        ]

    def split(self, width: int) -> list["Table"]:
        """Return the table in parts of this many characters, which each repeat the first column."""
        widths, parts = self.widths(), [[0]]
        for n in range(1, len(widths)):
            if len(parts[-1]) > 1 and sum(widths[x] for x in (*parts[-1], n)) > width:
                parts.append([0])
            parts[-1].append(n)
        return [self.with_columns(part) for part in parts]


@dataclass(frozen=True)
class Details:
    """A table with a row for each numbered trial, and any number of columns."""

    table: Table

    def narrowest(self) -> Table:
        """Return the table, with a column for each trial in place of a row if there are few."""
        if len(self.table.rows) > _MOST_TRIAL_COLUMNS:
            return self.table
        header, *rows = map(list, zip(self.table.header, *self.table.rows, strict=True))
        return Table(self.table.title, ["", *(f"#{label}" for label in header[1:])], rows)


@dataclass(frozen=True)
class Folded:
    """A table under its title, which a page shows on a click."""

    table: Table


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    trials: tuple[int, ...] = ()
    """The trials that it is about, if it is not about all."""


@dataclass(frozen=True)
class Group:
    """Blocks that are set apart from what follows. `kind` is their class on a page."""

    blocks: Sequence["Block"]
    kind: str = ""


Block = Heading | Paragraph | Command | Error | Items | Table | Details | Folded | Group | Picture
