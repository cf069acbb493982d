"""A report's blocks in a terminal."""

import textwrap
from collections.abc import Iterable

from rich import box
from rich.table import Table as RichTable

from expt.report import blocks
from expt.report.blocks import Block, Table
from expt.report.console import console, print_line, print_wrapped, text

_STYLES = {
    "strong": "bold",
    "quiet": "dim",
    "good": "bold green",
    "advice": "yellow",
    "warning": "yellow",
    "best": "bold green",
    "tied": "green",
    "failed": "red",
    "regressed": "red",
    "cancelled": "yellow",
}
"""Rich's style for a tone, or for a row's mark."""


def show(report: Iterable[Block]) -> None:
    """Print the blocks, other than pictures."""
    for block in report:
        match block:
            case blocks.Heading(title, level):
                print_line(title if level == 1 else f"\n{title}", "bold")
            case blocks.Paragraph(words, tone, label, code):
                print_wrapped(" ".join(filter(None, [label, words, code])), _STYLES.get(tone, ""))
            case blocks.Command(label, command, tone):
                print_line(f"{label} {command}", _STYLES.get(tone, ""))
            case blocks.Error(message):
                print_line(textwrap.indent(message, "    ").lstrip(), "red")
            case blocks.Items():
                show(block.items)
            case Table():
                _print_table(block)
            case blocks.Details():
                _print_table(block.narrowest())
            case blocks.Folded(table):
                print_line(table.title, "bold")
                _print_table(table)
            case blocks.Group(inner):
                show(inner)
                if not isinstance(inner[-1], Table):  # which ends with an empty line of its own
                    print_line()


def _print_table(grid: Table) -> None:
    """Print a table. One that is too wide is cut into parts that each repeat the first column."""
    screen = console()
    if sum(grid.widths()) > screen.width:
        figures = range(grid.labels, len(grid.header))
        key_first = sorted(figures, key=lambda n: grid.header[n] not in grid.key_columns)
        grid = grid.with_columns([*range(grid.labels), *key_first])
    for part in grid.split(screen.width):
        table = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        columns = list(zip(part.header, part.widths(), strict=True))
        is_roomy = sum(max(width, len(title) + 2) for title, width in columns) <= screen.width
        for n, (title, width) in enumerate(columns):
            table.add_column(
                text(title),
                justify="left" if n < part.labels else "right",
                overflow="fold",
                width=None if is_roomy else width - 2,
            )
        for row, mark in zip(part.rows, part.marks or [""] * len(part.rows), strict=True):
            table.add_row(*map(text, row), style=_STYLES.get(mark, ""))
        screen.print(table)
        screen.print()
