"""`expt scale`: a sweep over a job's sizes, then a profile of each, which tells what it loses."""

import os
import shlex
import shutil
import time
from dataclasses import replace

from expt.analysis import scaling_causes
from expt.analysis.profile import experiments
from expt.analysis.profile.experiments import Experiment, Role
from expt.analysis.summary.results import SweepResult
from expt.driver import cancelling, composing, creating, publishing, running, state
from expt.driver.composing import Arguments
from expt.driver.publishing import Output
from expt.driver.sizes import SizedArguments
from expt.errors import BadInput, StoppedEarly
from expt.report.console import print_status
from expt.store import collectives, profiles, scaling
from expt.store.folder import SweepStore, new_id
from expt.store.records import LaunchRecord, Sweep
from expt.store.scaling import Steps


def scale(asked: Arguments) -> SweepResult:
    """Measure the sizes and publish the result. This takes over the process's signals."""
    arguments = SizedArguments(**vars(asked))
    store, plan = creating.create(arguments, composing.sweep(arguments))
    os.environ.update(arguments.vault.added)
    output = Output.JSON if arguments.prints_json else Output.TEXT
    if not store.sweep.settings.launcher.wait:
        return running.start(store, plan, output)
    for note in dict.fromkeys((*store.sweep.notes, *plan.notes)):
        print_status(str(note), "yellow")
    print_status(f"Sweep {store.sweep.id}: {len(plan.trials)} sizes", "bold")
    return _see_through(store, output, retry=False)


def resume(store: SweepStore, output: Output, *, retry: bool = False) -> SweepResult:
    """Run what any sweep lacks. For one of sizes, that includes its profiles."""
    if not (scaling.is_of_sizes(store.sweep) and store.sweep.settings.launcher.wait):
        return running.resume(store, output, retry=retry)
    running.require_runnable(store.sweep)
    return _see_through(store, output, retry=retry)


def _see_through(store: SweepStore, output: Output, *, retry: bool) -> SweepResult:
    try:
        running.complete(store, retry=retry)
        with running.locked(store):
            _profile(store)
    except KeyboardInterrupt:
        path = shlex.quote(publishing.shown(store.path))
        print_status("\nInterrupted. Finished launches are kept, and Slurm's jobs go on.")
        print_status(f"  expt resume {path}\n  expt cancel {path}")
        raise
    return publishing.publish(store, output)


def _profile(store: SweepStore) -> None:
    """Profile each size once, and store where its steps went. A failure costs only the causes."""
    sweep, result = store.sweep, state.result_of(store)
    if not result.is_complete:  # as after `expt cancel`
        return
    subjects = [x for x in result.trials if x.is_usable and x.trial.config.workload.TIMES_STEPS]
    profiled_before = scaling.read_steps(store.path)
    if len(subjects) < 2 or all(one.trial.index in profiled_before for one in subjects):
        return
    print_status("Profiling each size, to see where it loses time.")
    configs, profiled = experiments.design(subjects, tries_advice=False), []
    for position, one in enumerate(subjects):
        config = configs[experiment := Experiment(Role.PROFILE, one.trial.index)]
        config = replace(config, measure=replace(config.measure, repeats=1))
        profiled.append(experiments.as_trial(position, experiment, one.trial, config))
    inner = Sweep(new_id(), time.time(), ("profile", sweep.id), sweep.directory, tuple(profiled))
    try:
        cancelling.cancel_profiles(store)  # those of a command that was killed
        launches = SweepStore.create(scaling.folder(store.path), inner)
        profiles.request(launches, [trial.index for trial in profiled])
        _run(launches)
        found = {
            subjects[x.key.trial].trial.index: _steps(launches, x) for x in launches.launches()
        }
        scaling.write_steps(store.path, {index: x for index, x in found.items() if x})
    except (BadInput, StoppedEarly, OSError) as error:
        print_status(f"warning: the sizes could not be profiled: {error}", "yellow")
        return
    for trace in launches.path.glob("profiles/*/rank*/"):
        shutil.rmtree(trace, ignore_errors=True)


def _run(launches: SweepStore) -> None:
    try:
        running.complete(launches)
    except KeyboardInterrupt:
        cancelling.cancel(launches)  # nothing would read what its jobs went on to measure
        raise


def _steps(launches: SweepStore, launch: LaunchRecord) -> Steps | None:
    folders = [profiles.trace_folder(launches, launch.id, rank.rank) for rank in launch.ranks]
    ranks = list(map(profiles.read, folders))
    if why := launch.cause or next(filter(None, (rank.error for rank in ranks)), None):
        name = launches.sweep.trials[launch.key.trial].name
        print_status(f"warning: {name}: {why}. Its loss is not explained.", "yellow")
        return None
    steps = scaling_causes.steps_of(ranks)
    # The last rank to arrive waits for no other, so its collectives' time is the transfer's.
    speed = collectives.gb_per_s(folders[steps.late_rank or 0]) if ranks[1:] else None
    return replace(steps, collective_gb_per_s=speed)
