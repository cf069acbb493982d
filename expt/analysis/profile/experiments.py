"""The launches that `expt explain` runs, as the trials of a sweep of their own."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from expt import workloads
from expt.analysis.decision import advice
from expt.analysis.findings import overrides
from expt.analysis.findings.evidence import SIZED_PLACEMENTS
from expt.analysis.summary.trial import TrialResult
from expt.config.schema import Config, Measure, Trial
from expt.placement import cores

_MOST_PROFILES = 3
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.5, 2.0
_FEWEST_TRIES, _MOST_TRIES = 5, 10
_PROFILER_SECONDS = 60
_SIDE, _GPU_SIDE = 1024, 4096


class Role(enum.StrEnum):
    PROFILE = "profile"
    MATMUL = "matmul"
    STREAM = "stream"
    CONTROL = "control"
    """The trial as it is, beside those with a piece of advice."""
    ADVICE = "advice"


_LABELS = {
    Role.PROFILE: "profiled",
    Role.MATMUL: "ceiling of computing",
    Role.STREAM: "ceiling of memory",
    Role.CONTROL: "as it is",
}


@dataclass(frozen=True)
class Experiment:
    """The purpose of one trial that `expt explain` runs."""

    role: Role
    subject: int
    """The index of the trial that is being explained."""
    advice: str = ""


def design(subjects: Sequence[TrialResult], *, tries_advice: bool) -> dict[Experiment, Config]:
    """Return each experiment with its config."""
    configs = {}
    for one in subjects:
        index, config = one.trial.index, one.trial.config
        configs[Experiment(Role.PROFILE, index)] = replace(config, measure=_profiling(one))
        configs |= {Experiment(role, index): probe for role, probe in _ceilings(one)}
        repeats = min(max(config.measure.repeats, _FEWEST_TRIES), _MOST_TRIES)
        control = replace(config, measure=replace(config.measure, repeats=repeats, tolerance=None))
        for piece in speed_advice(one) if tries_advice else ():
            configs[Experiment(Role.CONTROL, index)] = control
            configs[Experiment(Role.ADVICE, index, piece)] = overrides.applied(control, piece)
    return configs


def speed_advice(one: TrialResult) -> dict[str, str]:
    """Return a trial's advice that could make it faster, each with the code of its finding."""
    return {f.advice: f.code for f in reversed(one.findings) if advice.is_for_speed(f.advice)}


def as_trial(position: int, experiment: Experiment, subject: Trial, config: Config) -> Trial:
    label = f"with {experiment.advice}" if experiment.advice else _LABELS[experiment.role]
    return replace(subject, index=position, name=f"{subject.name}, {label}", config=config)


def _profiling(one: TrialResult) -> Measure:
    """Return how to measure a profile: timing and tracing each get half of the trial's window."""
    measure = one.trial.config.measure
    seconds = min(measure.seconds, one.metrics.get("window_seconds", measure.seconds)) / 2
    timeout = measure.timeout
    return replace(
        measure,
        repeats=min(measure.repeats, _MOST_PROFILES),
        seconds=min(max(seconds, _SHORTEST_SECONDS), _LONGEST_SECONDS),
        tolerance=None,
        timeout=2 * timeout + _PROFILER_SECONDS if isinstance(timeout, int | float) else timeout,
    )


def _has_used_gpus(one: TrialResult) -> bool:
    """Return whether a trial computed on GPUs. Under `auto`, it may have had unusable ones."""
    config, ranks = one.trial.config, one.example.ranks if one.example else ()
    if not config.shares_out_gpus:
        return bool(config.placement.asked_gpus)
    is_amd = any(gpu.vendor == "amd" for rank in ranks for gpu in rank.gpus)  # no capability
    return is_amd or any(rank.observation and rank.observation.gpu_capability for rank in ranks)


def _ceilings(one: TrialResult) -> Iterator[tuple[Role, Config]]:
    """Return `matmul` on large matrices, and `stream`, with all of a trial's CPUs or GPUs."""
    config = one.trial.config
    cpus, on_gpu = one.resolved.get("cpus_per_rank", 1), _has_used_gpus(one)
    side, calls = (_GPU_SIDE, 16) if on_gpu else (_SIDE, 1)
    keys = {
        Role.MATMUL: {"batch": 1 if on_gpu else cpus, "m": side, "k": side, "n": side},
        Role.STREAM: {"mib": 512 if on_gpu else 64 * cpus},
    }
    placement = replace(config.placement, ranks=cores.wanted_ranks(config))
    if placement.gpus_per_rank == "auto":
        placement = replace(placement, gpus_per_rank=int(on_gpu))
    if placement.ranks == "fill":
        placement = replace(placement, ranks=one.resolved.get("ranks", "fill"))
        if placement.name in SIZED_PLACEMENTS and placement.cpus_per_rank == "auto":
            placement = replace(placement, cpus_per_rank=cpus)
    probe = replace(
        config,
        placement=placement,
        threading=replace(config.threading, intra_op=0),
        precision=replace(config.precision, xla=False),
        measure=replace(_profiling(one), seconds=_SHORTEST_SECONDS, min_steps=3, timeout="auto"),
    )
    for role, metric in (Role.MATMUL, "gflops"), (Role.STREAM, "modelled_gb_per_s"):
        if metric in one.metrics:
            workload = workloads.from_stored({"name": role.value, "calls": calls} | keys[role])
            yield role, replace(probe, workload=workload)
