"""A short job that finds out what a node really is, before a sweep is planned for it."""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from expt.config.schema import Launcher
from expt.errors import BadInput, BadKey
from expt.hardware.machine import Machine
from expt.schedulers.slurm import cluster, limits, options, queue, sbatch
from expt.schedulers.slurm.allocation import SlurmAllocation
from expt.schedulers.slurm.commands import SlurmError
from expt.schedulers.slurm.options import Shape
from expt.schedulers.slurm.requests import Submission
from expt.schedulers.slurm.watching import pause
from expt.store.files import missing_folders, remove_empty, write_atomically

_SECONDS = 300


def run(
    launcher: Launcher, outputs: Path, needs_gpus: bool, announce: Callable[[str], None]
) -> None:
    """Run the job on a node of the smallest kind, wait for it, and remember what it found."""
    nodes = cluster.candidates(launcher)
    declared = cluster.smallest(nodes).declared
    others = [node.name for node in nodes if node.declared != declared]
    sbatch_options = options.given(launcher)
    if excluded := ",".join(filter(None, [sbatch_options.get("exclude"), *others])):
        sbatch_options["exclude"] = excluded
    launcher = replace(launcher, sbatch=sbatch_options)
    minutes = max(int(min(limits.read(launcher).seconds or _SECONDS, _SECONDS) // 60), 1)
    submission = Submission(Shape(1, declared.gpus if needs_gpus else 0), [()], minutes, "")
    made = missing_folders(outputs)
    try:
        outputs.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix="survey-", dir=outputs, ignore_cleanup_errors=True
        ) as folder:
            cluster.remember(launcher, _ask_a_node(submission, launcher, Path(folder), announce))
    except OSError as error:
        raise BadKey(
            "outputs", f"this folder and XDG_CACHE_HOME must be writable ({error})."
        ) from None
    finally:
        remove_empty(made)  # the sweep may yet be refused


def _ask_a_node(
    submission: Submission, launcher: Launcher, folder: Path, announce: Callable[[str], None]
) -> Machine:
    logs, answer, ids = folder / "jobs", folder / "machine.json", list[str]()
    logs.mkdir()
    call = functools.partial(_describe_node, launcher, answer)
    try:
        (job,) = sbatch.submit_calls([call], submission, launcher, folder, Path.cwd(), ids.extend)
        announce(
            f"slurm.conf does not say which cores a job gets. Waiting for Slurm job {job}, which "
            "finds out once. To plan without it, give placement.topology."
        )
        start = time.monotonic()
        while (state := queue.states([job], logs)[job]).is_live:
            pause(start)
    except BaseException:
        with contextlib.suppress(SlurmError):
            queue.cancel(ids, logs)
        raise
    if answer.name not in os.listdir(folder):  # a listing makes NFS look again
        raise BadInput(f"The node could not be described: {state.cause}")
    return msgspec.json.decode(answer.read_bytes(), type=Machine)


def _describe_node(launcher: Launcher, answer: Path) -> None:
    """The body of the job."""
    write_atomically(answer, msgspec.json.encode(SlurmAllocation(launcher, 1).machines[0]))
