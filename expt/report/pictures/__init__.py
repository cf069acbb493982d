"""The pictures of a sweep, for report.html and MLflow."""

import importlib
import os

from expt.analysis.summary.results import SweepResult
from expt.report.blocks import Picture
from expt.report.pictures import canvas, charts, machine, speedup


def preload() -> None:
    os.environ.pop("MPLBACKEND", None)  # a notebook's backend may not be installed here
    importlib.import_module("matplotlib.figure")


def draw(result: SweepResult) -> list[Picture]:
    """Return every picture that the sweep's results allow."""
    preload()
    import matplotlib.style

    rankings = [[one for one in group if one.values] for group in result.rankings()]
    rankings = [group for group in rankings if group]
    found: list[Picture | None] = []
    # "default" sets aside a user's matplotlibrc.
    with matplotlib.style.context(["default", canvas.STYLE]):
        found.append(speedup.draw(result.scaling))
        for number, group in enumerate(rankings, 1):
            suffix = f"-{number}" if len(rankings) > 1 else ""
            found += [chart(group, suffix) for chart in charts.OF_A_RANKING]
        ranked = [one for group in rankings for one in group]
        found += [charts.factor_sizes(ranked), *machine.maps(ranked, result.machines)]
    return list(filter(None, found))
