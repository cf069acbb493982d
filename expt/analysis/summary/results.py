"""A sweep's records, summed up trial by trial."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from expt.analysis import findings, training
from expt.analysis.inference import rounds, statistics
from expt.analysis.runs import Run
from expt.analysis.scheduling import eligibility, schedule
from expt.analysis.summary import extensions, notes
from expt.analysis.summary.trial import TrialResult, nearest_defaults, ranking_scores
from expt.analysis.summary.tuning import Tuning, search_outcome
from expt.config.schema import Trial
from expt.errors import FailureKind
from expt.hardware.machine import LIBRARY_NAMES, Machine
from expt.hardware.topology import grouped
from expt.notes import Note
from expt.store.records import Failure, JobState, LaunchRecord, SearchState, Status, Sweep
from expt.store.scaling import Scaling
from expt.workloads.base import Table

Machines = Mapping[tuple[str, str], Machine]


@dataclass(frozen=True)
class SweepResult:
    """A sweep with the result of each of its trials."""

    sweep: Sweep
    trials: tuple[TrialResult, ...]
    machines: Machines
    notes: tuple[Note, ...]
    tuning: Tuning | None = None
    is_complete: bool = True
    """Whether no launch is missing."""
    runs: tuple[Run, ...] = ()
    scaling: Scaling | None = None

    @property
    def status(self) -> Status:
        """The sweep's status, which is OK only if no launch is missing and no trial failed."""
        asked = [x for x in self.trials if not self._is_failed_guess(x)]
        found = {result.status for result in asked if not result.was_given_up}
        found |= {Status.FAILED for result in asked if result.failed_later}
        for status in (Status.RUNNING, Status.PENDING, Status.FAILED, Status.CANCELLED):
            if status in found:
                return status
        return Status.OK if self.is_complete else Status.PENDING

    def _is_failed_guess(self, result: TrialResult) -> bool:
        """A change that a search adds inside a script costs only its launch if it crashes."""
        if self.sweep.stock is None or not (result.status == Status.FAILED or result.failed_later):
            return False
        added = result.trial.varied.keys() - self.sweep.trials[self.sweep.stock].varied.keys()
        return any(key.startswith(("script.", "precision")) for key in added)

    def best(self) -> TrialResult | None:
        """Return a search's choice, else the fastest usable trial of a ranking, else None."""
        if self.tuning:
            return self.tuning.chosen
        return next((ranking[0] for ranking in self.rankings() if ranking[0].is_usable), None)

    def rankings(self) -> list[list[TrialResult]]:
        """Return the groups of trials with the same workload and unit, each with its best first."""
        return [list(ranking) for ranking in self._rankings]

    @cached_property
    def _rankings(self) -> list[list[TrialResult]]:
        groups = _comparable(self.trials)
        scores = {n: x for group in groups for n, x in ranking_scores(group).items()}

        def order(result: TrialResult) -> tuple[bool, bool, bool, bool, float]:
            is_unconfirmed = bool(self.tuning) and not result.estimate
            is_failed, is_over = result.status == Status.FAILED, result.is_over_limit
            score = scores.get(result.trial.index, result.throughput or 0)
            return not result.is_best, is_failed, is_over, is_unconfirmed, -score

        return [sorted(group, key=order) for group in groups]

    def environment(self) -> dict[str, str]:
        """Return the machines' facts and versions by name. Where they differ, all are listed."""
        found: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for machine in self.machines.values():
            facts = {"host": machine.host, "cpus": str(len(machine.topology.cpus))}
            models = sorted({gpu.name for gpu in machine.topology.gpus} - {""})
            gpus = {"gpu": ", ".join(models)} if models else {}
            for name, value in (facts | machine.environment | gpus).items():
                found[name][value] = None
        own: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for launch in (launch for result in self.trials for launch in result.launches):
            for name, version in launch.versions.items():
                own[name][version] = None
        if own and all(x.versions for r in self.trials for x in r.launches if x.throughput):
            for name in LIBRARY_NAMES:  # the program has its own, and did not use ours
                found.pop(name, None)
        for name, versions in own.items():
            found[name] |= versions
        commit = {"commit": self.sweep.commit} if self.sweep.commit else {}
        return {name: ", ".join(values) for name, values in found.items()} | commit


def summarize(
    sweep: Sweep,
    records: Iterable[LaunchRecord],
    machines: Machines,
    states: Mapping[int, JobState],
    search: SearchState | None = None,
) -> SweepResult:
    """Return the result of a sweep from its stored records.

    `states` says, for each trial, what became of the job that has its missing launches.
    """
    history = schedule.by_trial(records)
    wanted = {key.trial for key in schedule.due_launches(sweep, history, search)}
    named = (sweep.stock, search and search.winner)
    shown = [t for t in sweep.trials if t.index in wanted or t.index in history or t.index in named]
    results = []
    for trial in shown:
        job = states.get(trial.index, JobState(Status.PENDING)) if trial.index in wanted else None
        results.append(_in_full(_throughputs_of(sweep, trial, history[trial.index]), machines, job))
    results = extensions.with_anchors(sweep, _checked(sweep, history, results))
    is_complete = not wanted and (search is None or search.is_over)
    tuning = search_outcome(sweep, history, results, search) if search else None
    ranked = {
        result.trial.index: result
        for group in _comparable(results)
        for result in _ranked(group, tuning)
    }
    trials = tuple(ranked[trial.index] for trial in shown)
    tuning = tuning and tuning.with_trials(ranked)
    all_notes = notes.sweep_notes(sweep, _comparable(trials))
    all_notes += tuple(extensions.notes(sweep, trials))
    all_notes += tuple(notes.on_memory(sweep, trials))
    if search and is_complete:
        all_notes += tuple(notes.on_search(sweep, history, search))
    return SweepResult(sweep, trials, machines, all_notes, tuning, is_complete)


def ranking_only(sweep: Sweep, records: Iterable[LaunchRecord], machines: Machines) -> SweepResult:
    """Return the first stage of `summarize`: the same ranking, without statistics or findings.

    Those take most of the time, and SciPy. It holds for a sweep that is no search and has no live
    job. A trial with missing launches is OK here unless one failed.
    """
    history = schedule.by_trial(records)
    trials = [_throughputs_of(sweep, trial, history[trial.index]) for trial in sweep.trials]
    trials = extensions.with_anchors(sweep, _checked(sweep, history, trials))
    return SweepResult(sweep, tuple(trials), machines, notes=())


def _checked(
    sweep: Sweep, history: schedule.History, results: Sequence[TrialResult]
) -> list[TrialResult]:
    """Return the results, each script's with its training check."""
    checked = {}
    for group in grouped(results, lambda one: one.trial.config.workload.name):
        if not any(launch.is_probed for one in group for launch in one.launches):
            continue
        baseline = nearest_defaults(group).trial.index if sweep.stock is None else sweep.stock
        for one in group:
            index, reference = one.trial.index, training.reference_of(sweep, one.trial, baseline)
            found = training.check(sweep, history, index, reference)
            is_barred = not training.may_win(sweep, index, reference, found)
            checked[index] = replace(one, training_check=found, is_barred=is_barred)
    return [checked.get(one.trial.index, one) for one in results]


def _comparable(results: Sequence[TrialResult]) -> list[list[TrialResult]]:
    """Group trials by workload and unit. One that has not run goes with its workload's others."""
    units = {r.trial.config.workload.name: r.unit for r in results if r.values}

    def kind(result: TrialResult) -> tuple[object, ...]:
        config = result.trial.config
        unit = result.unit if result.values else units.get(config.workload.name, result.unit)
        return eligibility.kind_of_figure(config, unit)

    return grouped(results, kind)


def _throughputs_of(sweep: Sweep, trial: Trial, records: list[LaunchRecord]) -> TrialResult:
    """Return a trial's result with only what it is ranked by, which is quick to work out."""
    records = _in_one_unit(sorted(records, key=lambda record: record.key.repeat))
    later = extensions.first_round_after_finishing(sweep, trial.index, records)
    failed_later = [x for x in records if x.status == Status.FAILED and x.key.repeat >= later]
    records = [record for record in records if record not in failed_later]
    good = [record for record in schedule.counted(records) if record.throughput]
    ended = next((record for record in records if record.status == Status.FAILED), None)
    if not (ended or good) and records and records[0].status == Status.CANCELLED:
        ended = records[0]
    return TrialResult(
        trial=trial,
        status=ended.status if ended else Status.OK,
        error=ended.error if ended else None,
        cause=ended.cause if ended else None,
        launches=tuple(records),
        values=tuple(schedule.throughputs(good)),
        unit=(good[0].unit if good else None) or trial.config.workload.throughput_unit(),
        over_latency_limit=bool(good) and not eligibility.meets_latency_limit(sweep, good),
        over_memory_limit=bool(good) and not eligibility.meets_memory_limit(sweep, good),
        is_finished=later < math.inf,
        failed_later=tuple(failed_later),
    )


def _in_full(one: TrialResult, machines: Machines, unfinished: JobState | None) -> TrialResult:
    """Return a trial's whole result. `unfinished` is its job's state, if it lacks launches."""
    if unfinished and (one.status != Status.FAILED or unfinished.is_live):
        failed_later = one.is_finished and unfinished.status == Status.FAILED
        waits = failed_later or unfinished.status == Status.OK
        status = Status.PENDING if waits else unfinished.status
        error, cause = one.error or unfinished.cause, one.cause or unfinished.cause
        one = replace(one, status=status, error=error, cause=cause)
    config, good = one.trial.config, [record for record in one.counted if record.throughput]
    alpha = statistics.SEQUENTIAL_ALPHA if config.measure.tolerance else statistics.ALPHA
    metrics, tables = (good[0].metrics, good[0].tables) if good else ({}, {})
    names = [name for name in metrics if all(name in record.metrics for record in good)]
    is_paired = all(record.is_in_round for record in good)
    interval = statistics.positive_interval if is_paired else statistics.interval
    return replace(
        one,
        interval=interval(one.values, alpha, one.sample.rounding),
        metrics={name: _mean([record.metrics[name] for record in good]) for name in names},
        tables={name: _mean_table([record.tables[name] for record in good]) for name in tables},
        findings=findings.diagnose(config, one.counted, machines),
    )


def _in_one_unit(records: list[LaunchRecord]) -> list[LaunchRecord]:
    """Return the records, with those failed whose unit is not that of the first good one."""
    unit = next((record.unit for record in records if record.throughput), None)

    def checked(record: LaunchRecord) -> LaunchRecord:
        if not record.throughput or record.unit == unit:
            return record
        cause = f"it was measured in {record.unit}, and an earlier launch in {unit}"
        failure = Failure(FailureKind.BAD_RESULT, cause)
        return replace(record, status=Status.FAILED, throughput=None, failure=failure, error=cause)

    return [checked(record) for record in records]


def _mean(values: Sequence[float]) -> float:
    """Return the mean, exactly so if all values are the same, as counts are."""
    return values[0] if len(set(values)) == 1 else fmean(values)


def _mean_table(tables: list[Table]) -> Table:
    """Return the launches' tables averaged cell by cell. Only floats are; the rest are labels."""
    return [
        {
            name: _mean([float(row[name]) for row in rows]) if isinstance(value, float) else value
            for name, value in rows[0].items()
        }
        for rows in zip(*tables, strict=False)
    ]


def _ranked(group: list[TrialResult], tuning: Tuning | None) -> list[TrialResult]:
    """Return the trials with their ratios to the best, and whether they tie with it."""
    scores = ranking_scores(group)
    rated = [result for result in group if result.trial.index in scores]
    if not rated:
        return group
    in_limits = [result for result in rated if not result.is_over_limit]
    judged = [result for result in in_limits if result.estimate]
    fastest = max(in_limits, key=lambda result: scores[result.trial.index], default=None)
    first = tuning.chosen if tuning else fastest
    best = max(judged or in_limits or rated, key=lambda result: scores[result.trial.index])
    if tuning and first and first.trial.index in scores:
        best = first
    standings, indexes = {}, [result.trial.index for result in judged]
    if best.trial.index in indexes:
        found = rounds.standings([x.sample for x in judged], indexes.index(best.trial.index))
        standings = dict(zip(indexes, found, strict=True))
    for index, (ratio, standing) in tuning.raced_standings().items() if tuning else ():
        if index in scores:
            scores[index], standings[index] = ratio * scores[best.trial.index], standing
    changed = {}
    for result in rated:
        index = result.trial.index
        ratio = scores[index] / scores[best.trial.index]
        bounds, tied, tied_by_rounding = None, None, False
        if place := standings.get(index):
            bounds, tied = place.interval, not place.is_slower
            tied_by_rounding = tied and place.is_slower_if_exact
        elif result is best:
            bounds = (1.0, 1.0) if result.estimate else None
        elif alone := result.ratio_to(best):
            bounds = alone.interval
        changed[index] = replace(
            result,
            ratio_to_best=ratio,
            # With rounds missing, the pair's own estimate can lie a little off the ranking's.
            ratio_interval=(min(bounds[0], ratio), max(bounds[1], ratio)) if bounds else None,
            tied_with_best=tied,
            tied_by_rounding=tied_by_rounding,
            is_best=result is first,
        )
    return [changed.get(result.trial.index, result) for result in group]
