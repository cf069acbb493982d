"""A sweep's records, summed up trial by trial."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from expt.analysis import affinity, findings, schedule, statistics
from expt.analysis.findings.evidence import Finding
from expt.analysis.statistics import Estimate, Interval
from expt.config.schema import Trial
from expt.hardware.machine import Machine
from expt.hardware.topology import grouped
from expt.store.records import JobState, LaunchRecord, Sweep
from expt.workloads.command import KERAS, Command
from expt.workloads.support.base import Table

Machines = Mapping[tuple[str, str], Machine]


@dataclass(frozen=True)
class TrialResult:
    trial: Trial
    status: str
    error: str | None
    """Why it failed, was cancelled or waits."""
    launches: tuple[LaunchRecord, ...]
    values: tuple[float, ...]
    """The throughputs that count. In a tuning sweep, fresh launches replace the search's."""
    unit: str
    interval: Interval | None
    metrics: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    ratio_to_best: float | None = None
    tied_with_best: bool | None = None
    over_latency_limit: bool = False

    @property
    def throughput(self) -> float | None:
        return fmean(self.values) if self.values else None

    @property
    def example(self) -> LaunchRecord | None:
        """The launch that stands for the trial: of those that went well, the worst placed."""
        good = [launch for launch in self.launches if launch.throughput] or self.launches
        return min(
            good, key=lambda x: affinity.VERDICTS.index(affinity.worst(x.ranks)), default=None
        )

    @property
    def verdict(self) -> str | None:
        return affinity.worst(self.example.ranks) if self.example else None

    @property
    def resolved(self) -> dict[str, int]:
        return self.example.resolved if self.example else {}

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(sorted({rank.host for launch in self.launches for rank in launch.ranks}))

    @property
    def bandwidth_missing(self) -> str | None:
        seen = (rank.observation for rank in self.example.ranks) if self.example else ()
        return next((x.bandwidth_missing for x in seen if x and x.bandwidth_missing), None)

    @property
    def estimate(self) -> Estimate | None:
        """A search repeats the launches that were lucky, so those support no verdict."""
        is_fair = any(launch.key.phase != "search" for launch in self.launches)
        is_comparable = len(self.values) > 1 and self.status != "failed" and is_fair
        return Estimate.of(self.values) if is_comparable else None


@dataclass(frozen=True)
class Tuning:
    stock: TrialResult
    tried: int
    space: int
    winner: TrialResult | None = None
    """The search's best. None while it goes on, or if no settings worked."""
    chosen: TrialResult | None = None
    """The winner if it beat stock or stock will not do, else stock. None if neither will do."""
    gain: float | None = None
    interval: Interval | None = None
    beats_stock: bool = False
    stock_will_do: bool = True
    """Whether it ran, and within the latency limit."""
    is_over: bool = True
    lowest_latency_ms: float | None = None
    """Set if every setting that ran is over the limit."""


@dataclass(frozen=True)
class SweepResult:
    sweep: Sweep
    trials: tuple[TrialResult, ...]
    machines: Machines
    notes: tuple[str, ...]
    tuning: Tuning | None = None

    def rankings(self) -> list[list[TrialResult]]:
        """Trials with the same workload and unit, fastest first."""

        def order(result: TrialResult) -> tuple[bool, bool, bool, float]:
            is_unconfirmed = bool(self.tuning) and not result.estimate
            is_failed, is_late = result.status == "failed", result.over_latency_limit
            return is_failed, is_late, is_unconfirmed, -(result.throughput or 0)

        return [sorted(group, key=order) for group in _comparable(self.trials)]

    def environment(self) -> dict[str, str]:
        found: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for machine in self.machines.values():
            facts = {"host": machine.host, "cpus": str(len(machine.topology.cpus))}
            models = sorted({gpu.name for gpu in machine.topology.gpus} - {""})
            gpus = {"gpu": ", ".join(models)} if models else {}
            for name, value in (facts | machine.environment | gpus).items():
                found[name][value] = None
        commit = {"commit": self.sweep.commit} if self.sweep.commit else {}
        return {name: ", ".join(values) for name, values in found.items()} | commit


def summarize(
    sweep: Sweep,
    records: Iterable[LaunchRecord],
    machines: Machines,
    states: Mapping[int, JobState],
) -> SweepResult:
    """`states` says, for each trial, what became of the job that has its missing launches."""
    history = schedule.by_trial(records)
    wanted = {key.trial for key in schedule.next_launches(sweep, history)}
    shown = [
        t for t in sweep.trials if t.index in wanted or t.index in history or t.index == sweep.stock
    ]
    idle = JobState("pending")
    results = [
        _trial(
            t, history[t.index], machines, states.get(t.index, idle) if t.index in wanted else None
        )
        for t in shown
    ]
    if sweep.stock is not None and (limit := sweep.trials[0].config.tune.max_latency_ms):
        results = [
            replace(r, over_latency_limit=r.metrics.get("step_ms_p99", 0) > limit) for r in results
        ]
    ranked = {r.trial.index: r for group in _comparable(results) for r in _ranked(group)}
    trials = tuple(ranked[trial.index] for trial in shown)
    tuning = None if sweep.stock is None else _tuning(sweep, history, ranked, not wanted)
    return SweepResult(sweep, trials, machines, _notes(sweep, trials), tuning)


def _comparable(results: Sequence[TrialResult]) -> list[list[TrialResult]]:
    """A trial that has not yet named its unit goes with its workload's other trials."""
    units = {r.trial.config.workload.name: r.unit for r in results if r.values}

    def kind(result: TrialResult) -> tuple[str, str]:
        name = result.trial.config.workload.name
        return name, result.unit if result.values else units.get(name, result.unit)

    return grouped(results, kind)


def _trial(
    trial: Trial, records: list[LaunchRecord], machines: Machines, unfinished: JobState | None
) -> TrialResult:
    records = sorted(records, key=lambda record: record.key.repeat)
    counted = [record for record in records if record.key.phase == "confirm"] or records
    good = [record for record in counted if record.throughput]
    error = next((record.error for record in records if record.status == "failed"), None)
    status = "failed" if error else "ok"
    if unfinished and (not error or unfinished.status in ("pending", "running")):
        status = "pending" if unfinished.status == "ok" else unfinished.status
        error = error or unfinished.cause
    values = tuple(schedule.throughputs(good))
    alpha = statistics.SEQUENTIAL_ALPHA if trial.config.measure.tolerance else statistics.ALPHA
    names = [
        name for name in (good[0].metrics if good else ()) if all(name in x.metrics for x in good)
    ]
    return TrialResult(
        trial=trial,
        status=status,
        error=error,
        launches=tuple(records),
        values=values,
        unit=(good[0].unit if good else None) or trial.config.workload.throughput_unit(),
        interval=statistics.interval(values, alpha),
        metrics={name: _mean([record.metrics[name] for record in good]) for name in names},
        tables={
            name: _mean_table([x.tables[name] for x in good])
            for name in (good[0].tables if good else ())
        },
        findings=findings.diagnose(trial.config, counted, machines),
    )


def _mean(values: Sequence[float]) -> float:
    """A count that is the same in every launch stays exact."""
    return values[0] if len(set(values)) == 1 else fmean(values)


def _mean_table(tables: list[Table]) -> Table:
    """Rows hold their labels as integers and their measurements as floats."""
    return [
        {
            name: _mean([float(row[name]) for row in rows]) if isinstance(value, float) else value
            for name, value in rows[0].items()
        }
        for rows in zip(*tables, strict=False)
    ]


def _ranked(group: list[TrialResult]) -> list[TrialResult]:
    """A trial with a failed launch is not ranked: its surviving launches may be the lucky ones."""
    judged = [result for result in group if result.estimate and not result.over_latency_limit]
    rated = [result for result in group if result.values and result.status != "failed"]
    in_time = [result for result in rated if not result.over_latency_limit]
    best = max((fmean(result.values) for result in judged or in_time or rated), default=0.0)
    changed = {r.trial.index: replace(r, ratio_to_best=fmean(r.values) / best) for r in rated}
    ties = statistics.tied_with_best([result.values for result in judged]) if judged else []
    for result, tied in zip(judged, ties, strict=True):
        changed[result.trial.index] = replace(changed[result.trial.index], tied_with_best=tied)
    return [changed.get(result.trial.index, result) for result in group]


def _tuning(
    sweep: Sweep, history: schedule.History, results: dict[int, TrialResult], is_over: bool
) -> Tuning:
    from expt.analysis import search

    assert sweep.stock is not None
    stock, best = results[sweep.stock], search.winner(sweep, history)
    tuning = Tuning(stock, len(search.phase(history, "search")), len(sweep.trials), is_over=is_over)
    ran = [result for result in results.values() if result.values]
    if ran and all(result.over_latency_limit for result in ran):
        tuning = replace(tuning, lowest_latency_ms=min(r.metrics["step_ms_p99"] for r in ran))
    if best is None or not is_over:
        return tuning
    winner, fresh = results[best], search.phase(history, "confirm")
    stock_will_do, winner_will_do = (
        one.status == "ok" and search.is_within_latency(sweep, fresh.get(one.trial.index, []))
        for one in (stock, winner)
    )
    if best != sweep.stock and winner.estimate and stock.estimate:
        gain, bounds = statistics.difference(winner.estimate, stock.estimate).ratio()
        beats_stock = bounds[0] > 1 and winner_will_do
        tuning = replace(tuning, gain=gain, interval=bounds, beats_stock=beats_stock)
    takes_winner = tuning.beats_stock or (winner_will_do and not stock_will_do)
    chosen = winner if takes_winner else stock if stock_will_do else None
    return replace(tuning, winner=winner, chosen=chosen, stock_will_do=stock_will_do)


def _notes(sweep: Sweep, results: Sequence[TrialResult]) -> tuple[str, ...]:
    notes = [*sweep.notes, *(note for result in results for note in result.trial.notes)]
    for group in _comparable(results):
        ran = [result for result in group if result.values]
        for alike in grouped(ran, lambda result: result.trial.config.placement.nodes):
            if len({result.hosts for result in alike}) > 1:
                hosts = ", ".join(sorted({host for result in alike for host in result.hosts}))
                notes.append(f"Compared trials ran on different nodes: {hosts}.")
    notes += [note for result in results for note in _caveats(result)]
    return tuple(dict.fromkeys(notes))


def _caveats(result: TrialResult) -> Iterator[str]:
    measure, workload = result.trial.config.measure, result.trial.config.workload
    is_capped = measure.tolerance and len(result.launches) >= measure.max_repeats
    if is_capped and not statistics.is_tight(result.values, measure.tolerance or 0):
        yield f"{result.trial.name} reached measure.max_repeats before its tolerance."
    sizes = {
        (len(x.ranks), x.resolved.get("cpus_per_rank")) for x in result.launches if x.throughput
    }
    if len(sizes) > 1:
        yield f"{result.trial.name} mixes launches of different sizes, from unlike nodes."
    seen = result.example.ranks[-1].observation if result.example and result.values else None
    if seen and not seen.inter_op and not isinstance(workload, Command):
        yield (
            "Thread counts are as asked for, since no pool was observed: TensorFlow ran no "
            "operation, or is too old to name its threads."
        )
    if isinstance(workload, Command) and workload.metric == KERAS and result.example:
        rate = result.example.ranks[0].throughput
        if rate and 1e-3 <= workload.items_per_step / rate < 0.025:
            yield "Keras rounds steps to whole milliseconds: small differences may be rounding."
