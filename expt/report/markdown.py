"""A report's blocks as Markdown."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from expt.report import blocks
from expt.report.blocks import Block, Paragraph, Table
from expt.report.words import printable


def render(report: Iterable[Block]) -> str:
    return "\n\n".join(paragraphs(report)) + "\n"


def paragraphs(report: Iterable[Block]) -> Iterator[str]:
    """Yield the Markdown of each block, other than pictures."""
    for block in report:
        match block:
            case blocks.Heading(title, level):
                yield f"{'#' * level} {escaped(title)}"
            case Paragraph():
                yield _paragraph(block)
            case blocks.Command(label, command):
                yield escaped(label)
                yield textwrap.indent(printable(command), "    ")
            case blocks.Error(message):
                yield f"- {escaped(message)}"
            case blocks.Items(title, items) if items:
                yield f"## {escaped(title)}"
                yield "\n".join(f"- {_paragraph(item)}" for item in items)
            case (Table() as table) | blocks.Details(table):
                yield _table(table)
            case blocks.Folded(table):
                yield escaped(table.title)
                yield _table(table)
            case blocks.Group(inner):
                yield from paragraphs(inner)


def escaped(content: str) -> str:
    """Return text that Markdown shows as it is, on one line.

    Every dialect takes a backslash before its own marks. The rest become character references.
    """
    safe = printable(content).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    safe = re.sub(r"[\\`*\[\]|]|^#|(?<!\w)_|_(?!\w)", r"\\\g<0>", safe)
    # These begin a formula, struck text, a mention and an emoji.
    safe = re.sub(r"[$~@]|:(?=[\w+-]+:)", lambda mark: f"&#{ord(mark[0])};", safe)
    return safe.replace("\n", " / ")


def _paragraph(block: Paragraph) -> str:
    text = escaped(f"{block.text} {block.code}".strip())
    text = f"**{text}**" if block.tone == "strong" else text
    return f"**{escaped(block.label)}** {text}" if block.label else text


def _table(grid: Table) -> str:
    sides = [":--" if n < grid.labels else "--:" for n in range(len(grid.header))]
    rows = [list(map(escaped, grid.header)), sides, *(list(map(escaped, row)) for row in grid.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
