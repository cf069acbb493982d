"""The last checks of a new sweep, and its folder."""

import os
import stat
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from expt import schedulers, workloads
from expt.driver import composing, planning
from expt.driver.composing import Arguments, Composed
from expt.errors import BadKey
from expt.execution.plans import SweepPlan
from expt.notes import Note
from expt.report.console import print_status
from expt.store import folder, named_files
from expt.store.folder import SweepStore
from expt.store.records import LaunchKey, SearchState, Sweep


def create(arguments: Arguments, composed: Composed) -> tuple[SweepStore, SweepPlan]:
    """Plan the sweep and create its folder. Raises BadInput, and then has created no sweep."""
    trials, config = composed.trials, composed.trials[0].config
    outputs = Path(config.outputs).expanduser().absolute()
    scheduler = schedulers.find(config.launcher)
    scheduler.require_available()
    if not scheduler.is_remote and any(trial.config.placement.topology for trial in trials):
        raise BadKey(
            "placement.topology", "is another machine's. Use it with `plan` or launcher=slurm."
        )
    if "%" in str(outputs) or "\n" in str(outputs):
        raise BadKey(
            "outputs",
            f"Slurm and submitit misread a % or a line break in {outputs}. Choose another.",
        )
    if scheduler.is_remote and (survey := planning.target_of(config).survey):
        survey(outputs, any(t.config.placement.gpus_per_rank for t in trials), print_status)
        # A study's sizes, and the layouts that a search tries, follow from the machine.
        composed = (composing.search if composed.is_search else composing.sweep)(arguments)
        trials = composed.trials
    plan = planning.plan_sweep(trials, searching=composed.is_search)
    scheduler.dry_run(plan, outputs / "SWEEP_ID")
    workloads.fetch(trial.config.workload for trial in trials)
    verb = ["tune"] if composed.is_search else []
    sweep = Sweep(
        id=folder.new_id(),
        created=time.time(),
        command=(*verb, *arguments.command_line()),
        directory=os.getcwd(),
        trials=trials,
        notes=(*composed.notes, *plan.unused, *_stdin_notes(arguments, plan)),
        commit=_commit(),
        stock=0 if composed.is_search else None,
        files=named_files.digests(trial.config for trial in trials),
    )
    store = SweepStore.create(outputs, sweep)
    if composed.is_search:
        store.set_search_state(SearchState((LaunchKey(0, 0, "search"),)))
    return store, plan


def _stdin_notes(arguments: Arguments, plan: SweepPlan) -> Iterator[Note]:
    programs = (trial.spec.program for trial in plan.trials)
    if arguments.typed is None or not any(program and not program.stdin for program in programs):
        return
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return
    if stat.S_ISREG(mode) or stat.S_ISFIFO(mode):
        yield Note.doubt(
            "stdin_not_passed",
            "expt's own standard input is redirected, and that is not passed on: the command reads "
            "nothing. To give it a file, set workload.stdin=FILE.",
        )


def _commit() -> str | None:
    """The working directory's git commit: the user's code is what changes between sweeps."""
    try:
        argv = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return (
            subprocess.run(argv, capture_output=True, text=True, timeout=5).stdout.strip() or None
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
