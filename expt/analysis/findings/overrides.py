"""Advice as overrides of a trial's config, and whether they would change its plan."""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from expt import cpulist, frameworks
from expt.analysis.findings.evidence import Evidence, Finding
from expt.config import schema
from expt.config.schema import Config, Placement, Threading
from expt.errors import BadInput
from expt.hardware.topology import Topology
from expt.placement import lanes
from expt.placement.plan import RankPlan
from expt.store.records import LaunchRecord

_OVERRIDE = re.compile(r"(\w+(?:\.\w+)?)=(\S+)")


def parse(advice: str) -> dict[str, Any]:
    """Return the values that advice gives to keys. Advice in words gives none."""
    values = {}
    for word in advice.split():
        if not (match := _OVERRIDE.fullmatch(word)):
            return {}
        key, value = match.groups()
        with contextlib.suppress(ValueError):
            value = json.loads(value)
        values[key if "." in key else f"{key}.name"] = value
    return values


def applied(config: Config, advice: str) -> Config:
    tree = schema.to_tree(config)
    for key, value in parse(advice).items():
        section, name = key.split(".")
        tree[section][name] = value
    return schema.from_tree(tree)


def with_useful_advice(finding: Finding, evidence: Evidence) -> Finding:
    """Return the finding without the overrides that do not fit, or would launch the same ranks."""
    if not parse(finding.advice):
        return finding
    config, launch = evidence.config, evidence.launch
    hosts = {rank.host for rank in launch.ranks}
    topologies = [machine.topology for machine in evidence.machines.values()]
    plan = _plan(config, topologies) if len(topologies) == len(hosts) else None
    is_replayable = plan is not None and _describes(plan, launch)

    def is_useful(advice: str) -> bool:
        changed = applied(config, advice)
        if not (plan and is_replayable) or changed == config:
            return changed != config
        new_plan = _plan(changed, topologies)
        return new_plan is not None and _launch(changed, new_plan) != _launch(config, plan)

    return finding.advising(filter(is_useful, finding.choices))


def _plan(config: Config, topologies: Sequence[Topology]) -> list[RankPlan] | None:
    try:
        return lanes.plan_alone(config, topologies)
    except BadInput:
        return None


def _describes(plan: Sequence[RankPlan], launch: LaunchRecord) -> bool:
    """Return whether the launch had ranks of the planned sizes, so that plans can be compared."""
    return len(plan) == len(launch.ranks) and all(
        not planned.bound or len(planned.cpus) == len(cpulist.parse(rank.cpus))
        for planned, rank in zip(plan, launch.ranks, strict=True)
    )


def _launch(config: Config, plan: list[RankPlan]) -> object:
    """Return a value that is equal for two configs that are launched alike."""
    asked, fills = config.threading, frameworks.fills_cpus(config)
    sizes = [len(rank.cpus) if fills else 0 for rank in plan]
    pools = [(asked.intra_op or size, asked.inter_op or size) for size in sizes]
    return plan, pools, replace(config, placement=Placement(), threading=Threading(omp=asked.omp))
