"""A report's blocks as one self-contained HTML file."""

import base64
from collections.abc import Sequence

import jinja2

from expt.report.blocks import Block, Heading, Table
from expt.report.words import printable

NAME = "report.html"

_WIDTH = 120
"""The characters that fit across the page. A table of details is split into parts of that many."""
_FRAMES = (400, 500, 650, 800, 950, 1100, 100_000)
"""Widths of a window, in pixels. MLflow's frame for the page can be as narrow as 500."""
_PIXELS_A_CHARACTER, _MARGINS = 7.2, 40


def render(report: Sequence[Block]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("expt.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return templates.get_template("report.html.jinja").render(
        report=report,
        title=next(block.text for block in report if isinstance(block, Heading)),
        kind_of=lambda block: type(block).__name__,
        width=_WIDTH,
        frames=_FRAMES,
        frame_for=_frame_for,
        base64=lambda data: base64.b64encode(data).decode(),
    )


def _frame_for(grid: Table) -> int:
    """Return the least of `_FRAMES` that holds a table. In a narrower one its rows become lines."""
    widths = grid.widths()
    for n in range(grid.labels):  # names are broken between their words
        words = (word for row in (grid.header, *grid.rows) for word in row[n].split())
        widths[n] = max(map(len, words), default=0) + 2
    needed = _PIXELS_A_CHARACTER * sum(widths) + _MARGINS
    return next((frame for frame in _FRAMES if frame >= needed), _FRAMES[-1])
