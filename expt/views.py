"""What the Python API returns. Their attributes are public, and named as in the JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.driver import state
from expt.execution.plans import SweepPlan
from expt.report import document, plans, spreadsheet
from expt.schedulers.base import JobScript
from expt.store import explanations
from expt.store.explanations import Explanation
from expt.store.folder import SweepStore

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Trial:
    """One combination of settings, and what its launches measured. A missing figure is None."""

    name: str
    status: str
    throughput: float | None
    unit: str
    interval: list[float] | None
    ratio_to_best: float | None
    tied_with_best: bool | None
    error: str | None
    varied: dict[str, str] = field(repr=False)
    config: dict[str, Any] = field(repr=False)
    resolved: dict[str, int] = field(repr=False)
    metrics: dict[str, float | None] = field(repr=False)
    findings: list[dict[str, Any]] = field(repr=False)
    notes: list[str] = field(repr=False)
    launches: list[dict[str, Any]] = field(repr=False)
    ratio_interval: list[float] | None = None
    undecided: bool = False
    framework: str | None = None


class Sweep:
    """A sweep as it was when it was read. `expt.load(sweep.path)` reads it again."""

    def __init__(self, store: SweepStore, result: SweepResult | None = None) -> None:
        self._store, self._result = store, result
        self._explanations: list[Explanation] = explanations.load(store) if result else []

    def __repr__(self) -> str:
        return f"expt.load({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self._store.path

    @property
    def id(self) -> str:
        return self._store.sweep.id

    @property
    def command(self) -> list[str]:
        """The arguments of `expt` that run it again."""
        return list(self._store.sweep.command)

    @property
    def status(self) -> str:
        """`ok` if it is complete and no trial failed; else `running`, `pending` and so on."""
        return str(self.result.status)

    @property
    def trials(self) -> list[Trial]:
        """The trials, in the order of the sweep."""
        return [_trial(result) for result in self.result.trials]

    @property
    def best(self) -> Trial | None:
        """What `tune` chose, else the fastest trial; of several workloads, the first one's."""
        best = self.result.best()
        return _trial(best) if best else None

    @property
    def conclusion(self) -> dict[str, Any]:
        """What to use, its gain over the baseline, why, and any reason to distrust the sweep."""
        return dict(_plain(document.conclusion(self.result, self._explanations)))

    @property
    def notes(self) -> list[str]:
        return list(map(str, self.result.notes))

    def to_dict(self) -> dict[str, Any]:
        """What `expt report --json` prints."""
        return dict(_plain(document.report(self.result, self._explanations)))

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each trial, fastest first, with the columns of `expt report --csv`."""
        import pandas

        rankings = self.result.rankings()
        return pandas.DataFrame([_plain(spreadsheet.row_of(x)) for some in rankings for x in some])

    @property
    def result(self) -> SweepResult:
        """The sweep as expt holds it, which may change between releases. Read on first use."""
        if not self._result:
            self._result = state.result_of(self._store)
            self._explanations = explanations.load(self._store)
        return self._result


class Plan:
    """What a sweep would do."""

    def __init__(self, plan: SweepPlan, jobs: Sequence[JobScript]) -> None:
        self._plan, self._jobs = plan, jobs

    def __repr__(self) -> str:
        return f"<expt.Plan of {len(self._plan.trials)} trials>"

    @property
    def seconds(self) -> float | None:
        """Its estimated length, or None if that cannot be known."""
        return self._plan.seconds()

    @property
    def notes(self) -> list[str]:
        return list(map(str, self._plan.notes))

    @property
    def trials(self) -> list[dict[str, Any]]:
        return list(self.to_dict()["trials"])

    def to_dict(self) -> dict[str, Any]:
        """What `expt plan --json` prints."""
        return dict(_plain(plans.as_json(self._plan, self._jobs)))

    def print(self) -> None:
        """Print it as `expt plan` does."""
        plans.print_plan(self._plan, self._jobs)


def _trial(result: TrialResult) -> Trial:
    values = _plain(document.trial(result))
    return Trial(**{attribute.name: values[attribute.name] for attribute in fields(Trial)})


def _plain(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))
