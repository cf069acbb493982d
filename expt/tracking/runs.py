"""A real job as an MLflow run, brought up to date while the job runs."""

import itertools
from collections.abc import Iterator
from typing import Any

from expt import cpulist
from expt.analysis import runs
from expt.analysis.runs import Run
from expt.store.records import Sweep
from expt.store.runs import Stored
from expt.tracking import client, locations, retries, sync
from expt.tracking.address import Store

_STATUS = {runs.OK: "FINISHED", runs.FAILED: "FAILED", runs.UNKNOWN: "KILLED"}
_RUN, _UP_TO = "expt.run", "expt.logged_up_to"
_MOST_METRICS_A_CALL = 900


def write(sweep: Sweep, stored: Stored, run: Run, store: Store) -> None:
    """Add the readings that the store lacks, each at its second. Raises TrackingError."""
    config = sweep.trials[stored.start.trial].config
    name = sync._experiment_name(store, config.tracking.experiment or config.workload.name)
    with client.connect(store) as mlflow:
        from mlflow.entities import Metric, RunTag, ViewType

        if not retries.call(mlflow.get_experiment_by_name, name):
            locations.create_experiment(mlflow, store, name)
        experiment = retries.call(mlflow.get_experiment_by_name, name).experiment_id
        same = f"tags.`{_RUN}` = '{run.id}'"
        found: Any = retries.call(mlflow.search_runs, [experiment], same, ViewType.ALL)
        tags = {_RUN: run.id, "expt.sweep": sweep.id, "mlflow.source.name": "expt exec"}
        started = int(run.started * 1e3)
        own = found[0] if found else mlflow.create_run(experiment, started, tags, f"exec {run.id}")
        if own.info.lifecycle_stage != "active" or own.info.status in ("FINISHED", "FAILED"):
            return
        up_to = float(own.data.tags.get(_UP_TO, -1))
        points = [point for point in _points(stored, run) if point[2] > up_to or point[3]]
        metrics = [Metric(x, value, started + int(at * 1e3), int(at)) for x, value, at, _ in points]
        for first in range(0, len(metrics), _MOST_METRICS_A_CALL):
            retries.call(mlflow.log_batch, own.info.run_id, metrics[first:][:_MOST_METRICS_A_CALL])
        latest = max([up_to, *(at for _, _, at, is_total in points if not is_total)])
        tags = {_UP_TO: repr(latest), "trial": run.trial, "unit": run.unit}
        tags["findings"] = " ".join(finding.code for finding in run.findings)
        retries.call(mlflow.log_batch, own.info.run_id, [], [], [*map(RunTag, tags, tags.values())])
        if run.status in _STATUS:
            ended = started + int(run.seconds * 1e3)
            retries.call(mlflow.set_terminated, own.info.run_id, _STATUS[run.status], ended)


def _points(stored: Stored, run: Run) -> Iterator[tuple[str, float, float, bool]]:
    """Yield each point's name, value and second, and whether it is of the job so far."""
    series = next(iter(stored.readings.values()), [])
    all_work = runs.work_done(stored, [some[-1] for some in stored.readings.values()])
    own_work = runs.work_done(stored, series[-1:])
    for before, now in itertools.pairwise(series):
        work = runs.work_done(stored, [now]) - runs.work_done(stored, [before])
        looped, seconds = now.loop_seconds - before.loop_seconds, now.seconds - before.seconds
        values = {"pace": work / looped * all_work / own_work if work > 0 < looped else None}
        if not now.is_last:
            values |= {
                "rank0.memory_mb": now.memory_bytes / 1e6,
                "rank0.cpus_allowed": len(cpulist.parse(now.cpus)),
                "rank0.cores_used": (now.cpu_seconds - before.cpu_seconds) / seconds,
                "rank0.gpu_utilization": now.gpu_utilization,
                "rank0.gpu_memory_mb": now.gpu_bytes and now.gpu_bytes / 1e6,
            }
        yield from ((x, v, now.seconds, False) for x, v in values.items() if v is not None)
    totals = "throughput progress seconds seconds_left ratio_to_forecast peak_memory_mb"
    for name in totals.split():
        if (value := getattr(run, name)) is not None:
            yield name, value, run.seconds, True
