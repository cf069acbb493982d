"""A sweep's plan, as JSON and in a terminal."""

from collections.abc import Sequence
from typing import Any

from expt import cpulist
from expt.config.schema import to_tree
from expt.execution import estimate
from expt.execution.plans import SweepPlan, TrialPlan
from expt.report import document, machine_map, terminal
from expt.report.blocks import Table
from expt.report.console import print_line
from expt.report.words import count, duration
from expt.schedulers import shell
from expt.schedulers.base import JobScript
from expt.search import budget

_MOST_IN_FULL, _MOST_VALUES = 40, 12
_LAYOUT = ("ranks", "world_size", "cpus_per_rank", "intra_op")
"""The resolved values that the table's first columns show."""


def as_json(plan: SweepPlan, jobs: Sequence[JobScript]) -> dict[str, Any]:
    return {
        "format": document.FORMAT,
        "seconds": plan.seconds(),
        "notes": list(map(str, plan.notes)),
        "jobs": jobs,
        "trials": [_trial_as_json(trial) for trial in plan.trials],
    }


def _trial_as_json(plan: TrialPlan) -> dict[str, Any]:
    ranks = [
        {
            "rank": rank.rank,
            "node": rank.machine,
            "cpus": cpulist.render(rank.cpus),
            "memory_nodes": cpulist.render(rank.memory_nodes),
            "gpus": [gpu.id for gpu in rank.gpus],
            "env": plan.spec.variables_of(rank),
            "numactl": shell.numactl(rank) or None,
        }
        for rank in plan.spec.ranks
    ]
    return {
        "name": plan.trial.name,
        "config": to_tree(plan.trial.config),
        "resolved": plan.resolved,
        "start": "warm" if plan.spec.fork_server else "cold",
        "launch_seconds": plan.seconds,
        "ranks": ranks,
    }


def print_plan(plan: SweepPlan, jobs: Sequence[JobScript]) -> None:
    target, seconds = plan.trials[0].target, plan.seconds()
    print_line(f"Planned for {target.source}: {machine_map.summary(target.topologies[0])}")
    most_in_full = 1 if plan.budget else _MOST_IN_FULL
    for one in plan.trials[:most_in_full]:
        _print_trial(one)
    if len(plan.trials) > most_in_full:
        print_line(
            f"\nThe ranks of the other {len(plan.trials) - most_in_full} are in `plan --json`."
        )
    print_line(f"{machine_map.LEGEND}\n", "dim")
    terminal.show([_search_space(plan) if plan.budget else _table(plan.trials)])
    for job in jobs:
        limit = f"{job.minutes} min, " if job.minutes else ""
        print_line(f"# Job; time limit {limit}{job.minutes_from}", "bold")
        print_line(job.script)
    for note in plan.notes:
        print_line(str(note), "yellow")
    if plan.budget:
        print_line(_search_cost(plan), "bold")
        return
    fewest = sum(one.trial.config.measure.repeats for one in plan.trials)
    most = sum(estimate.launches(one.trial.config) for one in plan.trials)
    launches = (f"{fewest:,} to " if fewest < most else "") + count(most, "launch")
    about = "up to about" if fewest < most else "about"
    length = f"{about} {duration(seconds)}" if seconds else "a time that cannot be estimated"
    lanes = f", {plan.lanes} at a time" if plan.lanes > 1 else ""
    print_line(f"{count(len(plan.trials), 'trial')} and {launches}{lanes}, in {length}.", "bold")


def _search_space(plan: SweepPlan) -> Table:
    """Return a table of the keys that vary, with their values."""
    stock, *others = (one.trial for one in plan.trials)
    rows = []
    for key, default in stock.varied.items():
        values = list(dict.fromkeys(one.varied[key] for one in others if key in one.varied))
        if len(values) > _MOST_VALUES:
            values = [*values[:3], f"… {values[-1]} ({len(values):,} values)"]
        rows.append([key, default, ", ".join(values)])
    return Table("", ["key", "as typed", "searched"], rows, labels=3)


def _search_cost(plan: SweepPlan) -> str:
    """Return a sentence on how many launches and how much time the search may take."""
    config, size = plan.trials[0].trial.config, len(plan.trials)
    repeats = config.measure.repeats
    most = budget.most_launches(size, repeats) + 2 * max(repeats, budget.FEWEST_ROUNDS)
    length = duration(plan.budget or 0)
    if config.tune.budget == "auto":
        longest = duration(budget.MOST_AUTO_SECONDS)
        length += (
            f", or the time of {budget.AUTO_LAUNCHES} launches if that is more, up to {longest}"
        )
    return f"{count(size, 'setting')} and at most {count(most, 'launch')}, within {length}."


def _table(trials: Sequence[TrialPlan]) -> Table:
    resolved = dict.fromkeys(name for one in trials for name in one.resolved)
    names = [name for name in resolved if name not in _LAYOUT]
    rows = [
        [
            one.trial.name,
            f"{len(one.spec.ranks)} × {_threads(one)}",
            str(one.resolved["cpus_per_rank"]),
            *(str(one.resolved.get(name, "")) for name in names),
            "warm" if one.spec.fork_server else "cold",
        ]
        for one in trials
    ]
    return Table("", ["trial", "ranks × threads asked for", "CPUs a rank", *names, "start"], rows)


def _threads(plan: TrialPlan) -> int:
    return plan.resolved.get("intra_op", plan.resolved["cpus_per_rank"])


def _print_trial(plan: TrialPlan) -> None:
    print_line(f"\n{plan.trial.name}", "bold")
    machine_map.draw(
        plan.target.topologies[0], [rank for rank in plan.spec.ranks if rank.machine == 0]
    )
    lines = []
    if plan.spec.program:
        lines.append(f"  command: {shell.command(plan.spec)}")
    if plan.spec.variables:
        lines.append(f"  every rank: {shell.assignments(plan.spec.variables)}")
    for rank in plan.spec.ranks:
        variables = plan.spec.variables_of(rank)
        devices = {
            name: ids for name, ids in variables.items() if name.endswith("_DEVICES") and ids
        }
        node = f" on node {rank.machine}" if plan.trial.config.placement.nodes > 1 else ""
        start = shell.numactl(rank) or f"not bound; within CPUs {cpulist.render(rank.cpus)}"
        if devices:
            start = f"{shell.assignments(devices)} {start}"
        lines.append(f"  rank {rank.rank}{node}: {start}")
    print_line("\n".join(lines))
