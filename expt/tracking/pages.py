"""The pages of MLflow's UI that show a sweep, and the saved views behind them.

MLflow's own first page folds the trials away and shows no figure. A view is an experiment's tag,
as the Share button writes one, and a link names it.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from expt.analysis.summary.trial import TrialResult
from expt.report import answer

RELOAD_HINT = 'Click "Override saved view", or a reload drops the columns.'
HINT = (
    f"In MLflow: {RELOAD_HINT} Close its Assistant panel to see more of them, "
    "and a sweep's conclusion at the top of its run."
)
"""What a link cannot do for the user, since MLflow keeps both choices in the browser."""

_TAG_PREFIX = "mlflow.sharedViewState."
_TRAINING = "workflowType=machine_learning"  # or the UI opens on traces
_NAME, _CREATED, _DURATION = "attributes.`Run Name`", "runDateAndNestInfo", "duration"
_MOST_KEYS = 8
"""The most swept keys that get a column."""
_PIXELS_A_CHARACTER = 7
_WIDEST_COLUMN = 260
_ROOM = 490
"""The pixels for a run's name and result that leave its verdict in view in a window of 1280."""


@dataclass(frozen=True)
class View:
    """A table of runs, as it is saved in an experiment."""

    title: str
    experiment: str
    """The experiment's id."""
    key: str
    state: str

    @property
    def tag(self) -> str:
        return _TAG_PREFIX + self.key

    @property
    def link(self) -> str:
        """Its address, relative to the UI's."""
        return f"#/experiments/{self.experiment}/runs?viewStateShareKey={self.key}&{_TRAINING}"


def run_link(experiment: str, run: str, artifact: str = "") -> str:
    """Return the address of a run's page, or of one of its artifacts, relative to the UI's."""
    tab = f"/artifacts/{artifact}" if artifact else ""
    return f"#/experiments/{experiment}/runs/{run}{tab}?{_TRAINING}"


def trials_view(experiment: str, key: str, condition: str, trials: Sequence[TrialResult]) -> View:
    """Return the table of these trials, which `condition` finds, in the report's order."""
    keys = dict.fromkeys(key for one in trials for key in one.trial.varied)
    values = {key: {one.trial.varied.get(key, "") for one in trials} for key in keys}
    swept = [key for key in keys if len(values[key]) > 1][:_MOST_KEYS]
    name = _width(*(one.trial.name for one in trials), beside=60)
    result = min(_width(*map(answer.figure, trials), beside=30), _WIDEST_COLUMN)
    # A name that would be cut anyway leaves its room to the row's number and the keys' columns.
    naming = {_NAME: name, _CREATED: 40}
    if name + result > _ROOM:
        naming = {_NAME: 110, _CREATED: 40, "tags.`row`": 55}
    columns = {
        **naming,
        "tags.`result`": result,
        "tags.`verdict`": 90,
        **{f"params.`{key}`": min(_width(key, *values[key]), _WIDEST_COLUMN) for key in swept},
        "tags.`ratio`": 145,
        "metrics.`throughput`": 170,
        "tags.`findings`": 200,
        "tags.`cpus_by_rank`": 200,
        "tags.`affinity.verdict`": 130,
    }
    state = _state(condition, "tags.`row`", columns, is_ascending=True)
    key = re.sub(r"[^\w.-]", "_", key, flags=re.ASCII)  # it goes into a tag's name and a link
    return View(trials[0].trial.config.workload.name, experiment, key, json.dumps(state))


def sweeps_view(experiment: str, condition: str) -> View:
    """Return the table of the sweeps that `condition` finds, newest first."""
    columns = {
        _NAME: 220,
        _CREATED: 40,
        "tags.`arguments`": 440,
        "tags.`result`": 140,
        "tags.`use`": 300,
    }
    state = _state(condition, "attributes.start_time", columns, is_ascending=False)
    # With these fields it is also listed under Views. Older servers read only the state's own.
    listed = {"name": "expt: all sweeps", "createdAt": 0, "state": json.dumps(state)}
    return View("all sweeps", experiment, "expt-sweeps", json.dumps(state | listed))


def _width(*texts: str, beside: int = 40) -> int:
    """Return the pixels of a column that holds these texts, and its margins and icons."""
    return _PIXELS_A_CHARACTER * max(map(len, texts)) + beside


def _state(
    condition: str, order: str, widths: dict[str, int], *, is_ascending: bool
) -> dict[str, object]:
    return {
        "searchFilter": condition,
        "orderByKey": order,
        "orderByAsc": is_ascending,
        "selectedColumns": [column for column in widths if column not in (_NAME, _CREATED)],
        "columnOrder": [*widths, _DURATION],
        "columnWidths": widths,
    }
