"""Combining the runs of a command's ranks into the launch's figure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from expt import cpulist
from expt.errors import FailureKind, LaunchError
from expt.workloads.programs import Leftovers
from expt.workloads.readings import Figure, RankRun, Reading, merged

Reduce = Literal["sum", "rank0", "one", "slowest"]

_REAL_WORK_CPU_SECONDS = 0.2


def combine_printed(runs: Sequence[RankRun], reduce: Reduce | None) -> Figure:
    for rank, run in enumerate(runs):
        left = run.left_running
        if left and left.killed and (left.were_busy or left.were_printing):
            raise _cut_short(rank, left)
    return _reduced([run.reading for run in runs], runs, reduce)


def combine_run_times(
    runs: Sequence[RankRun], reduce: Reduce | None, items: float, are_copies: bool
) -> Figure:
    """Each run is worth `items`. Only a run that did the work itself may leave a helper behind."""
    for rank, run in enumerate(runs):
        if (left := run.left_running) and left.killed:
            enough_work = max(_REAL_WORK_CPU_SECONDS, 10 * left.cpu_seconds)
            if left.were_busy or run.cpu_seconds < enough_work:
                raise _cut_short(rank, left)
    readings = [replace(run.reading, throughput=items / _seconds(run)) for run in runs]
    figure = _reduced(readings, runs, reduce)
    if reduce or not are_copies:
        return figure
    # So many copies were done by the time that the last one was.
    throughput = len(runs) * items / max(map(_seconds, runs))
    return replace(figure, job=replace(figure.job, throughput=throughput))


def _seconds(run: RankRun) -> float:
    """The run's length, up to the end of what it left behind, if that ended by itself."""
    left = run.left_running
    return max(run.seconds + (left.seconds if left and not left.killed else 0), 1e-6)


def _cut_short(rank: int, left: Leftovers) -> LaunchError:
    return LaunchError(
        f"rank {rank} ended while {', '.join(left.names)} still ran, so its work was cut short. "
        "Have the command wait for what it starts: drop the &, or end it with `wait`",
        rank=rank,
    )


def _reduced(readings: list[Reading], runs: Sequence[RankRun], reduce: Reduce | None) -> Figure:
    counted = _counted(readings, reduce)
    rates = [reading.throughput or 0.0 for reading in counted]
    job = merged(counted, sum(rates) if reduce == "sum" else min(rates))
    # With `one`, another rank may be the one that prints the loss.
    extras = (merged(readings, 0) if reduce == "one" else job).metrics
    metrics = {"wall_seconds": max(map(_seconds, runs))} | extras
    return Figure(replace(job, metrics=metrics), tuple(readings))


def _counted(readings: list[Reading], reduce: Reduce | None) -> list[Reading]:
    """The readings that make the job's figure. Raises LaunchError if one is missing or unusable."""
    counted = readings[:1] if reduce == "rank0" else readings
    for rank, reading in enumerate(counted):
        if reading.error:
            raise LaunchError(reading.error, rank=rank)
    printing = [rank for rank, reading in enumerate(readings) if reading.throughput]
    if reduce == "one" and len(printing) > 1:
        raise LaunchError(
            f"workload.reduce=one, but ranks {cpulist.render(printing)} printed a figure. "
            "Use sum, rank0 or slowest"
        )
    if reduce == "one" and printing:
        return [readings[printing[0]]]
    for rank, reading in enumerate(counted):
        if not reading.throughput:
            hint = " (only one rank did: use workload.reduce=one)" if len(printing) == 1 else ""
            cause = f"workload.metric matched nothing that rank {rank} printed{hint}"
            raise LaunchError(cause, FailureKind.NO_MATCH, rank)
    return counted
