"""Seeing a sweep through: submitting what is missing, waiting for it, and publishing the result."""

import contextlib
import errno
import functools
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from expt import schedulers
from expt.analysis.scheduling import schedule
from expt.analysis.summary.results import SweepResult
from expt.config import deferred
from expt.config.schema import Trial, to_tree
from expt.driver import changes, planning, publishing, state
from expt.driver.publishing import Output
from expt.errors import BadInput, StoppedEarly
from expt.execution.plans import SweepPlan
from expt.report import answer
from expt.report.console import print_status
from expt.report.progress import ProgressDisplay
from expt.report.words import count, duration
from expt.schedulers import jobs
from expt.schedulers.base import Callbacks
from expt.store import locks, migrations
from expt.store.folder import SweepStore
from expt.store.records import Sweep

_AFTERWARDS = ("report", "sync", "resume")
_FROM_AFAR = ("status", "cancel", *_AFTERWARDS)


def start(store: SweepStore, plan: SweepPlan, output: Output) -> SweepResult:
    """Run a new sweep. This process takes over its signals and its children while it does."""
    for note in dict.fromkeys((*store.sweep.notes, *plan.notes)):
        print_status(str(note), "yellow")
    with _undone_if_refused(store), locked(store):
        return _run(store, plan, output)


def resume(store: SweepStore, output: Output, *, retry: bool = False) -> SweepResult:
    """Run what is missing, from the frozen configs; with `retry`, the failed launches too."""
    require_runnable(store.sweep)
    with locked(store):
        if plan := _plan_of_missing(store, retry):
            return _run(store, plan, output)
        has_failed = any(record.error for record in store.launches())
        hint = " `--retry` runs failed launches again." if has_failed else ""
        print_status(f"Nothing is missing.{hint}")
        return publishing.publish(store, output)


def _plan_of_missing(store: SweepStore, retry: bool) -> SweepPlan | None:
    """Return None if there is nothing to run or to wait for. The caller holds the lock."""
    sweep, busy = store.sweep, busy_trials(store)
    if not busy:
        _reopen_if_undecided(store)
    failed = [record for record in store.launches() if record.error]
    again = {r.key: r for r in failed if retry and r.key.trial not in busy}
    history = schedule.by_trial(r for r in store.launches() if r.key not in again)
    wanted = _unfinished_trials(store, history) - busy
    publishing.warn_of_damage(store)
    if not wanted and not busy:
        return None
    trials = [trial for trial in sweep.trials if trial.index in wanted]
    migrations.require_current_method(sweep, trials)
    require_secrets(trials)
    if found := changes.since_last_launches(store):
        warning = f"new launches may not compare with the earlier ones: {'; '.join(found)}."
        print_status(f"warning: {warning}", "yellow")
    plan = _plan(sweep, trials, history)
    with writing(store):
        if again:
            state.store_search(store)
        for record in again.values():
            store.set_aside(record)
    return plan


def _reopen_if_undecided(store: SweepStore) -> None:
    search = store.search_state()
    if not (search and search.is_over) or store.sweep.extensions:
        return
    if (tuning := state.result_of(store).tuning) and tuning.is_undecided:
        from expt.search import course

        migrations.require_current_method(store.sweep, store.sweep.trials)
        with writing(store):
            store.set_search_state(course.reopened(search))


def complete(store: SweepStore, *, retry: bool = False) -> None:
    """Run what is missing and wait for it, but publish nothing."""
    scheduler = schedulers.find(store.sweep.settings.launcher)
    with _undone_if_refused(store), locked(store):
        if not (plan := _plan_of_missing(store, retry)):
            return
        callbacks = Callbacks(functools.cache(print_status), publishing.preload)
        with scheduler.submit(store, plan, callbacks) as waiting:
            _show_progress(store, plan, waiting)


def require_runnable(sweep: Sweep) -> None:
    """Raise BadInput if a stored sweep's launches cannot be started from here."""
    if not Path(sweep.directory).is_dir():
        raise BadInput(
            f"The sweep ran in {sweep.directory}, which is gone. "
            "Run this command in the folder that has its program now."
        )
    schedulers.find(sweep.settings.launcher).require_available()


def require_secrets(trials: Iterable[Trial]) -> None:
    """Raise BadInput if a secret that the trials' launches need is no longer exported."""
    for trial in trials:
        deferred.filled(to_tree(trial.config) | {"tracking": None}, {}, os.environ)


def busy_trials(store: SweepStore) -> set[int]:
    """Return the trials that a job still has, which are left to it. The caller holds the lock."""
    scheduler = schedulers.find(store.sweep.settings.launcher)
    states = jobs.record_ends(store, scheduler.poll) if scheduler.is_remote else {}
    recorded = store.jobs()
    live = [job for job in recorded if job.id in states and states[job.id].is_live]
    # A job that was submitted since the scheduler was asked has no state, and has not ended.
    asked_about = set(states) or {job.id for job in recorded}
    store.clear_markers(asked_about - {job.id for job in live})
    return {trial for job in live for trial in store.sweep.trials_of_job(job.trials)}


def _plan(sweep: Sweep, trials: list[Trial], history: schedule.History) -> SweepPlan:
    if not trials:
        return SweepPlan([], 1, [])
    with contextlib.chdir(sweep.directory):
        plan = planning.plan_sweep(trials, searching=sweep.is_search and not sweep.extensions)
    if not sweep.extensions:
        return plan
    due = Counter(key.trial for key in schedule.due_launches(sweep, history))
    return replace(plan, trials=[replace(x, launches_due=due[x.trial.index]) for x in plan.trials])


def _unfinished_trials(store: SweepStore, history: schedule.History) -> set[int]:
    """Return the trials that may need another launch: while a search goes on, all of them."""
    search = state.search_state(store, history)
    due = schedule.due_launches(store.sweep, history, search)
    if search and not store.sweep.extensions and (due or not search.is_over):
        return {trial.index for trial in store.sweep.trials}
    return {key.trial for key in due}


@contextlib.contextmanager
def writing(store: SweepStore) -> Iterator[None]:
    """Turn a failure to write to the sweep's folder into BadInput."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space, and try again" if is_full else "Copy it elsewhere"
        raise BadInput(f"{store.path} cannot be written ({error.strerror}). {remedy}.") from None


@contextlib.contextmanager
def locked(store: SweepStore) -> Iterator[None]:
    """Hold the sweep's lock, with its folder ready for launches. Raises BadInput if it is held."""
    with contextlib.ExitStack() as stack:
        with writing(store):
            try:
                stack.enter_context(locks.held(store.lock, patience=2))
            except BlockingIOError:
                raise BadInput(
                    f"{store.path.name} is running. Wait for it, or `expt cancel` it."
                    f"{locks.advice(store.lock)}"
                ) from None
            store.make_parts()
            store.record_move()
        yield


@contextlib.contextmanager
def _undone_if_refused(store: SweepStore) -> Iterator[None]:
    """Remove the folder of a new sweep that is refused before its first job."""
    try:
        yield
    except BadInput:
        if not (store.jobs() or store.launches()):
            store.undo_creation()
        raise


def _run(store: SweepStore, plan: SweepPlan, output: Output) -> SweepResult:
    """Submit the plan, wait for it and publish the result. The caller holds the sweep's lock."""
    sweep, scheduler = store.sweep, schedulers.find(store.sweep.settings.launcher)
    length = ""
    if seconds := plan.seconds():
        length = f", {'with a budget of' if plan.budget else 'about'} {duration(seconds)}"
        if plan.budget and sweep.settings.tune.budget == "auto":
            length += ", or more if its launches are slow"
    subject = "a search" if plan.budget else count(len(plan.trials), "trial")
    print_status(f"Sweep {sweep.id}: {subject}{length}", "bold")
    try:
        with _submitted(store, plan) as waiting:
            if not sweep.settings.launcher.wait:
                print_status(f"Submitted. From any shell:\n{_commands(store, *_FROM_AFAR)}")
                result = state.result_of(store)
                if output is Output.JSON:
                    publishing.print_json(store, result)
                return result
            _show_progress(store, plan, waiting)
            return publishing.publish(store, output)
    except KeyboardInterrupt:
        if scheduler.is_remote:
            print_status(f"\nThe jobs go on.\n{_commands(store, *_FROM_AFAR)}")
        else:
            commands = _commands(store, *_AFTERWARDS)
            _show_banked(store)
            print_status(f"\nInterrupted. Finished launches are kept.\n{commands}")
        raise
    except BrokenPipeError:
        raise
    except OSError as error:
        commands = _commands(store, *_AFTERWARDS)
        raise StoppedEarly(f"{error}\nFinished launches are kept.\n{commands}") from error


def _show_banked(store: SweepStore) -> None:
    if (search := store.search_state()) and search.banked:
        opening = answer.build(state.result_of(store), folder=publishing.shown(store.path)).lead
        print_status(f"\n{opening.sentence}\nApply it: {opening.command}", "bold")


@contextlib.contextmanager
def _submitted(store: SweepStore, plan: SweepPlan) -> Iterator[Iterator[str]]:
    """Submit the plan's jobs. If some are refused, the error says how to go on."""
    scheduler = schedulers.find(store.sweep.settings.launcher)
    callbacks = Callbacks(functools.cache(print_status), publishing.preload)
    with contextlib.ExitStack() as stack:
        try:
            waiting = stack.enter_context(scheduler.submit(store, plan, callbacks))
        except BadInput as error:
            if not (store.jobs() or store.launches()):
                raise
            rest = f"Earlier jobs stand. Submit the rest with\n{_commands(store, 'resume')}"
            raise BadInput(f"{error}\n{rest}") from None
        except StoppedEarly as error:
            raise StoppedEarly(f"{error}\nTry again with\n{_commands(store, 'resume')}") from None
        yield waiting


def _show_progress(store: SweepStore, plan: SweepPlan, waiting: Iterator[str]) -> None:
    new_launches = store.follow_launches()
    display = ProgressDisplay(store.sweep, store.launches(), plan.seconds(), plan.lanes)
    with contextlib.closing(display):
        for reason in waiting:
            launches = new_launches()
            if display.is_due_a_look() or launches:
                search = store.search_state() if store.sweep.is_search else None
                stages = store.stages()
                display.look(store.sweep, stages, search)
            display.update(launches, reason)
        launches = store.launches()
        display.look(store.sweep, {}, None)
        display.update(launches)


def _commands(store: SweepStore, *verbs: str) -> str:
    path = shlex.quote(publishing.shown(store.path))
    return "\n".join(f"  expt {verb} {path}" for verb in verbs)
