"""`expt resume`: run what is missing, from the frozen configs."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from expt.analysis import schedule
from expt.cli import driving, finishing
from expt.cli.arguments import Parser, warn_of_damage
from expt.config import deferred
from expt.config.schema import to_tree
from expt.errors import BadInput
from expt.hardware import machine
from expt.launch import preview, state
from expt.launch.slurm import cluster
from expt.report.console import tell
from expt.store.folder import Folder


def main(argv: Sequence[str]) -> int:
    parser = Parser("resume").with_sweep()
    parser.add_argument(
        "--retry", "--retry-failed", action="store_true", help="run failed launches again"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    options = parser.read(argv)
    folder = Folder.find(options.sweep, options.outputs)
    sweep = folder.sweep
    if not Path(sweep.directory).is_dir():
        raise BadInput(f"The sweep ran in {sweep.directory}, which is gone. Create it again.")
    if sweep.trials[0].config.launcher.name == "slurm":
        cluster.require_slurm()
    with driving.locked(folder):
        live = {job for job, found in state.of_jobs(folder).items() if state.is_live(found)}
        # Trials that a Slurm job still has are left to it.
        busy = {n for job in folder.jobs() if job.on_slurm and job.id in live for n in job.trials}
        again = [
            r for r in folder.launches() if options.retry and r.error and r.key.trial not in busy
        ]
        history = schedule.by_trial(r for r in folder.launches() if r not in again)
        warn_of_damage(folder)
        wanted = {key.trial for key in schedule.next_launches(sweep, history)} - busy
        if not wanted and not busy:
            tell(
                "Nothing is missing."
                + " `--retry` runs failed launches again." * any(r.error for r in folder.launches())
            )
            return finishing.finish(folder, as_json=options.json)
        trials = [
            t for t in sweep.trials if t.index in wanted or (wanted and sweep.stock is not None)
        ]
        for trial in trials:
            deferred.filled(to_tree(trial.config) | {"tracking": None}, {}, os.environ)
        _warn_of_changes(folder)
        with contextlib.chdir(sweep.directory):
            plan = preview.of(trials) if trials else preview.Preview([], 1, [])
        for record in again:
            folder.set_aside(record)
        return driving.drive(folder, plan, as_json=options.json)


def _warn_of_changes(folder: Folder) -> None:
    machines = list(folder.machines().values())
    if not machines:
        return
    launcher, now = folder.sweep.trials[0].config.launcher, machine.this_machine()
    before, after = (
        {"host": one.host, "CPUs": str(len(one.topology.cpus)), **one.environment}
        for one in (machines[-1], now)
    )
    # A login node says nothing of the compute nodes, but its libraries are theirs.
    unknown = ("host", "CPUs", "cpu", "kernel") if launcher.name == "slurm" else ()
    changed = [
        name
        for name in before | after
        if before.get(name) != after.get(name) and name not in unknown
    ]
    if changed and not launcher.python:
        changes = "; ".join(
            f"{name} was {before.get(name)}, is {after.get(name)}" for name in changed
        )
        tell(f"warning: new launches may not compare with the earlier ones: {changes}.", "yellow")
