"""Running a search's own launches cheaply: with a short window, and limits at which to give up."""

import math
from dataclasses import dataclass, replace

from expt.config.schema import Config
from expt.errors import FailureKind
from expt.execution import estimate
from expt.notes import Note
from expt.search import budget
from expt.search.budget import Budget
from expt.store.records import LaunchRecord, Status


@dataclass(frozen=True)
class Screening:
    """How one of a search's own launches is run."""

    config: Config
    is_short: bool = False
    """Whether its window is shorter than the trial's own."""
    patience: tuple[float, str] | None = None
    """After how many seconds it is given up, and why."""
    losing_throughput: float | None = None
    """A figure below this may come from a few steps only."""

    @classmethod
    def plan(cls, search_budget: Budget, trial: int) -> "Screening":
        full, config = search_budget.sweep.trials[trial].config, search_budget.config(trial)
        patience = search_budget.patience(trial)
        if patience and patience[0] < (estimate.timeout(config) or math.inf):
            config = replace(config, measure=replace(config.measure, timeout=patience[0]))
        else:
            patience = None
        floor = search_budget.losing_throughput(trial) if config.workload != full.workload else None
        return cls(config, config.measure.seconds < full.measure.seconds, patience, floor)

    def conclude(self, record: LaunchRecord) -> LaunchRecord:
        """Return the record with a note of its short window; if it was given up, as cancelled."""
        if self.patience and record.failure and record.failure.kind == FailureKind.TIMEOUT:
            seconds, why = self.patience
            if budget.own_seconds(record) >= seconds:  # else it met the job's time limit
                return _given_up(record, f"after {seconds:.1f} s: {why}")
        if not record.throughput:
            return record
        if record.throughput < (self.losing_throughput or 0):
            pace = f"{record.throughput:.3g} {record.unit}"
            return _given_up(record, f"at about {pace}: under a third of the best so far")
        if self.is_short:
            seconds = self.config.measure.seconds
            note = f"The search's own launches had measure.seconds={seconds:g} (tune.screen)."
            return replace(record, notes=(*record.notes, Note("short_window", note)))
        return record


def _given_up(record: LaunchRecord, why: str) -> LaunchRecord:
    """Return the record without a figure, which was not measured in full."""
    ranks = tuple(replace(x, throughput=None, step_ms=(), metrics={}) for x in record.ranks)
    return replace(
        record,
        status=Status.CANCELLED,
        error=f"given up {why}",
        failure=None,
        throughput=None,
        metrics={},
        notes=(),
        ranks=ranks,
    )
