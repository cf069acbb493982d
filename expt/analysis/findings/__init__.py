"""Diagnoses. Each rule looks at one launch; a trial has the findings that most launches have."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from expt.analysis.findings import (
    gpus,
    machine,
    memory,
    overrides,
    pace,
    placement,
    processes,
    settings,
    threads,
)
from expt.analysis.findings.evidence import Evidence, Finding
from expt.config.schema import Config
from expt.hardware.machine import Machine
from expt.store.records import LaunchRecord, Status

RULES = (
    *threads.RULES,
    *placement.RULES,
    *machine.RULES,
    *gpus.RULES,
    *pace.RULES,
    *settings.RULES,
)

_OF_ANY_LAUNCH = (processes.left_running, memory.memory_confined)
"""The rules that may explain a failure. They see failed launches too, and one launch is enough."""
_ONCE_IS_ENOUGH = ("binding_lost",)


def diagnose(
    config: Config, launches: Sequence[LaunchRecord], machines: Mapping[tuple[str, str], Machine]
) -> tuple[Finding, ...]:
    """Return one trial's findings. `machines` is by job and host."""
    every = []
    for launch in launches:
        hosts = {r.host: x for r in launch.ranks if (x := machines.get((launch.job, r.host)))}
        every.append(Evidence(config, launch, hosts))
    good = [evidence for evidence in every if evidence.launch.status == Status.OK]
    seen = defaultdict[tuple[str, str], list[tuple[Finding, Evidence]]](list)
    for evidence in good:
        by_kind: dict[tuple[str, str], Finding] = {}
        for rule in RULES:  # a rule's first finding of a kind counts, unless a later rule has one
            by_kind |= {(f.code, f.subject): f for f in reversed(list(rule(evidence)))}
        for kind, finding in by_kind.items():
            seen[kind].append((finding, evidence))
    kept = []
    for check in _OF_ANY_LAUNCH:
        kept += [(found, evidence) for evidence in every if (found := check(evidence))][:1]
    for (code, _), same in seen.items():
        if 2 * len(same) > len(good) or code in _ONCE_IS_ENOUGH:
            kept.append(same[len(same) // 2])
    return tuple(overrides.with_useful_advice(*pair) for pair in kept)
