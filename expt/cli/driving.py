"""Seeing a sweep through, locally or on Slurm, for `run`, `tune` and `resume`."""

import contextlib
import os
import shlex
import shutil
import signal
import time
from collections.abc import Iterator

from expt import cpulist, signals
from expt.cli import finishing
from expt.cli.main import INTERRUPTED, OK
from expt.errors import BadInput
from expt.launch import leases, local, state
from expt.launch.preview import Preview
from expt.launch.slurm import cluster, requests
from expt.report.console import tell
from expt.report.progress import Ticker
from expt.report.words import count, duration
from expt.store import locks
from expt.store.folder import Folder

_AFTERWARDS = ("report", "sync", "resume")
_FROM_AFAR = ("status", "cancel", *_AFTERWARDS)


@contextlib.contextmanager
def locked(folder: Folder) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locks.held(state.lock_of(folder), patience=2))
            folder.make_parts()
        except BlockingIOError:
            raise BadInput(
                f"{folder.path.name} is running. Wait for it, or `expt cancel` it."
            ) from None
        except OSError as error:
            raise BadInput(
                f"{folder.path} cannot be written ({error.strerror}). Copy it elsewhere."
            ) from None
        yield


def drive(folder: Folder, plan: Preview, *, as_json: bool) -> int:
    """`plan` holds the trials that still need launches. The caller holds the sweep's lock."""
    sweep, config = folder.sweep, folder.sweep.trials[0].config
    seconds = plan.seconds() if sweep.stock is None else config.tune.budget
    length = (
        f", {'about' if sweep.stock is None else 'at most'} {duration(seconds)}" if seconds else ""
    )
    tell(f"Sweep {sweep.id}: {count(len(plan.trials), 'trial')}{length}", "bold")
    try:
        if config.launcher.name != "slurm":
            return _locally(folder, plan, seconds, as_json)
        _submit(folder, plan)
        if config.launcher.wait:
            _wait_for_slurm(folder, seconds)
            return finishing.finish(folder, as_json=as_json)
        tell(f"Submitted. From any shell:\n{_commands(folder, *_FROM_AFAR)}")
        if as_json:
            finishing.print_json(state.result_of(folder))
        return OK
    except KeyboardInterrupt:
        if config.launcher.name == "slurm":
            tell(f"\nThe jobs go on.\n{_commands(folder, *_FROM_AFAR)}")
        else:
            tell(f"\nInterrupted. Finished launches are kept.\n{_commands(folder, *_AFTERWARDS)}")
        return INTERRUPTED


def _commands(folder: Folder, *verbs: str) -> str:
    return "\n".join(f"  expt {verb} {shlex.quote(finishing.shown(folder.path))}" for verb in verbs)


def _locally(folder: Folder, plan: Preview, seconds: float | None, as_json: bool) -> int:
    cpus, names = _holdings(plan)

    def on_wait(busy: list[str]) -> None:
        tell(f"Another expt is measuring on {_listed(busy)}; waiting for it to end.", "yellow")

    # Held to the end: drawing and importing MLflow would disturb the next sweep's first launch.
    with leases.held(names, on_wait):
        ticker = Ticker(folder.sweep, folder.launches(), seconds, plan.lanes)
        job = local.LocalJob(folder, cpus)
        try:
            while not job.is_done():
                time.sleep(0.2)
                ticker.update(folder.launches())
        finally:
            signals.on_ending(lambda *_: None)  # a second Ctrl-C must not cut this short
            job.close()
            ticker.close()
            signals.on_ending(signal.default_int_handler)
        ticker.update(folder.launches())
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, cpus)
        return finishing.finish(folder, as_json=as_json)


def _holdings(plan: Preview) -> tuple[tuple[int, ...], list[str]]:
    """The CPUs of every core that a trial uses, and the names that lease them and the GPUs."""
    target, names, cpus = plan.trials[0].target, [], set[int]()
    for index, (host, topology) in enumerate(zip(target.hosts, target.topologies, strict=True)):
        ranks = [rank for trial in plan.trials for rank in trial.ranks if rank.machine == index]
        used = (
            set(topology.cpus) if plan.lanes > 1 else {cpu for rank in ranks for cpu in rank.cpus}
        )
        held = {cpu for core in topology.cores if used.intersection(core.cpus) for cpu in core.cpus}
        gpus = topology.gpus if plan.lanes > 1 else {gpu for rank in ranks for gpu in rank.gpus}
        names += [f"{host} CPU {cpu}" for cpu in held] + [f"{host} GPU {gpu.id}" for gpu in gpus]
        cpus = cpus or held
    return tuple(sorted(cpus)), names


def _listed(names: list[str]) -> str:
    cpus = cpulist.render(int(name.split()[-1]) for name in names if " CPU " in name)
    gpus = ",".join(sorted(name.split()[-1] for name in names if " GPU " in name))
    return " and ".join(f"{kind} {ids}" for kind, ids in (("CPUs", cpus), ("GPUs", gpus)) if ids)


def _submit(folder: Folder, plan: Preview) -> None:
    from expt.launch.slurm import sbatch

    config = folder.sweep.trials[0].config
    budget = None if folder.sweep.stock is None else config.tune.budget
    for submission in (
        requests.of(plan.trials, cluster.limits(config.launcher), budget) if plan.trials else ()
    ):
        try:
            ids = sbatch.submit(folder, submission)
        except BadInput as error:
            if not folder.jobs():
                shutil.rmtree(folder.path)
                raise
            raise BadInput(
                f"{error}\nEarlier jobs stand. Submit the rest with\n{_commands(folder, 'resume')}"
            ) from None
        limit = f"{submission.minutes} min, " if submission.minutes else ""
        tell(f"Slurm job {ids[0].partition('_')[0]}: time limit {limit}{submission.why_minutes}")


def _wait_for_slurm(folder: Folder, seconds: float | None) -> None:
    ticker, start = Ticker(folder.sweep, folder.launches(), seconds, 1), time.monotonic()
    try:
        while live := [one for one in state.of_jobs(folder).values() if state.is_live(one)]:
            is_running = any(one.status == "running" for one in live)
            ticker.update(folder.launches(), "" if is_running else live[0].cause or "")
            # Ever more seldom, to spare the controller.
            time.sleep(min(0.3 + (time.monotonic() - start) / 30, 10))
        ticker.update(folder.launches())
    finally:
        ticker.close()
