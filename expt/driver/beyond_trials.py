"""What a sweep's result holds beside its trials: its real jobs, and how its job scales."""

import math
import sys
import time
from collections import Counter
from dataclasses import replace

from expt import cpulist, schedulers
from expt.analysis import runs as run_analysis
from expt.analysis import scaling as size_analysis
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.schedulers.base import Needs
from expt.store import runs, scaling
from expt.store.folder import SweepStore
from expt.store.scaling import Size

_MARGIN = 1.25
_SLACK_SECONDS = 120
_OWN_MEGABYTES, _OWN_MEGABYTES_A_RANK = 512, 128
"""What expt's own processes take beside a real job."""


def with_runs(store: SweepStore, result: SweepResult) -> SweepResult:
    real = (run_analysis.summarize(one, time.time()) for one in runs.read_all(store.path))
    return replace(result, runs=tuple(real))


def with_scaling(store: SweepStore, result: SweepResult) -> SweepResult:
    if not scaling.is_of_sizes(store.sweep):
        return result
    cores = min((len(machine.topology.cores) for machine in result.machines.values()), default=0)
    found = size_analysis.summarize(result.trials, scaling.read_steps(store.path), cores)
    if size := found.recommended:
        chosen = next(one for one in result.trials if one.trial.name == size.trial)
        found = replace(found, sbatch=_batch_script(store, result, chosen, size))
    return replace(result, scaling=found)


def _batch_script(
    store: SweepStore, result: SweepResult, chosen: TrialResult, size: Size
) -> str | None:
    launcher, launch = chosen.trial.config.launcher, chosen.example
    if not (launch and chosen.trial.config.workload.program()):
        return None
    here = [rank for rank in launch.ranks if rank.host == launch.ranks[0].host]
    cpus = {cpu for rank in here for cpu in cpulist.parse(rank.cpus)}
    if machine := result.machines.get((launch.job, here[0].host)):  # Slurm counts a core's threads
        cpus = {n for core in machine.topology.cores if cpus & {*core.cpus} for n in core.cpus}
    held = Counter[tuple[str, str]]()
    for one in chosen.counted:
        for rank in one.ranks:
            held[one.id, rank.host] += (
                rank.observation and rank.observation.peak_memory_bytes
            ) or 0
    own = _OWN_MEGABYTES + _OWN_MEGABYTES_A_RANK * len(here)
    peak = max(held.values(), default=0)
    _, longest = size.intervals["job_seconds"] or (None, size.job_seconds)
    needs = Needs(
        size.nodes,
        tasks=len(here),
        cpus_per_task=max(len(cpus) // len(here), 1),
        gpus=size.gpus // size.nodes,
        megabytes=math.ceil(_MARGIN * peak / 2**20) + own if peak else None,
        minutes=math.ceil((_MARGIN * longest + _SLACK_SECONDS) / 60) if longest else None,
        directory=store.sweep.directory,
    )
    python = launcher.python or sys.executable
    command = [python, "-m", "expt", "exec", str(store.path), f"--trial={size.trial}"]
    slurm = replace(launcher, name="slurm")
    return schedulers.find(slurm).batch_script(slurm, needs, command)
