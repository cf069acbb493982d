"""Which jobs a sweep asks Slurm for, and for how long."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from expt.config.schema import Launcher
from expt.errors import BadKey
from expt.execution import estimate
from expt.execution.plans import TrialPlan, sweep_seconds
from expt.hardware.topology import grouped
from expt.schedulers.slurm.limits import Limits
from expt.schedulers.slurm.options import Shape

# A limit is twice the estimate and this much more, for a slow file system's imports.
_SLACK_SECONDS = 180


@dataclass(frozen=True)
class Submission:
    """One call of sbatch: a job, or an array with an element for each entry of `trials`."""

    shape: Shape
    trials: list[tuple[int, ...]]
    minutes: int | None
    why_minutes: str
    chain: int | None = None
    """Jobs of one chain run one at a time, each going on where the last one stopped."""


def submissions(
    plans: Sequence[TrialPlan], limits: Limits, budget: float | None = None
) -> list[Submission]:
    """Return the calls of sbatch that run these trials. `budget` is a tuning sweep's."""
    launcher = plans[0].trial.config.launcher
    submissions = []
    if launcher.pack and launcher.exclusive:
        for group in grouped(plans, lambda plan: plan.trial.config.placement.nodes):
            nodes = group[0].trial.config.placement.nodes
            shape = Shape(nodes, max(_shape(plan, launcher).gpus for plan in group))
            minutes, why, count = _time(group, launcher, limits, budget)
            trials = [tuple(plan.trial.index for plan in group)]
            submissions += [
                Submission(shape, trials, minutes, why, nodes if count > 1 else None)
            ] * count
        return submissions
    for group in grouped(plans, lambda plan: _shape(plan, launcher)):
        for start in range(0, len(group), limits.array_size):
            part = group[start : start + limits.array_size]
            times = [_time([plan], launcher, limits, None) for plan in part]
            minutes, why, _ = max(times, key=lambda time: time[0] or math.inf)
            trials = [(plan.trial.index,) for plan in part]
            submissions.append(Submission(_shape(part[0], launcher), trials, minutes, why))
    return submissions


def _shape(plan: TrialPlan, launcher: Launcher) -> Shape:
    placement, topology = plan.trial.config.placement, plan.target.topologies[0]
    machines = grouped(plan.spec.ranks, lambda rank: rank.machine)
    gpus, ranks = plan.spec.gpus_per_machine, len(machines[0])
    used = {cpu for rank in plan.spec.ranks for cpu in rank.cpus}
    # Slurm counts hardware threads, and a rank without `smt` holds its cores' siblings idle.
    cpus = sum(len(core.cpus) for core in topology.cores if used.intersection(core.cpus))
    if placement.name == "inherit" and placement.cpus_per_rank != "auto":
        cpus = ranks * placement.cpus_per_rank
        if cpus > len(topology.cpus):
            raise BadKey(
                "placement.cpus_per_rank",
                f"{ranks} ranks need {cpus} CPUs, and a node has {len(topology.cpus)}. Lower it.",
            )
    if launcher.exclusive:
        return Shape(placement.nodes, gpus)
    if placement.name == "explicit" or placement.numa_node is not None:
        raise BadKey(
            "launcher.exclusive",
            "on a shared node Slurm chooses the CPUs, so a trial cannot name "
            "CPUs or NUMA nodes. Use launcher.exclusive=true.",
        )
    if plan.trial.config.shares_out_gpus:  # all of them would keep others off the node
        gpus = min(gpus, ranks)
    tasks = ranks if cpus % ranks == 0 else 1
    return Shape(placement.nodes, gpus, tasks, cpus // tasks)


def _time(
    plans: Sequence[TrialPlan], launcher: Launcher, limits: Limits, budget: float | None
) -> tuple[int | None, str, int]:
    """Return each job's limit in minutes, where that comes from, and how many jobs it takes."""
    seconds = budget or sweep_seconds(plans)
    wanted, why = _wanted_seconds(plans, seconds, is_search=bool(budget))
    if launcher.timeout_min:
        minutes, why = launcher.timeout_min, "from launcher.timeout_min"
    elif wanted is None:
        return None, "the partition's default, as the work's length is unknown", 1
    elif limits.seconds and wanted > limits.seconds:
        minutes, why = max(int(limits.seconds // 60), 1), f"{limits.seconds_from} maximum"
    else:
        minutes = math.ceil(wanted / 60)
    launches = sum(plan.launches_left for plan in plans)
    count = math.ceil((seconds or 0) / (0.8 * 60 * minutes))
    # The last job of a chain submits its successor while it runs, so one place is kept free.
    places = limits.jobs - 1 if limits.jobs else count
    return minutes, why, max(min(count, launches, places), 1)


def _wanted_seconds(
    plans: Sequence[TrialPlan], seconds: float | None, is_search: bool
) -> tuple[float | None, str]:
    """Return the limit for one job that does all the work of about `seconds`, and its source."""
    if not seconds:
        longest = estimate.total(
            (each := plan.seconds or estimate.timeout(plan.trial.config))
            and (each + estimate.IMPORT_SECONDS) * plan.launches_left
            for plan in plans
        )
        return longest and longest + _SLACK_SECONDS, "from measure.timeout"
    if is_search:
        return 2 * seconds + _SLACK_SECONDS, "estimated from the plan"
    if all(plan.measured_seconds for plan in plans):
        return 2 * seconds + _SLACK_SECONDS, "estimated from earlier launches"
    # A launch that outlasts its job fails. So one must fit even if more cores do not help it.
    slowest = max(plan.measured_seconds or plan.one_core_seconds or 0 for plan in plans)
    return 2 * max(seconds, slowest) + _SLACK_SECONDS, "estimated from the plan"
