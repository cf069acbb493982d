"""Where one trial's step goes, from its profiled launches, and how two trials' steps differ."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, harmonic_mean

from expt.analysis.findings.machine import FAULTS_A_SECOND
from expt.config.schema import Trial
from expt.store.explanations import Cost, Difference, ExplainedTrial, LateRank, Reach
from expt.store.profiles import OF_OPERATIONS, Operation, RankProfile
from expt.store.records import LaunchRecord, Observation, RankRecord

PAGE_FAULTS, OTHER_OPERATIONS = "page faults", "other operations"

_LATE_SHARE = 0.1
_MOST_KEPT = 100
_NOTABLE_SHARE = 0.2
"""A stage or a line is named if it takes this share of its part."""


@dataclass(frozen=True)
class Profiled:
    """A trial's good launches, with each worker rank's profile averaged over them."""

    trial: Trial
    launches: Sequence[LaunchRecord]
    profiles: Mapping[int, RankProfile]

    @property
    def are_copies(self) -> bool:
        """Whether its ranks work apart from each other."""
        return self.trial.config.workload.adds_up_ranks(len(self.launches[0].ranks))

    @property
    def shown_ranks(self) -> list[int]:
        """The ranks whose mean stands for the trial.

        Of ranks that work together it is the median one by communication. A mean would halve the
        wait for a late rank of two, since that one does not wait itself.
        """
        ranks = sorted(self.profiles, key=lambda rank: self.profiles[rank].parts["communication"])
        return ranks if self.are_copies else [ranks[len(ranks) // 2]]


def mean_profile(profiles: Sequence[RankProfile]) -> RankProfile:
    """Return the mean step of ranks or launches that each run for the same time.

    A faster one takes more steps and so counts for more, as it does in a throughput.
    """
    step_ms = harmonic_mean([one.step_ms for one in profiles])

    def mean(table_of: Callable[[RankProfile], Mapping[str, float]]) -> dict[str, float]:
        means = defaultdict[str, float](float)
        for one in profiles:
            for name, value in table_of(one).items():
                means[name] += value * (step_ms / one.step_ms) / len(profiles)
        return dict(means)

    ms = mean(lambda one: {op.name: op.ms for op in one.operations})
    calls = mean(lambda one: {op.name: op.calls for op in one.operations})
    return RankProfile(
        parts=mean(lambda one: one.parts),
        operations=tuple(Operation(x, ms[x], calls[x]) for x in sorted(ms, key=lambda x: -ms[x])),
        stages=mean(lambda one: one.stages),
        lines=mean(lambda one: one.lines),
        unprofiled_step_ms=harmonic_mean([one.unprofiled_step_ms for one in profiles]),
        timed_step_ms=harmonic_mean([one.timed_step_ms for one in profiles]),
        left_out_ms=mean(lambda one: {"": one.left_out_ms})[""],
        kernels=mean(lambda one: one.kernels),
        phases=mean(lambda one: one.phases),
        layers=mean(lambda one: one.layers),
        operation_lines=mean(lambda one: one.operation_lines),
    )


def from_inside(profiled: Profiled, directory: str) -> ExplainedTrial:
    """Return a trial's step by part and operation. Paths are shown relative to `directory`."""
    ranks, launches = profiled.shown_ranks, profiled.launches
    profile = mean_profile([profiled.profiles[rank] for rank in ranks])
    seen = _observations(launch.ranks[rank] for launch in launches for rank in ranks)

    def slowest(costs: Mapping[str, float], part: str) -> Cost | None:
        name = max(costs, key=costs.__getitem__, default=None)
        if name is None or costs[name] < _NOTABLE_SHARE * profile.parts[part]:
            return None
        return Cost(name.replace(f"{directory}/", ""), costs[name])

    def largest(costs: Mapping[str, float]) -> dict[str, float]:
        kept = Counter(costs).most_common(_MOST_KEPT)
        return {name.removeprefix(f"{directory}/"): ms for name, ms in kept}

    return ExplainedTrial(
        name=profiled.trial.name,
        index=profiled.trial.index,
        step_ms=profile.step_ms,
        work=profile.timed_step_ms / 1e3 * fmean(x.throughput or 0 for x in launches),
        unit=launches[0].unit or "",
        parts=profile.parts,
        operations=profile.operations,
        page_faults_ms=_page_faults_ms(profile, seen),
        cores_used=fmean(launch.metrics["cores_used"] for launch in launches),
        unprofiled_step_ms=profile.unprofiled_step_ms,
        profiler_ms=profile.step_ms + profile.left_out_ms - profile.unprofiled_step_ms,
        left_out_ms=profile.left_out_ms,
        slowest_stage=slowest(profile.stages, "input"),
        slowest_line=slowest(profile.lines, "python"),
        late_rank=late_rank(profiled),
        kernels=largest(profile.kernels),
        phases=profile.phases if "backward" in profile.phases else {},
        layers=largest(profile.layers),
        lines=largest(Counter(profile.operation_lines) + Counter(profile.lines)),
    )


def from_outside(trial: Trial, launches: Sequence[LaunchRecord]) -> ExplainedTrial:
    """Return the time of one unit of a trial's work, split by the kernel's accounts.

    With several threads, `waiting` is the least time for which none of them can have run.
    """
    seen = _observations(rank for launch in launches for rank in launch.ranks)
    ms = 1e3 / fmean(launch.throughput or 0 for launch in launches)
    running = ms * fmean(min(one.cores_used, 1.0) for one in seen)
    kernel = running * _system_share(seen)
    in_kernel = PAGE_FAULTS if _has_many_faults(seen) else "kernel"
    return ExplainedTrial(
        name=trial.name,
        index=trial.index,
        step_ms=ms,
        work=1.0,
        unit=launches[0].unit or "",
        outside={"running": running - kernel, in_kernel: kernel, "waiting": ms - running},
        cores_used=fmean(launch.metrics["cores_used"] for launch in launches),
    )


def _observations(ranks: Iterable[RankRecord]) -> list[Observation]:
    return [rank.observation for rank in ranks if rank.observation]


def _system_share(seen: Sequence[Observation]) -> float:
    system = sum(one.system_seconds for one in seen)
    return system and system / (system + sum(one.user_seconds for one in seen))


def _has_many_faults(seen: Sequence[Observation]) -> bool:
    return fmean((x.minor_faults + x.major_faults) / x.seconds for x in seen) >= FAULTS_A_SECOND


def _page_faults_ms(profile: RankProfile, seen: Sequence[Observation]) -> float:
    """Return the kernel's share of the time inside the framework, if it handles many faults.

    It is no more than the kernel's CPU time, since an operation may also sleep. A GPU's kernels
    have none.
    """
    if profile.kernels or not seen or not _has_many_faults(seen):
        return 0.0
    kernel_ms = profile.step_ms * fmean(one.system_seconds / one.seconds for one in seen)
    return min(_system_share(seen) * (profile.parts["compute"] + profile.parts["other"]), kernel_ms)


def late_rank(profiled: Profiled) -> LateRank | None:
    """Return the rank whose own work takes longest, if the others take notably less."""
    others = dict(profiled.profiles)
    own = {rank: one.step_ms - one.parts["communication"] for rank, one in others.items()}
    rank = max(own, key=own.__getitem__)
    late = others.pop(rank)
    ms = own[rank] - statistics.median(own[other] for other in others) if others else 0.0
    if ms <= _LATE_SHARE * late.step_ms:
        return None
    usual = mean_profile(list(others.values()))
    more = Counter(_by_operation(late.parts, late.operations))
    more.subtract(_by_operation(usual.parts, usual.operations))
    del more["communication"]
    return LateRank(rank, profiled.launches[0].ranks[rank].host, ms, more.most_common(1)[0][0])


def _by_operation(parts: Mapping[str, float], operations: Iterable[Operation]) -> dict[str, float]:
    rest = {part: ms for part, ms in parts.items() if part != "compute"}
    return rest | {operation.name: operation.ms for operation in operations}


def costs(trial: ExplainedTrial) -> dict[str, float]:
    """Return a step as its operations, its other parts and its page faults, which add up to it."""
    if trial.parts is None:
        return trial.outside or {}
    found = _by_operation(trial.parts, trial.operations)
    if trial.page_faults_ms:
        left = 1 - trial.page_faults_ms / (trial.parts["compute"] + trial.parts["other"])
        for name in found.keys() - {"input", "communication", "python"}:
            found[name] *= left
        found[PAGE_FAULTS] = trial.page_faults_ms
    return found


def by_phase(trial: ExplainedTrial) -> dict[str, float]:
    """Return a step as its passes and its other parts, which add up to it; else as its parts."""
    parts = dict(trial.parts or trial.outside or {})
    if not trial.phases:
        return parts
    unknown = sum(parts.pop(part, 0.0) for part in OF_OPERATIONS) - sum(trial.phases.values())
    phases = {phase: trial.phases.get(phase, 0.0) for phase in ("forward", "backward", "update")}
    return phases | {OTHER_OPERATIONS: max(unknown, 0.0)} | parts


def excess(
    trials: Sequence[ExplainedTrial], tables: Sequence[Mapping[str, float]]
) -> dict[str, float]:
    """Return what each entry costs more in the second trial, for the work of the first's step."""
    (ours, theirs), scale = tables, trials[0].work / trials[1].work
    return {x: theirs.get(x, 0.0) * scale - ours.get(x, 0.0) for x in {**ours, **theirs}}


def differences(
    trial: ExplainedTrial, against: ExplainedTrial, *, by_part: bool = False
) -> tuple[Difference, ...]:
    """Return what costs more in `against`, for the work of one step of `trial`.

    The largest comes first. If `against` is the faster, that is the largest saving.
    """
    pair = trial, against
    more = excess(pair, [(one.parts or costs(one)) if by_part else costs(one) for one in pair])
    names = sorted(more, key=more.__getitem__, reverse=sum(more.values()) >= 0)
    parts = trial.parts | (against.parts or {}) if trial.parts else more
    return tuple(Difference(x, more[x], x if x in parts else "compute") for x in names)


def reach(
    metrics: Mapping[str, float], matmul_gflops: float | None, stream_gb_per_s: float | None
) -> Reach | None:
    """Return the nearer of a trial's two ceilings, as in the roofline model.

    A trial that moves more bytes than `stream` works from a cache, so memory is not its ceiling.
    """
    gflops, traffic = metrics.get("gflops"), metrics.get("modelled_gb_per_s")
    headroom = {}
    if gflops and matmul_gflops:
        headroom["compute"] = matmul_gflops / gflops
    if traffic and stream_gb_per_s and (stream_gb_per_s >= traffic or not headroom):
        headroom["memory"] = stream_gb_per_s / traffic
    if not headroom:
        return None
    limit = min(headroom, key=headroom.__getitem__)
    return Reach(limit, headroom[limit], gflops, matmul_gflops, traffic, stream_gb_per_s)
