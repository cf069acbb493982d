"""The pictures of a sweep, for report.html and MLflow."""

import importlib
import os
from dataclasses import replace

from expt.analysis.decision import choosing
from expt.analysis.summary.results import SweepResult
from expt.report import labels
from expt.report.blocks import Picture
from expt.report.pictures import canvas, charts, gains, machine, speedup


def preload() -> None:
    os.environ.pop("MPLBACKEND", None)  # a notebook's backend may not be installed here
    importlib.import_module("matplotlib.figure")


def draw(result: SweepResult) -> list[Picture]:
    """Return every picture that the sweep's results allow."""
    preload()
    import matplotlib.style

    names = labels.of_trials(result)
    rankings = [
        [replace(x, trial=replace(x.trial, name=names[x.trial.index])) for x in group if x.values]
        for group in result.rankings()
    ]
    rankings = [group for group in rankings if group]
    found: list[Picture | None] = []
    # "default" sets aside a user's matplotlibrc.
    with matplotlib.style.context(["default", canvas.STYLE]):
        found.append(gains.by_change(result))
        found.append(speedup.draw(result.scaling))
        for number, group in enumerate(rankings, 1):
            suffix = f"-{number}" if len(rankings) > 1 else ""
            found.append(gains.job_parts(group, choosing.baseline(result), suffix))
            kinds = charts.OF_A_SEARCH if result.tuning else charts.OF_A_GRID
            found += [chart(group, suffix) for chart in kinds]
        ranked = [one for group in rankings for one in group]
        found += [charts.factor_sizes(ranked), *machine.maps(ranked, result.machines)]
    return list(filter(None, found))
