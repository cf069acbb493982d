"""The descriptions that MLflow shows at the top of a run's or an experiment's page."""

from collections.abc import Sequence

from expt.report.markdown import escaped
from expt.tracking.pages import View

TAG = "mlflow.note.content"

_END = "<!-- expt rewrites what is above this line, and keeps what is below. -->"
_ALL_SWEEPS, _MOST_TABLES = "[All sweeps](", 3
_LONGEST = 5000
"""What the oldest servers take as a tag's value."""


def links(views: Sequence[View], sweeps: View, report: str) -> str:
    """Return a paragraph that leads to a sweep's report, its tables and the other sweeps."""
    names = [f"Trials of {view.title}" if len(views) > 1 else "Trials" for view in views]
    targets = [
        ("Report", report),
        *zip(names, (view.link for view in views), strict=True),
        ("All sweeps", sweeps.link),
    ]
    return " · ".join(f"[{escaped(name)}]({target})" for name, target in targets)


def of_experiment(sweeps: View, trials: Sequence[View], stored: str | None) -> str:
    """Return an experiment's description with its first line of links up to date.

    They also bring back a table's columns after a reload. One without that line is the user's.
    """
    if stored is not None and not stored.startswith(_ALL_SWEEPS):
        return stored
    latest = " · ".join(f"[{escaped(view.title)}]({view.link})" for view in trials[:_MOST_TABLES])
    line = f"{_ALL_SWEEPS}{sweeps.link}){f' · Trials of {latest}' if latest else ''}"
    return "\n".join([line, *(stored or "").split("\n")[1:]])


def merged(blocks: Sequence[str], stored: str) -> str:
    """Return a run's description: as many of our paragraphs as fit, then what the user wrote."""
    own = stored.rpartition(_END)[2].strip()
    for kept in range(len(blocks), 0, -1):
        text = "\n\n".join([*blocks[:kept], _END, own]).strip()
        if len(text) <= _LONGEST:
            return text
    return own
