"""Making the line that `expt list` shows of a sweep."""

import shlex
from pathlib import Path

from expt.analysis.summary.results import SweepResult
from expt.config.schema import Config
from expt.driver import state
from expt.errors import BadInput
from expt.store import summaries
from expt.store.folder import SweepStore
from expt.store.records import Status
from expt.store.summaries import Summary


def of_folder(folder: Path) -> Summary:
    """Analyse a sweep, and store its summary unless a job may still change it."""
    store = SweepStore(folder)
    try:
        stamp = summaries.stamp(folder)
        result = state.result_of(store)
    except (BadInput, OSError) as error:
        return Summary(folder.name, 0.0, (), str(error), (), "unreadable")
    keep(store, stamp, result)
    return _summary(result)


def keep(store: SweepStore, stamp: summaries.Stamp, result: SweepResult) -> None:
    """Store the summary of a result, which was read when the folder had this `stamp`."""
    if result.status not in (Status.RUNNING, Status.PENDING):
        summaries.write(store.path, stamp, _summary(result))


def _summary(result: SweepResult) -> Summary:
    sweep, best = result.sweep, result.best()
    subjects = dict.fromkeys(_subject(trial.config) for trial in sweep.trials)
    shown = _subject(best.trial.config) if best else next(iter(subjects))
    workloads = len({trial.config.workload.name for trial in sweep.trials})
    return Summary(
        sweep.id,
        sweep.created,
        sweep.command,
        shown + (f" and {workloads - 1} more" if workloads > 1 else ""),
        tuple(sorted({host for trial in result.trials for host in trial.hosts})),
        str(result.status),
        best=best.trial.name if best else None,
        throughput=best.throughput if best else None,
        unit=best.unit if best else None,
        best_short_name=sweep.short_name(best.trial.index) if best else None,
    )


def _subject(config: Config) -> str:
    workload = config.workload
    program = workload.program()
    what = shlex.join(program.argv) if program else workload.subject()
    return what if program or what == workload.name else f"{workload.name} {what}"
