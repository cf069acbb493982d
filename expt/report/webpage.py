"""The report as one self-contained HTML file."""

import base64
import shlex
from collections.abc import Sequence

import jinja2

from expt.analysis.summary.results import SweepResult
from expt.report import explained, outline
from expt.report.outline import TextTable
from expt.report.pictures.canvas import Picture
from expt.report.words import printable
from expt.store.explanations import Explanation
from expt.store.records import Status

NAME = "report.html"

_WIDTH = 120
"""The characters that fit across the page. A table of details is split into parts of that many."""
_FRAMES = (400, 500, 650, 800, 950, 1100, 100_000)
"""Widths of a window, in pixels. MLflow's frame for the page can be as narrow as 500."""
_PIXELS_A_CHARACTER, _MARGINS = 7.2, 40
_FEW = 6


def render(
    result: SweepResult, pictures: Sequence[Picture], explanations: Sequence[Explanation] = ()
) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("expt.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return templates.get_template("report.html.jinja").render(
        content=outline.build(result, explanations),
        explained=explained.sections(result, explanations),
        standing=outline.standing,
        frames=_FRAMES,
        frame_for=_frame_for,
        parts=_parts,
        details_parts=_details_parts,
        command=shlex.join(["expt", *result.sweep.command]),
        has_red_bars=any(one.values and one.status == Status.FAILED for one in result.trials),
        environment=result.environment(),
        pictures=[(picture, base64.b64encode(picture.png).decode()) for picture in pictures],
    )


def _frame_for(grid: TextTable) -> int:
    """Return the least of `_FRAMES` that holds a table. In a narrower one its rows become lines."""
    widths = grid.widths()
    for n in range(grid.labels):  # names are broken between their words
        words = (word for row in (grid.header, *grid.rows) for word in row[n].split())
        widths[n] = max(map(len, words), default=0) + 2
    needed = _PIXELS_A_CHARACTER * sum(widths) + _MARGINS
    return next((frame for frame in _FRAMES if frame >= needed), _FRAMES[-1])


def _parts(grid: TextTable) -> list[TextTable]:
    return grid.split(_WIDTH)


def _details_parts(grid: TextTable) -> list[TextTable]:
    return _parts(grid.transposed() if len(grid.rows) <= _FEW else grid)
