"""From what the ranks reported to one launch's number, or to the cause of its failure."""

import itertools
import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from expt import cpulist
from expt.analysis.statistics import percentile
from expt.config.schema import Config
from expt.errors import LaunchError
from expt.hardware.topology import grouped
from expt.launch.meeting import Attendance, Minutes
from expt.placement.plan import RankPlan
from expt.store.records import LaunchRecord, Observation, RankRecord
from expt.workloads.command import Command
from expt.workloads.support import output

LOST = "was lost: the process that watched it was killed, or its node failed"

_STEPS_KEPT = 100


def log_of(logs: Path, rank: int) -> Path:
    return logs / f"rank{rank}.log"


def conclude(
    record: LaunchRecord,
    config: Config,
    plans: Sequence[RankPlan],
    hosts: Sequence[str],
    minutes: Minutes,
    logs: Path,
) -> LaunchRecord:
    """`record`, a failed one so far, with what the launch showed."""
    ranks = tuple(_rank(p, hosts[p.machine], minutes.ranks.get(p.rank), logs) for p in plans)
    record = replace(record, ranks=ranks, resolved=resolved(config, ranks))
    try:
        _raise_failure(minutes, len(plans), logs)
        heard = [minutes.ranks[plan.rank] for plan in plans]
        if isinstance(config.workload, Command):
            record = _of_command(record, config.workload, heard, logs)
        else:
            record = _of_steps(record, config.workload.needs_mpi(len(plans)), heard)
    except LaunchError as error:
        return replace(record, error=str(error))
    return replace(record, status="ok", metrics=record.metrics | _usage(record.ranks))


def resolved(config: Config, ranks: Sequence[RankRecord]) -> dict[str, int]:
    """What `auto`, `fill` and 0 came to: as observed, else as TensorFlow will choose."""
    worker = next(rank for rank in ranks if not rank.is_master)
    cpus, seen = len(cpulist.parse(worker.cpus)), worker.observation
    values = {
        "ranks": len(ranks) // config.placement.nodes,
        "world_size": len(ranks),
        "cpus_per_rank": cpus,
    }
    for pool in ("intra_op", "inter_op"):
        assumed = getattr(config.threading, pool) or (
            0 if config.workload.name == "command" else cpus
        )
        if size := getattr(seen, pool, None) or assumed:
            values[pool] = size
    return values | config.workload.resolved(config.threading.intra_op or cpus, cpus)


def planned(plan: RankPlan, host: str) -> RankRecord:
    cpus, nodes = cpulist.render(plan.cpus), cpulist.render(plan.memory_nodes)
    return RankRecord(plan.rank, host, cpus, nodes, plan.gpus, plan.bound, plan.is_master)


def _rank(plan: RankPlan, host: str, heard: Attendance | None, logs: Path) -> RankRecord:
    if heard is None:
        return planned(plan, host)
    source = heard.measured or heard.exited
    seen = source.observation if source else None
    return replace(
        planned(plan if plan.bound else replace(plan, cpus=heard.hello.cpus), host),
        memory_binding_error=heard.exited.memory_binding_error if heard.exited else None,
        observation=seen and _with_log(seen, log_of(logs, plan.rank)),
    )


def _with_log(seen: Observation, log: Path) -> Observation:
    """TensorFlow announces oneDNN and its first XLA compilation, which shows them from outside."""
    for line in itertools.islice(output.lines(log), 2000) if log.exists() else ():
        if "oneDNN custom operations are on" in line and seen.onednn is None:
            seen = replace(seen, onednn=True)
        elif "Compiled cluster using XLA" in line:
            seen = replace(seen, xla=True)
        elif "This TensorFlow binary is optimized" in line and seen.onednn is None:
            seen = replace(seen, onednn=False)  # it would have been announced before this
    return seen


def _raise_failure(minutes: Minutes, size: int, logs: Path) -> None:
    if minutes.error:
        raise LaunchError(minutes.error + _tail(log_of(logs, 0)))
    failures = [rank for rank in minutes.ranks.values() if rank.failed_at]

    def is_consequence(rank: Attendance) -> tuple[bool, bool, float]:
        stopped = bool(rank.exited and rank.exited.killed_by_keeper)
        crashed = rank.vanished or bool(rank.exited and rank.exited.code < 0 and not stopped)
        return stopped and not rank.failed, bool(rank.failed) or not crashed, rank.failed_at or 0

    if failures:
        first = min(failures, key=is_consequence)
        raise LaunchError(f"rank {first.hello.rank}{_cause(first, logs)}")
    if sum(bool(rank.exited) for rank in minutes.ranks.values()) < size:
        raise LaunchError("not every rank reported its end")


def _cause(rank: Attendance, logs: Path) -> str:
    tail = _tail(log_of(logs, rank.hello.rank))
    if rank.failed:
        return f": {rank.failed.cause}"
    if not rank.exited:
        return f" {LOST}"
    if rank.exited.interrupted:
        return " was told to end, by a signal from outside"
    if rank.exited.out_of_memory:
        return " ran out of memory and was killed by SIGKILL"
    if rank.exited.code < 0:
        names = {number.value: number.name for number in signal.Signals}
        return f" was killed by {names.get(-rank.exited.code, f'signal {-rank.exited.code}')}{tail}"
    return f" exited with status {rank.exited.code}{tail}"


def _tail(log: Path) -> str:
    lines = output.last_lines(log)
    return "; its last lines:" + "".join(f"\n{line}" for line in lines) if lines else ""


def _of_steps(record: LaunchRecord, lockstep: bool, heard: list[Attendance]) -> LaunchRecord:
    reports = [rank.measured for rank in heard if rank.measured]
    longest = max(report.seconds for report in reports)
    # Ranks in lockstep are one job, which is done when the last of them is.
    rates = [r.throughput * (r.seconds / longest if lockstep else 1) for r in reports]
    if not sum(rates) > 0:
        raise LaunchError("the steps did no work: `items` is 0")
    names = dict.fromkeys(name for report in reports for name in report.metrics)
    metrics = {name: fmean(r.metrics[name] for r in reports if name in r.metrics) for name in names}
    for name, each in (
        ("gflops", [report.flops_an_item for report in reports]),
        ("modelled_gb_per_s", [report.traffic_an_item for report in reports]),
    ):
        if any(each):
            metrics[name] = sum(rate * (n or 0) for rate, n in zip(rates, each, strict=True)) / 1e9
    steps = [ms for report in reports[: 1 if lockstep else None] for ms in report.step_ms]
    metrics["step_ms_mean"] = fmean(steps)
    for name, percent in (("median", 50), ("p95", 95), ("p99", 99)):
        if (value := percentile(steps, percent)) is not None:
            metrics[f"step_ms_{name}"] = value
    ranks = tuple(
        replace(
            rank,
            throughput=None if rank.is_master else rate,
            steps=report.steps,
            step_ms=tuple(
                round(ms, 6) for ms in report.step_ms[:: len(report.step_ms) // _STEPS_KEPT + 1]
            ),
            metrics=report.metrics,
        )
        for rank, report, rate in zip(record.ranks, reports, rates, strict=True)
    )
    unit = reports[-1].unit or record.unit
    tables = reports[0].tables
    return replace(
        record, throughput=sum(rates), unit=unit, metrics=metrics, tables=tables, ranks=ranks
    )


def _of_command(
    record: LaunchRecord, command: Command, heard: list[Attendance], logs: Path
) -> LaunchRecord:
    seconds = [max(rank.exited.seconds, 1e-6) for rank in heard if rank.exited]
    read = [output.read(log_of(logs, rank.rank), command) for rank in record.ranks]
    rates = (
        [rate for rate, _ in read]
        if command.metric
        else [command.items_per_step / s for s in seconds]
    )
    needed: Sequence[float | None] = rates[:1] if command.reduce == "rank0" else rates
    if None in needed:
        rank = needed.index(None)
        raise LaunchError(
            f"workload.metric matched nothing that rank {rank} printed{_tail(log_of(logs, rank))}"
        )
    found = [rate for rate in needed if rate]
    throughput = sum(found) if command.reduce == "sum" else min(found)
    if not command.metric and not command.reduce and command.rendezvous == "none":
        throughput *= len(found)  # so many copies were done by the time the last one was
    extras = [extra for _, extra in read[: len(needed)]]
    metrics = {
        name: fmean(extra[name] for extra in extras if name in extra)
        for name in command.extra_metrics
        if any(name in extra for extra in extras)
    }
    ranks = tuple(
        replace(rank, throughput=rate, metrics=extra)
        for rank, rate, (_, extra) in zip(record.ranks, rates, read, strict=True)
    )
    metrics = {"wall_seconds": max(seconds)} | metrics
    return replace(record, throughput=throughput, metrics=metrics, ranks=ranks)


def _usage(ranks: Sequence[RankRecord]) -> dict[str, float]:
    seen = [rank.observation for rank in ranks if rank.observation]
    metrics = {
        "cores_used": sum(one.cores_used for one in seen),
        "page_faults_per_s": sum(
            (one.minor_faults + one.major_faults) / one.seconds for one in seen
        ),
    }
    if all(one.peak_memory_bytes for one in seen):
        metrics["peak_memory_mb"] = sum(one.peak_memory_bytes or 0 for one in seen) / 1e6
    firsts = [group[0].observation for group in grouped(ranks, lambda rank: rank.host)]
    for name in ("read_gb_per_s", "write_gb_per_s"):
        counted = [getattr(one, name, None) for one in firsts]
        if None not in counted:
            metrics[name] = sum(value or 0 for value in counted)
    return metrics
