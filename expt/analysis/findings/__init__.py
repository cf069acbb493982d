"""Diagnoses. Each rule looks at one launch; a trial has the findings that most launches have."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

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

_ONCE_IS_ENOUGH = ("binding_lost",)

_Seen = tuple[Finding, LaunchRecord]


def diagnose(
    config: Config, launches: Sequence[LaunchRecord], machines: Mapping[tuple[str, str], Machine]
) -> tuple[Finding, ...]:
    """One trial's findings. `machines` is by job and host."""
    good = [launch for launch in launches if launch.status == Status.OK]
    seen: defaultdict[tuple[str, str], list[_Seen]] = defaultdict(list)
    for launch in good:
        hosts = {
            r.host: found for r in launch.ranks if (found := machines.get((launch.job, r.host)))
        }
        evidence = Evidence(config, launch, hosts)
        by_kind: dict[tuple[str, str], Finding] = {}
        for rule in RULES:  # a rule's first finding of a kind counts, unless a later rule has one
            by_kind |= {(f.code, f.subject): f for f in reversed(list(rule(evidence)))}
        for kind, finding in by_kind.items():
            seen[kind].append((finding, launch))
    # These two may explain a failure, so any one launch is enough.
    left_running = _first(processes.left_running, launches)
    confined = _first(lambda launch: memory.memory_confined(config, launch, machines), launches)
    return tuple(
        overrides.with_useful_advice(finding, config, launch, machines)
        for finding, launch in (*left_running, *confined, *_in_most_launches(seen, len(good)))
    )


def _first(
    rule: Callable[[LaunchRecord], Finding | None], launches: Sequence[LaunchRecord]
) -> list[_Seen]:
    """The first launch's finding alone in a list, or an empty list."""
    return [(finding, launch) for launch in launches if (finding := rule(launch))][:1]


def _in_most_launches(seen: Mapping[tuple[str, str], list[_Seen]], launches: int) -> list[_Seen]:
    return [
        found[len(found) // 2]
        for (code, _), found in seen.items()
        if 2 * len(found) > launches or code in _ONCE_IS_ENOUGH
    ]
