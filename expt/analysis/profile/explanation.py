"""From the launches of `expt explain` to the explanation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec import structs

from expt.analysis.decision.advice import replace_findings
from expt.analysis.findings import program
from expt.analysis.findings.evidence import Finding
from expt.analysis.profile import breakdown, experiments
from expt.analysis.profile.breakdown import Profiled
from expt.analysis.profile.experiments import Experiment, Role
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.notes import Note
from expt.store.explanations import Advice, ExplainedFinding, ExplainedTrial, Explanation
from expt.store.profiles import RankProfile
from expt.store.records import Status

_NOTABLE_COST = 0.15
_NOTABLE_DRIFT = 1.3


@dataclass(frozen=True)
class Measured:
    """What the experiments measured."""

    results: Mapping[Experiment, TrialResult]
    refusals: Mapping[Experiment, str]
    """The reason for each experiment that could not be planned."""
    read_profile: Callable[[str, int], RankProfile]
    """Returns the profile of a launch's id and a rank."""
    directory: str


@dataclass(frozen=True)
class Account:
    """One trial's part of an explanation."""

    trial: ExplainedTrial
    notes: list[Note]
    traces: list[tuple[str, int]]
    """The launches and ranks whose traces are worth keeping."""


def account(one: TrialResult, measured: Measured) -> Account:
    """Return a trial's part of an explanation. It must have a good profiled launch."""
    index, name = one.trial.index, one.trial.name
    own = measured.results[Experiment(Role.PROFILE, index)]
    launches = [launch for launch in own.launches if launch.throughput]
    workers = [rank.rank for rank in launches[0].ranks if not rank.is_master]
    read = {x.id: [measured.read_profile(x.id, rank) for rank in workers] for x in launches}
    whole = [launch for launch in launches if not any(x.error for x in read[launch.id])]
    notes, traces = list(_doubts(one, own)), []
    if whole:
        by_rank = zip(*(read[launch.id] for launch in whole), strict=True)
        profiles = dict(zip(workers, map(breakdown.mean_profile, by_rank), strict=True))
        profiled = Profiled(one.trial, whole, profiles)
        trial = breakdown.from_inside(profiled, measured.directory)
        late = [trial.late_rank.rank] if trial.late_rank else []
        traces = [(whole[0].id, rank) for rank in sorted({profiled.shown_ranks[0], *late})]
        notes += _profile_notes(trial, profiled)
    else:
        trial = breakdown.from_outside(one.trial, launches)
        reason = next(x.error for found in read.values() for x in found if x.error)
        notes.append(Note("unprofiled", f"Only what can be seen from outside is shown: {reason}."))
    ceilings: list[float | None] = []
    for role, metric in (Role.MATMUL, "gflops"), (Role.STREAM, "modelled_gb_per_s"):
        probe = measured.results.get(experiment := Experiment(role, index))
        reached = [x.metrics[metric] for x in (probe.launches if probe else ()) if x.throughput]
        ceilings.append(max(reached, default=None))
        if not reached and (why := probe.cause if probe else measured.refusals.get(experiment)):
            text = f"{role} could not run with the placement of {name}: {why}"
            notes.append(Note("no_ceiling", text))
    findings = (*program.diagnose(trial), *(f for f in one.findings if f.code not in program.CODES))
    trial = structs.replace(
        trial,
        job=one.job.parts if one.job else {},
        job_is_epoch=bool(one.job and not one.job.seconds),
        reach=breakdown.reach(own.metrics, *ceilings),
        findings=tuple(ExplainedFinding(f.code, f.message, f.advice, f.evidence) for f in findings),
    )
    return Account(trial, notes, traces)


def _doubts(one: TrialResult, own: TrialResult) -> Iterator[Note]:
    in_sweep = one.metrics.get("step_throughput", one.throughput)
    name, ratio = one.trial.name, (own.throughput or 0) / (in_sweep or 1)
    if own.status == Status.FAILED:
        yield Note.doubt(
            "failed_profile", f"A profiled launch of {name} failed, and is left out: {own.cause}."
        )
    if not 1 / _NOTABLE_DRIFT < ratio < _NOTABLE_DRIFT:
        yield Note.doubt(
            "drift",
            f"Before the profiler started, {name} ran at ×{ratio:.2f} of its throughput in the "
            "sweep. The machine or the program may have changed.",
        )
    for finding in own.findings:
        if finding.code == "busy_machine":
            yield Note.doubt("busy_machine", f"While {name} was profiled, {finding.message}.")


def _profile_notes(trial: ExplainedTrial, profiled: Profiled) -> Iterator[Note]:
    if trial.left_out_ms and not trial.kernels:
        yield Note(
            "profiler_faults",
            "The profiler caused page faults of its own, whose cost is left out of the parts.",
        )
    if abs(share := trial.step_ms / (trial.unprofiled_step_ms or 1) - 1) > _NOTABLE_COST:
        yield Note.doubt(
            "profiler_cost",
            f"Under the profiler, a step of {trial.name} took {abs(share):.0%} "
            f"{'more' if share > 0 else 'less'} time than just before, so its parts are rough.",
        )
    if any(x.timed_step_ms != x.unprofiled_step_ms for x in profiled.profiles.values()):
        yield Note(
            "wall_times",
            "These are wall times. This workload's throughput weighs its operations differently.",
        )
    if len(profiled.profiles) > 1 and not profiled.are_copies:
        yield Note(
            "median_rank",
            f"The parts of {trial.name} are those of rank {profiled.shown_ranks[0]}, which has "
            "the median time in communication.",
        )


def advice(subjects: Sequence[TrialResult], measured: Measured) -> tuple[Advice, ...]:
    """Return the trials' advice, with what it did if it was tried."""
    return tuple(
        _judged(Advice(piece, one.trial.name, code), one.trial.index, measured)
        for one in subjects
        for piece, code in experiments.speed_advice(one).items()
    )


def _judged(piece: Advice, subject: int, measured: Measured) -> Advice:
    experiment = Experiment(Role.ADVICE, subject, piece.overrides)
    if refusal := measured.refusals.get(experiment):
        return structs.replace(piece, verdict="failed", error=refusal)
    if experiment not in measured.results:
        return piece
    tried, control = (measured.results[x] for x in (experiment, Experiment(Role.CONTROL, subject)))
    ratio = tried.ratio_to(control)
    if ratio is None or Status.FAILED in (tried.status, control.status):
        cause = tried.cause or f"the trial failed without it: {control.cause}"
        return structs.replace(piece, verdict="failed", error=cause)
    had, has = (any(f.code == piece.code for f in one.findings) for one in (control, tried))
    return structs.replace(
        piece,
        ratio=ratio.value,
        interval=ratio.interval,
        verdict=("helped" if ratio.value > 1 else "slower") if ratio.differs else "unclear",
        removes_finding=not has if had or has else None,
    )


def with_findings(result: SweepResult, found: Sequence[Explanation]) -> SweepResult:
    """Return a sweep's result with what the latest profile of each trial found of the program."""
    latest = {one.index: one for each in reversed(found) for one in each.trials if one.parts}

    def extended(one: TrialResult) -> list[Finding]:
        profile = latest.get(one.trial.index)
        return [*(program.diagnose(profile) if profile else ()), *one.findings]

    return replace_findings(result, extended) if latest else result
