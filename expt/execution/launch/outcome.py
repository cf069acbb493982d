"""From what the ranks reported to one launch's record."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from expt import cpulist
from expt.analysis import devices
from expt.analysis.inference.statistics import percentile
from expt.config.schema import Config
from expt.errors import FailureKind, LaunchError
from expt.execution.launch import attribution
from expt.execution.launch.coordinator import LaunchLog, RankState
from expt.notes import Note
from expt.placement.plan import RankPlan
from expt.placement.spec import LaunchSpec
from expt.store import named_files
from expt.store.records import Failure, LaunchRecord, Observation, RankRecord, Status
from expt.workloads.readings import Figure, RankRun, Reading

_STEPS_KEPT = 100
# A program's helper processes end a moment after it. This share of its run is more than a moment.
_NOTABLE_OVERHANG = 0.1


def conclude(
    record: LaunchRecord, config: Config, spec: LaunchSpec, log: LaunchLog
) -> LaunchRecord:
    """`record` with the launch's figure, or with its failure."""
    ranks = tuple(
        _rank_record(plan, spec.hosts[plan.machine], log.ranks.get(plan.rank))
        for plan in spec.ranks
    )
    record = replace(record, ranks=ranks, resolved=resolved(config, ranks))
    if failure := attribution.first_failure(log, len(ranks)):
        return replace(record, failure=failure)
    states = [log.ranks[rank.rank] for rank in ranks]
    try:
        figure = config.workload.combine(list(map(_rank_run, states, ranks)))
        notes = _knobs_notes(config, ranks)
    except LaunchError as error:
        return replace(record, failure=Failure(error.kind, str(error), error.rank))
    record = _with_figure(record, figure)
    record = replace(record, notes=record.notes + notes)
    return replace(record, metrics=record.metrics | devices.metrics(record, config.workload))


def _knobs_notes(config: Config, ranks: Sequence[RankRecord]) -> tuple[Note, ...]:
    """Raises LaunchError if a knob finds that a rank measured something else than was asked."""
    notes: list[Note] = []
    for rank in ranks:
        for knob in config.knobs():
            if why := knob.why_invalid(rank.observation):
                raise LaunchError(f"rank {rank.rank}: {why}", FailureKind.NO_MATCH, rank.rank)
            notes += knob.notes(rank.observation)
    return tuple(dict.fromkeys(notes))


def resolved(config: Config, ranks: Sequence[RankRecord]) -> dict[str, int]:
    """What `auto`, `fill` and 0 came to: as observed, else as the framework will choose."""
    worker = next(rank for rank in ranks if not rank.is_master)
    cpus, seen = len(cpulist.parse(worker.cpus)), worker.observation
    values = {
        "ranks": len(ranks) // config.placement.nodes,
        "world_size": len(ranks),
        "cpus_per_rank": cpus,
    }
    for pool in ("intra_op", "inter_op"):
        asked = getattr(config.threading, pool)
        if config.workload.program() is None:
            size = getattr(seen, pool, None) or asked or cpus
        else:  # it may use another framework, so nothing is assumed once it has run
            size = getattr(seen, pool) if seen else asked
        if size:
            values[pool] = size
    return values | config.workload.resolved(config.threading.intra_op or cpus, cpus)


def planned_rank(plan: RankPlan, host: str) -> RankRecord:
    """A rank's record, with nothing observed yet."""
    cpus, nodes = cpulist.render(plan.cpus), cpulist.render(plan.memory_nodes)
    return RankRecord(plan.rank, host, cpus, nodes, plan.gpus, plan.bound, plan.is_master)


def _rank_record(plan: RankPlan, host: str, state: RankState | None) -> RankRecord:
    if state is None:
        return planned_rank(plan, host)
    record = planned_rank(plan if plan.bound else replace(plan, cpus=state.join.cpus), host)
    record = replace(record, observation=_observation(state))
    if (end := state.exited) is None:
        return record
    left = end.left_running
    is_notable = left and (left.killed or left.seconds > _NOTABLE_OVERHANG * end.seconds)
    return replace(
        record,
        memory_binding_error=end.memory_binding_error,
        left_running=left if is_notable else None,
    )


def _observation(state: RankState) -> Observation | None:
    """What the collectors saw. The framework's announcements fill its gaps, and overrule a setting
    that was only not seen to be on. What was seen from inside the program beats both."""
    source = state.measured or state.exited
    seen = source.observation if source else None
    if seen is None or state.exited is None:
        return seen
    announced = state.exited.announced
    facts = {name: on for name, on in announced.items() if on or getattr(seen, name) is None}
    return replace(seen, **facts | (state.exited.reading or Reading()).observed)


def _rank_run(state: RankState, rank: RankRecord) -> RankRun:
    source = state.measured or state.exited
    assert state.exited and source and source.reading and rank.observation
    cpu_seconds = rank.observation.user_seconds + rank.observation.system_seconds
    return RankRun(source.reading, state.exited.seconds, cpu_seconds, rank.left_running)


def _with_figure(record: LaunchRecord, figure: Figure) -> LaunchRecord:
    ranks = tuple(
        replace(
            rank,
            throughput=None if rank.is_master else reading.throughput,
            steps=reading.steps,
            step_ms=_even_sample(reading.step_ms),
            metrics=reading.metrics,
        )
        for rank, reading in zip(record.ranks, figure.ranks, strict=True)
    )
    return replace(
        record,
        status=Status.OK,
        throughput=figure.job.throughput,
        unit=figure.job.unit or record.unit,
        metrics=figure.job.metrics | _step_metrics(figure.job.step_ms) | _usage_metrics(ranks),
        ranks=ranks,
        tables=figure.job.tables,
        rounding=figure.job.rounding,
        notes=figure.job.notes,
        versions=figure.job.versions,
        samples_per_step=figure.job.samples_per_step,
        samples_from=figure.job.samples_from,
        forecast=figure.job.forecast,
        training=figure.job.training,
        files=named_files.digests_of(figure.job.files),
    )


def _even_sample(step_ms: Sequence[float]) -> tuple[float, ...]:
    return tuple(round(ms, 6) for ms in step_ms[:: len(step_ms) // _STEPS_KEPT + 1])


def _step_metrics(step_ms: Sequence[float]) -> dict[str, float]:
    metrics = {"step_ms_mean": fmean(step_ms)} if step_ms else {}
    for name, percent in (("median", 50), ("p95", 95), ("p99", 99)):
        if (value := percentile(step_ms, percent)) is not None:
            metrics[f"step_ms_{name}"] = value
    return metrics


def _usage_metrics(ranks: Sequence[RankRecord]) -> dict[str, float]:
    seen = [rank.observation for rank in ranks if rank.observation]
    metrics = {
        "cores_used": sum(one.cores_used for one in seen),
        "page_faults_per_s": sum(
            (one.minor_faults + one.major_faults) / one.seconds for one in seen
        ),
    }
    if all(one.peak_memory_bytes for one in seen):
        metrics["peak_memory_mb"] = sum(one.peak_memory_bytes or 0 for one in seen) / 1e6
    return metrics
