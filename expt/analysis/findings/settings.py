"""Settings that did not do what they say."""

from collections.abc import Iterator

from expt.analysis.findings.evidence import SIZED_PLACEMENTS, Evidence, Finding
from expt.config.overrides import spell
from expt.hardware.gpus import AMPERE
from expt.knobs.base import Knob, NoEffect
from expt.workloads.base import DTYPES


def _no_effect(key: str, why: str, advice: str, **numbers: float) -> Finding:
    return Finding("no_effect", f"{key} did nothing: {why}", advice, numbers, key)


def _of_knob(knob: Knob, found: NoEffect) -> Finding:
    advice = found.advice or f"{knob.KEY}={spell(knob.default())}"
    return _no_effect(found.subject or knob.KEY, found.why, advice, **found.evidence)


def knobs_not_in_force(evidence: Evidence) -> Iterator[Finding]:
    for knob in evidence.config.knobs():
        for rank, seen in evidence.workers:
            if found := knob.read_back(seen, rank):
                yield _of_knob(knob, found)


def knobs_ignored_by_framework(evidence: Evidence) -> Iterator[Finding]:
    for framework in sorted({seen.framework for _, seen in evidence.workers if seen.framework}):
        for knob in evidence.config.knobs(framework):
            if knob.is_set and (why := knob.why_ignored()):
                yield _of_knob(knob, NoEffect(why, {"active": 0}))


def placement_ignored(evidence: Evidence) -> Iterator[Finding]:
    config, placement = evidence.config, evidence.config.placement
    # A scheduler may give an unbound rank the CPUs that were asked for.
    was_given = evidence.launch.resolved.get("cpus_per_rank") == placement.cpus_per_rank
    takes_size = placement.name in SIZED_PLACEMENTS or (placement.name == "inherit" and was_given)
    counts_ranks = placement.name in ("shared", "inherit") and (
        placement.ranks == "fill" or (placement.ranks, config.workload.RANKS) == ("auto", "fill")
    )
    if placement.cpus_per_rank != "auto" and not takes_size and not counts_ranks:
        why = f"placement={placement.name} decides each rank's CPUs itself"
        yield _no_effect(
            "placement.cpus_per_rank", why, evidence.compact(), asked=placement.cpus_per_rank
        )
    for machine in evidence.machines.values():
        if placement.smt and len(machine.topology.cpus) == len(machine.topology.cores):
            why = "each core has one hardware thread"
            yield _no_effect("placement.smt", why, "placement.smt=false", threads_per_core=1)


def emulated_precision(evidence: Evidence) -> Iterator[Finding]:
    dtype = DTYPES[evidence.config.precision.name]
    if dtype == "float32":
        return
    for rank, seen in evidence.workers:
        machine = evidence.machines.get(rank.host)
        on_old_gpu = dtype == "bfloat16" and (seen.gpu_capability or AMPERE) < AMPERE
        if on_old_gpu or (not rank.gpus and machine and dtype not in machine.native_dtypes):
            yield Finding(
                "emulated_precision",
                f"this {'GPU' if rank.gpus else 'CPU'} has no {dtype} arithmetic, "
                "so it runs in software",
                "precision=float32",
                {"bits": 16},
                dtype,
            )


RULES = (placement_ignored, knobs_not_in_force, emulated_precision, knobs_ignored_by_framework)
