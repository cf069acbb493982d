"""What earlier launches say of how long a sweep's jobs will take."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from expt.analysis.scheduling import schedule
from expt.config.schema import Config, Launcher, Tracking
from expt.errors import BadInput
from expt.execution.plans import TrialPlan
from expt.store.folder import SweepStore
from expt.store.records import LaunchRecord

_SWEEPS_READ = 10


def with_measured_lengths(plans: Sequence[TrialPlan], folder: Path) -> list[TrialPlan]:
    """Return the plans of the sweep in `folder`, with what its launches so far have taken.

    A trial with none takes the length of the same trial in a recent sweep beside it, unless it
    runs the user's code, which may have changed since.
    """
    own = schedule.by_trial(SweepStore(folder).launches())
    wanted = {_work(plan.trial.config) for plan in plans if not plan.trial.config.workload.OWN_CODE}
    elsewhere = _recent_lengths(folder.parent, wanted) if wanted else {}
    return [
        replace(
            plan,
            measured_seconds=_longest(own[plan.trial.index])
            or elsewhere.get(_work(plan.trial.config)),
            launches_done=len(own[plan.trial.index]),
        )
        for plan in plans
    ]


def _recent_lengths(outputs: Path, wanted: set[str]) -> dict[str, float]:
    """Return the length of a launch of each `wanted` work, from the latest sweep that ran it."""
    found = {}
    for store in SweepStore.all_in(outputs)[-_SWEEPS_READ:]:
        with contextlib.suppress(BadInput, OSError):
            works = {trial.index: _work(trial.config) for trial in store.sweep.trials}
            if wanted.isdisjoint(works.values()):
                continue
            for index, records in schedule.by_trial(store.launches()).items():
                if works.get(index) in wanted and (seconds := _longest(records)):
                    found[works[index]] = seconds
    return found


def _longest(records: Sequence[LaunchRecord]) -> float | None:
    return max((r.seconds - r.import_seconds for r in records if r.throughput), default=None)


def _work(config: Config) -> str:
    """Return a text that is equal for trials whose launches do the same, on the same nodes."""
    launcher = config.launcher
    nodes = Launcher(
        name=launcher.name,
        partition=launcher.partition,
        constraint=launcher.constraint,
        exclusive=launcher.exclusive,
        sbatch=launcher.sbatch,
    )
    measure = replace(config.measure, repeats=1, max_repeats=2, tolerance=None, seed=0)
    return repr(replace(config, launcher=nodes, measure=measure, tracking=Tracking(), outputs=""))
