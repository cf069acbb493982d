"""What every picture shares."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

from expt.report.blocks import Picture
from expt.report.words import printable, shortened

GOOD, PLAIN, BAD = "#2e8b57", "#7b93b3", "#c0392b"
WIDTH = 5.6
"""Inches. Text stays legible where MLflow shrinks such a picture to 500 pixels."""
BAR = 0.36
"""The thickness of a row's bar."""
_LONGEST_LABEL = 68

STYLE = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a `$` in a trial's name is a dollar
}


def axes(width: float, height: float) -> Any:
    """Return the axes of a new figure of this size, in inches."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height)).subplots()


def rows(names: Sequence[str]) -> Any:
    """Return an empty plot with a row for each name, from the top down. The names stand above
    their rows, and so take none of the width."""
    plot = axes(WIDTH, 0.2 + 0.4 * len(names))
    plot.set_position((0, 0, 1, 1))
    plot.set(ylim=(len(names) - 0.6, -0.8), yticks=[], axisbelow=True)
    plot.spines["left"].set_visible(False)
    plot.grid(axis="x", alpha=0.25)
    plot.tick_params(labeltop=len(names) > 20)
    for row, name in enumerate(names):
        plot.text(0, row - 0.24, label(name), transform=plot.get_yaxis_transform(), va="baseline")
    return plot


def legend(plot: Any, columns: int = 1) -> None:
    """Put the legend above the plot, where it takes none of the width."""
    plot.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, ncols=columns)


def finished(plot: Any, name: str, caption: str, trials: tuple[int, ...] = ()) -> Picture:
    """Return the plot's figure as a PNG picture."""
    data = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # glyphs that the font lacks
        plot.figure.savefig(data, format="png", dpi=110, bbox_inches="tight")
    return Picture(f"{name}.png", caption, data.getvalue(), trials)


def label(text: str) -> str:
    """Return a user's text as one short, printable line."""
    return shortened(printable(text).replace("\n", " "), _LONGEST_LABEL)
