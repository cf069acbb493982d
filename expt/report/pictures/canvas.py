"""What every picture shares."""

import io
import warnings
from typing import Any

from expt.analysis.summary.trial import TrialResult
from expt.report.blocks import Picture
from expt.report.words import printable, shortened

GOOD, PLAIN, BAD = "#2e8b57", "#7b93b3", "#c0392b"

STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a `$` in a trial's name is a dollar
}


def axes(width: float, height: float) -> Any:
    """Return the axes of a new figure of this size, in inches."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height)).subplots()


def finished(plot: Any, name: str, caption: str, trials: tuple[int, ...] = ()) -> Picture:
    """Return the plot's figure as a PNG picture."""
    data = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # glyphs that the font lacks
        plot.figure.savefig(data, format="png", dpi=110, bbox_inches="tight")
    return Picture(f"{name}.png", caption, data.getvalue(), trials)


def label(text: str) -> str:
    """Return a user's text as one short, printable line."""
    return shortened(printable(text).replace("\n", " "), 90)


def name_of(result: TrialResult) -> str:
    """Return a trial's name as a label. A long one loses its keys' sections."""
    brief = " ".join(
        f"{key.rpartition('.')[2]}={value}" for key, value in result.trial.varied.items()
    )
    return label(brief if brief and len(result.trial.name) > 48 else result.trial.name)
