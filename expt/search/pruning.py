"""What a search need not try: knobs that do not reach the workload, and sizes that cannot fit."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from expt import frameworks, knobs
from expt.analysis import findings
from expt.analysis.scheduling import eligibility
from expt.analysis.scheduling.schedule import History, throughputs
from expt.config.schema import Trial
from expt.errors import FailureKind
from expt.hardware.topology import grouped
from expt.search.grid import Axis
from expt.search.space import INTRA_OP, OMP, axes_by_framework
from expt.store.records import LaunchRecord, Sweep

_OWN_KEYS = ("workload.", "vars.", "env.")
_SIZE_KEYS = (*_OWN_KEYS, "placement.ranks")
_PRUNED_KNOBS = {key for key, knob in knobs.every().items() if knob.MAY_BE_PRUNED}
_LITTLE_MEMORY = ("runtime.", "threading", "placement")
"""The keys that change a launch's memory by a share, and not by a multiple."""
_FAR_OVER = 1.25
_CLEAR_RATIO = 1.2
"""Throughputs this far apart are not put down to noise."""


def idle_keys(sweep: Sweep, searched: History) -> tuple[str, ...]:
    """Return the knobs that were seen not to reach the workload, and measured no differently."""
    varied = {key for trial in sweep.trials for key in trial.varied}
    if not (searched_knobs := varied & _PRUNED_KNOBS):
        return ()
    outcomes = defaultdict[tuple[str, str], list[bool]](list)
    unread: list[set[str]] = []
    for index, records in searched.items():
        if not (good := [record for record in records if record.throughput]):
            continue
        trial = sweep.trials[index]
        found = findings.diagnose(trial.config, good, {})
        idle = {finding.subject for finding in found if finding.code == "no_effect"}
        framework = frameworks.for_trial(trial.config)
        if framework.name == frameworks.AUTO:
            unread += [_unread_keys(sweep, record) for record in good]
        elif good[0].versions and framework.name not in good[0].versions:
            idle |= {key for key, x in knobs.every().items() if framework.name in x.VARIABLES}
        for knob in trial.config.knobs():
            if knob.KEY in searched_knobs and not knob.clash():
                outcomes[knob.KEY, trial.varied.get(knob.KEY, "")].append(knob.KEY in idle)
    # What does nothing at one size, as huge pages do for a small batch, may at another.
    enough = 3 if any(key.startswith(_OWN_KEYS) for key in varied) else 1
    keys = {key for (key, _), seen in outcomes.items() if all(seen) and len(seen) >= enough}
    # A look can miss a library, and trials can run different programs: every launch must agree.
    never_read = searched_knobs.intersection(*unread) if unread else set()
    keys |= {key for key in never_read if not _is_users_own(sweep, key)}
    return tuple(sorted(keys - _with_measured_effect(sweep, searched, keys)))


def _with_measured_effect(sweep: Sweep, searched: History, idle: set[str]) -> set[str]:
    """Return the idle keys that are all that lies between two trials of clearly different speed."""
    speeds = {n: found for n, records in searched.items() if (found := throughputs(records))}
    alike = grouped(speeds, lambda index: _varied_apart_from(sweep.trials[index], idle))
    pairs = (pair for trials in alike for pair in itertools.permutations(trials, 2))
    return {
        key
        for fast, slow in pairs
        if min(speeds[fast]) > _CLEAR_RATIO * max(speeds[slow])
        for key, _ in sweep.trials[fast].varied.items() ^ sweep.trials[slow].varied.items()
    }


def _varied_apart_from(trial: Trial, keys: Collection[str]) -> frozenset[tuple[str, str]]:
    return frozenset(item for item in trial.varied.items() if item[0] not in keys)


def _unread_keys(sweep: Sweep, launch: LaunchRecord) -> set[str]:
    """Return the knobs that belong to none of the runtimes that a program has used."""
    seen = [rank.observation for rank in launch.ranks if rank.observation]
    if not seen or any(one.runtimes is None and one.framework is None for one in seen):
        return {OMP}  # it ended too soon to be looked at
    names = {x for one in seen for x in ([one.framework] if one.framework else one.runtimes or ())}
    axes = axes_by_framework(sweep.trials[0].config)
    used = [axes[name] for name in names if name in axes]
    # OpenMP may be linked in unseen, so its threads are searched wherever no framework's are.
    return set().union(*axes.values()).difference(*used) | {OMP if used else INTRA_OP}


def _is_users_own(sweep: Sweep, key: str) -> bool:
    """Whether the user swept the key, or passes its value on to the program."""
    if any(word.lstrip("+").startswith(f"{key}=") for word in sweep.command):
        return True
    firsts: dict[frozenset[tuple[str, str]], object] = {}
    for trial in (trial for trial in sweep.trials[1:] if key in trial.varied):
        rest = _varied_apart_from(trial, [key])
        given = trial.config.workload, trial.config.env
        if firsts.setdefault(rest, given) != given:
            return True
    return False


def fails_alike(sweep: Sweep, searched: History) -> bool:
    """Return whether every launch ended with the same last words, and none could be due to a
    value that the user passes to the program."""
    if any(key.startswith(_OWN_KEYS) for trial in sweep.trials for key in trial.varied):
        return False
    failures = [record.failure for records in searched.values() for record in records]
    ends = {x and (x.kind, *x.last_lines[-1:]) for x in failures}
    return len(ends) == 1 and None not in ends


def repeats_another(sweep: Sweep, idle: Collection[str]) -> Any:
    """Return a mask of the trials that differ from an earlier one only in idle keys, or that are
    meant for a program which has no use for knobs that this one has."""
    firsts: dict[frozenset[tuple[str, str]], int] = {}
    repeats = np.zeros(len(sweep.trials), dtype=bool)
    stock = sweep.trials[0]
    is_open = frameworks.for_trial(stock.config).name == frameworks.AUTO
    of_frameworks = axes_by_framework(stock.config).values() if is_open else ()
    needed = {key for axes in of_frameworks for key in axes if key in stock.varied} - set(idle)
    for trial in sweep.trials if idle or needed else ():
        if needed - trial.varied.keys():
            repeats[trial.index] = True
            continue
        rest = _varied_apart_from(trial, idle)
        repeats[trial.index] = firsts.setdefault(rest, trial.index) != trial.index
    return repeats


def same_as_stock(axes: Sequence[Axis], size: int) -> Any:
    """Return a mask of the other trials that only spell out what the default settings came to."""
    same = np.arange(size) > 0
    for axis in axes:
        same &= axis.labels == axis.labels[0]
    return same


def with_losing_value(axes: Sequence[Axis], size: int, losers: list[int], good: list[int]) -> Any:
    """Return a mask of the trials with a knob's value that alone explains a clear loss.

    It does if the loser's every other value has been in a good trial.
    """
    mask = np.zeros(size, dtype=bool)
    for loser in losers:
        new = [axis for axis in axes if axis.positions[loser] not in axis.positions[good]]
        if len(new) == 1 and new[0].key in _PRUNED_KNOBS:
            mask |= new[0].positions == new[0].positions[loser]
    return mask


def too_large(sweep: Sweep, axes: Sequence[Axis], searched: History) -> Any:
    """Return a mask of the trials that are at least as large as one that did not fit in memory.

    Size is blamed only if a smaller trial did fit and no larger one did, since a key such as a
    number of shards works the other way round.
    """
    size, limit = len(sweep.trials), sweep.settings.tune.max_memory_bytes
    sizes = [axis for axis in axes if axis.is_ordered and axis.key.startswith(_SIZE_KEYS)]
    others = [axis for axis in axes if all(axis is not one for one in sizes)]
    fits = [
        n
        for n, x in searched.items()
        if throughputs(x) and eligibility.meets_memory_limit(sweep, x)
    ]
    ruled_out = np.zeros(size, dtype=bool)
    for index, records in searched.items():
        ran_out = any(x.failure and x.failure.kind == FailureKind.OUT_OF_MEMORY for x in records)
        excess = (eligibility.peak_bytes(records) or 0) / limit if limit else 0
        if not (ran_out or excess > 1):
            continue
        larger, smaller, alike = np.ones((3, size), dtype=bool)
        for axis in sizes:
            larger &= axis.numbers >= axis.numbers[index]
            smaller &= axis.numbers <= axis.numbers[index]
        for axis in others:
            if not (axis.key.startswith(_LITTLE_MEMORY) and (ran_out or excess > _FAR_OVER)):
                alike &= axis.positions == axis.positions[index]
        if (smaller & ~larger)[fits].any() and not (larger & alike)[fits].any():
            ruled_out |= larger & alike
    return ruled_out
