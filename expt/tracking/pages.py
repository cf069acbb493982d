"""The pages of MLflow's UI that show a sweep, and the saved views behind them.

MLflow's own first page folds the trials away and shows no figure. A view is an experiment's tag,
as the Share button writes one, and a link names it.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from expt.analysis.summary.trial import TrialResult
from expt.tracking.content import Run

HINT = (
    "In MLflow: close its Assistant panel to see more columns, "
    "and a sweep's conclusion at the top of its run."
)
"""What a link cannot do for the user, since MLflow keeps that choice in the browser."""

_TAG_PREFIX = "mlflow.sharedViewState."
_SWEEPS_KEY = "expt-sweeps"
SWEEPS_TAG = _TAG_PREFIX + _SWEEPS_KEY
"""The tag that every experiment with a sweep has."""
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
    others: Sequence[str] = ()
    """The ids of further experiments whose runs it shows."""

    @property
    def tag(self) -> str:
        return _TAG_PREFIX + self.key

    @property
    def link(self) -> str:
        """Its address, relative to the UI's."""
        query = f"viewStateShareKey={self.key}&{_TRAINING}"
        if not self.others:
            return f"#/experiments/{self.experiment}/runs?{query}"
        ids = json.dumps(sorted([self.experiment, *self.others]), separators=(",", ":"))
        return f"#/compare-experiments/s?experiments={quote(ids)}&{query}"


def run_link(experiment: str, run: str, artifact: str = "") -> str:
    """Return the address of a run's page, or of one of its artifacts, relative to the UI's."""
    tab = f"/artifacts/{artifact}" if artifact else ""
    return f"#/experiments/{experiment}/runs/{run}{tab}?{_TRAINING}"


def trials_view(
    experiment: str,
    sweep: str,
    ranking: str,
    condition: str,
    runs: Sequence[tuple[Run, TrialResult]],
) -> View:
    """Return the table of these trials, which `condition` finds, in the report's order."""
    trials = [one for _, one in runs]
    keys = dict.fromkeys(key for one in trials for key in one.trial.varied)
    values = {key: {one.trial.varied.get(key, "") for one in trials} for key in keys}
    swept = [key for key in keys if len(values[key]) > 1][:_MOST_KEYS]
    name = _width(*(run.name for run, _ in runs), beside=60)
    shown = "result" if all(one.values or not one.error for one in trials) else "outcome"
    result = min(_width(*(run.tags.get(shown, "") for run, _ in runs), beside=30), _WIDEST_COLUMN)
    naming = {_NAME: name, _CREATED: 40}
    if name + result > _ROOM:
        # Names that would be cut alike leave their room to the row's number and the keys' columns.
        starts = [run.name[: (_ROOM - result - 60) // _PIXELS_A_CHARACTER] for run, _ in runs]
        naming = {_NAME: _ROOM - result, _CREATED: 40}
        if len(set(starts)) < len(starts):
            naming = {_NAME: 110, _CREATED: 40, "tags.`row`": 55}
    columns = {
        **naming,
        f"tags.`{shown}`": result,
        "tags.`verdict`": 90,
        **{f"params.`{key}`": min(_width(key, *values[key]), _WIDEST_COLUMN) for key in swept},
        "tags.`ratio`": 145,
        **({"tags.`cause`": 500} if any("cause" in run.tags for run, _ in runs) else {}),
        "metrics.`throughput`": 170,
        "tags.`findings`": 200,
        "tags.`cpus_by_rank`": 200,
        "tags.`affinity.verdict`": 130,
    }
    state = _state(condition, "tags.`row`", columns, is_ascending=True)
    key = re.sub(r"[^\w.-]", "_", f"expt-{sweep}-{ranking}", flags=re.ASCII)  # for a tag and a link
    name_in_menu = sweep if ranking == "1" else f"{sweep} ({ranking})"
    listed = _listed(name_in_menu, min(run.started for run, _ in runs), state)
    return View(trials[0].trial.config.workload.name, experiment, key, listed)


def saved_trials_views(experiment: str, tags: Iterable[tuple[str, str]]) -> list[View]:
    """Return the tables of trials that an experiment's tags hold, the latest sweep's first."""
    views = []
    for tag, state in sorted(tags, reverse=True):
        if tag.startswith(f"{_TAG_PREFIX}expt-") and tag != SWEEPS_TAG:
            key = tag.removeprefix(_TAG_PREFIX)
            title = key.removeprefix("expt-").removesuffix("-1")
            views.append(View(title, experiment, key, state))
    return views


def sweeps_view(experiment: str, condition: str, experiments: Iterable[str]) -> View:
    """Return the table of the sweeps that `condition` finds in these experiments, newest first."""
    columns = {
        _NAME: 220,
        _CREATED: 40,
        "tags.`outcome`": 260,
        "tags.`arguments`": 360,
        "tags.`use`": 260,
        "tags.`result`": 140,
    }
    state = _state(condition, "attributes.start_time", columns, is_ascending=False)
    others = sorted(set(experiments) - {experiment})
    return View(
        "all sweeps", experiment, _SWEEPS_KEY, _listed("expt: all sweeps", 0, state), others
    )


def _listed(name: str, created: float, state: dict[str, object]) -> str:
    """Return a state with the fields that list it under Views. Older servers read only its own."""
    fields = {"name": name, "createdAt": int(1e3 * created), "state": json.dumps(state)}
    return json.dumps(state | fields)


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
        "runsHiddenMode": "SHOW_ALL",  # or charts have only the first ten
    }
