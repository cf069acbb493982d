"""A LaunchSpec as one line of salloc and srun, and a real job as an sbatch script."""

import contextlib
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from expt.config.schema import Config, Launcher
from expt.errors import BadInput
from expt.hardware.topology import grouped
from expt.placement import environment
from expt.placement.plan import RankPlan
from expt.placement.spec import LaunchSpec
from expt.schedulers import shell, supervising
from expt.schedulers.base import Needs
from expt.schedulers.slurm import cluster, options
from expt.schedulers.slurm.options import Shape

# Each task of an srun runs these, as only then are its rank and the nodes known.
_PLACE = (
    "export EXPT_RANK=$SLURM_PROCID EXPT_LOCAL_RANK=$SLURM_LOCALID EXPT_WORLD_SIZE=$SLURM_NTASKS "
    'EXPT_HOSTS="$(scontrol show hostnames | paste -sd,)"; '
)
_TF_CONFIG = (
    f"port={shell.FIRST_PORT} all=; for node in $(scontrol show hostnames); do "
    'host=$(sinfo -h -n "$node" -o %o | head -n 1); '
    "for _ in $(seq $((SLURM_NTASKS / SLURM_NNODES))); do "
    r'all="$all${all:+,}\"$host:$port\"" port=$((port + 1)); done; done; '
    r'export TF_CONFIG="{\"cluster\":{\"worker\":[$all]},'
    r'\"task\":{\"type\":\"worker\",\"index\":$SLURM_PROCID}}"; '
)
_TORCHRUN = (
    "export RANK=$SLURM_PROCID ROLE_RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID "
    "GROUP_RANK=$SLURM_NODEID WORLD_SIZE=$SLURM_NTASKS ROLE_WORLD_SIZE=$SLURM_NTASKS "
    "LOCAL_WORLD_SIZE=$((SLURM_NTASKS / SLURM_NNODES)) GROUP_WORLD_SIZE=$SLURM_NNODES "
    f"{shell.assignments(environment.TORCHRUN_CONSTANTS)} MASTER_PORT={shell.FIRST_PORT} "
    'MASTER_ADDR="$(sinfo -h -n "${EXPT_HOSTS%%,*}" -o %o | head -n 1)"; '
)
_RENDEZVOUS = {"tf_config": _TF_CONFIG, "torch": _TORCHRUN}
_NOTE_JOB = f"""sh -c 'echo $SLURM_JOB_ID >"$0"; exec "$@"' {supervising.IDS}"""
_SIGNAL_JOB = f"scancel --signal=$1 $(cat {supervising.IDS})"
_ONLY_FOR_SBATCH = ("array", "error", "export", "no-requeue", "open-mode", "output", "requeue")


def render(spec: LaunchSpec, config: Config) -> str:
    launcher, by_node = config.launcher, grouped(spec.ranks, lambda rank: rank.machine)
    node_cpus = len({cpu for rank in by_node[0] for cpu in rank.cpus})
    step = [*launcher.srun, *options.for_step(spec, launcher, node_cpus)]
    srun = shell.words(["srun", "--kill-on-bad-exit=1", *step])
    script = _PLACE + _RENDEZVOUS.get(spec.rendezvous, "") + _choose_rank(spec)
    variables = options.mpi_variables(spec) | spec.variables
    task = shell.env(spec, variables), shell.words(["sh", "-c", script, "sh"]), shell.command(spec)
    job = f"{shell.words(salloc(spec, launcher))} {_NOTE_JOB} {srun} {supervising.staying()}"
    return supervising.shielded(" ".join([job, *task]), _SIGNAL_JOB)


def salloc(spec: LaunchSpec, launcher: Launcher) -> list[str]:
    """The command that asks for the spec's nodes, and runs what follows it."""
    by_node = grouped(spec.ranks, lambda rank: rank.machine)
    gpus = spec.gpus_per_machine
    if spec.shares_gpus:  # its sweep may have asked for none, or run in another partition
        with contextlib.suppress(BadInput):  # a line is also written away from the cluster
            gpus = cluster.most_gpus(cluster.candidates(launcher))
    job = options.for_job(
        Shape(len(by_node), gpus, len(by_node[0])), launcher.timeout_min, launcher
    )
    job["exclusive"] = True  # the ranks' CPUs are named, so the job must hold the whole node
    if len(spec.ranks) > 1:  # Lightning ignores Slurm in a job that is named after a shell
        job.setdefault("job-name", "expt")
    flags = [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in job.items()
        if name not in _ONLY_FOR_SBATCH
    ]
    return ["salloc", *flags]


def batch_script(launcher: Launcher, needs: Needs, command: Sequence[str]) -> str:
    """Return the script of a job that has the site's settings, and no more than it needs."""
    kept = {k: v for k, v in options.given(launcher).items() if not k.startswith(("mem", "time"))}
    kept |= _gpu_counts(kept, needs)
    memory = f"{needs.megabytes}M" if needs.megabytes else launcher.mem
    own = replace(launcher, sbatch=kept, mem=memory, exclusive=False)
    shape = Shape(needs.nodes, needs.gpus, needs.tasks, needs.cpus_per_task)
    minutes = needs.minutes and f"{needs.minutes // 60}:{needs.minutes % 60:02}:00"
    job = options.for_job(shape, None, own, time=minutes)
    lines = [
        f"#SBATCH --{name}" if value is True else f"#SBATCH --{name}={shlex.quote(str(value))}"
        for name, value in job.items()
    ]
    if not minutes:
        lines.append("# The job's length is not known, so add --time.")
    start = f"cd {shlex.quote(needs.directory)} && exec {shlex.join(command)}"
    return "\n".join(["#!/bin/sh", *lines, start, ""])


def _gpu_counts(given: Mapping[str, str], needs: Needs) -> dict[str, str]:
    """Return the options that ask for GPUs, with their types and the numbers that the job needs."""
    counts = {
        "gpus": needs.gpus * needs.nodes,
        "gpus-per-node": needs.gpus,
        "gpus-per-task": max(needs.gpus // needs.tasks, 1),
    }
    found = {x: re.sub(r"\d+$", str(n), given[x]) for x, n in counts.items() if x in given}
    if "gres" in given:
        found["gres"] = re.sub(r"\b(gpu(?::[^:,]+)?):\d+\b", rf"\1:{needs.gpus}", given["gres"])
    return found if needs.gpus else {}


def _choose_rank(spec: LaunchSpec) -> str:
    """Shell code that gives the task its GPUs, CPUs and memory, and becomes the command."""

    def start(rank: RankPlan) -> str:
        devices = shell.assignments(environment.gpu_variables(rank))
        return " ".join(filter(None, ["exec env", devices, shell.numactl(rank), '"$@"']))

    cases = [
        f"{'|'.join(str(rank.rank) for rank in alike)}) {start(alike[0])};;"
        for alike in grouped(spec.ranks, start)
    ]
    return f"case $SLURM_PROCID in {' '.join(cases)} esac"
