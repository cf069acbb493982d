"""`expt extend`: more values or more repeats for a stored sweep."""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import replace

from expt import limits, schedulers, workloads
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.config import overrides
from expt.config.schema import Trial
from expt.config.vault import Vault
from expt.driver import changes, deriving, planning, running, scaling, state
from expt.driver.publishing import Output
from expt.errors import BadInput, BadKey
from expt.report.console import print_status
from expt.store import migrations, named_files
from expt.store.folder import SweepStore
from expt.store.records import Extension, Status, Sweep

_REPEATS = "measure.repeats"
_SWEEP_WIDE = ("launcher", "outputs", "tune", "tracking", "study", "hydra")


def extend(store: SweepStore, words: Sequence[str], output: Output) -> SweepResult:
    """Store what is added, and run all that the sweep then lacks. Raises BadInput before either."""
    migrations.require_current_method(store.sweep, store.sweep.trials)
    running.require_runnable(store.sweep)
    vault = Vault(os.environ)
    with running.locked(store), contextlib.chdir(store.sweep.directory):
        if running.busy_trials(store):
            raise BadInput(f"{store.sweep.id} still has jobs. Wait for them, or `expt cancel` it.")
        result = state.result_of(store)
        extended = _extended(store, result, words, vault)
        os.environ.update(vault.added)
        if extended:
            _check_runs(store, extended)
            with running.writing(store):
                state.store_search(store)
                store.set_sweep(extended)
        else:
            print_status("The sweep has all of that already.")
    return scaling.resume(store, output)


def _extended(
    store: SweepStore, result: SweepResult, words: Sequence[str], vault: Vault
) -> Sweep | None:
    """Return the sweep with the extension, or None if that adds nothing."""
    sweep = store.sweep
    repeats = _repeats(sweep, words)
    values = [word for word in words if _key_of(word) != _REPEATS]
    if fixed := next((k for k in map(_key_of, values) if k.partition(".")[0] in _SWEEP_WIDE), None):
        raise BadKey(fixed, "holds for the whole sweep, and cannot be added to. Start a new one.")
    compared = _compared(result)
    parents = compared[-1:] if result.tuning else compared
    trials, wanted = deriving.with_values(sweep, parents, values, vault)
    known = {trial.index for trial in compared}
    anchors = _anchors(result)
    new = {n: anchors.get(trials[n].config.workload.name) for n in wanted if n not in known}
    more = repeats - _rounds_so_far(result) if len(values) < len(words) else 0
    if not new and more <= 0:
        return None
    rounds = dict.fromkeys(known, more) if more > 0 else {}
    for index, anchor in new.items():
        count = max(repeats, _rounds_for_tolerance(result, anchor))
        beside = known if result.tuning else [] if anchor is None else [anchor]
        rounds |= {n: max(rounds.get(n, 0), count) for n in (index, *beside)}
    if (total := _launches_so_far(result) + sum(rounds.values())) > limits.LAUNCHES:
        raise BadInput(
            f"The sweep would have {total:,} launches, beyond the limit of {limits.LAUNCHES:,}. "
            "Add fewer values or repeats, or start a new sweep."
        )
    extension = Extension(
        created=time.time(),
        overrides=tuple(vault.hide_command_line(words)),
        first_round=_first_free_round(store),
        rounds=rounds,
        repeats=repeats,
        anchors=new,
        changes=tuple(changes.since_last_launches(store)),
    )
    return replace(
        sweep,
        trials=trials,
        extensions=(*sweep.extensions, extension),
        files=named_files.digests(trials[n].config for n in new) | sweep.files,
    )


def _key_of(word: str) -> str:
    return word.partition("=")[0].lstrip("+~").strip()


def _repeats(sweep: Sweep, words: Sequence[str]) -> int:
    """Return how many launches each trial is to have in all."""
    repeats = sweep.repeats
    for word in (word for word in words if _key_of(word) == _REPEATS):
        _, values = overrides.parse(word, lambda _: ())
        if len(values) > 1 or type(values[0]) is not int or values[0] < sweep.repeats:
            raise BadKey(
                _REPEATS,
                f"is the number that each trial has in the end, and they have {sweep.repeats}. "
                "Give one number that is larger.",
            )
        repeats = values[0]
    return repeats


def _rounds_so_far(result: SweepResult) -> int:
    """Return the rounds that the trials have or are due. A search's budget decided its own."""
    sweep, tuning = result.sweep, result.tuning
    if not (tuning and tuning.winner):
        return sweep.repeats
    done = {launch.key.repeat for launch in tuning.winner.every_launch}
    return tuning.rounds + len(set(sweep.added_rounds(tuning.winner.trial.index)) - done)


def _launches_so_far(result: SweepResult) -> int:
    """Return how many launches the sweep has or is due."""
    sweep = result.sweep
    due = (lambda n: len(sweep.added_rounds(n))) if sweep.is_search else sweep.planned_launches
    return sum(max(len(one.every_launch), due(one.trial.index)) for one in result.trials)


def _compared(result: SweepResult) -> list[Trial]:
    """Return the trials that are measured in rounds. Of a search's, the winner comes last."""
    sweep, tuning = result.sweep, result.tuning
    if not tuning:
        return list(sweep.trials)
    if not tuning.is_over:
        raise BadInput(f"The search of {sweep.id} is unfinished. Finish it with `expt resume`.")
    if not tuning.winner:
        raise BadInput(f"The search of {sweep.id} has no winner to add to. Tune again.")
    added = [sweep.trials[n] for extension in sweep.extensions for n in extension.rounds]
    others = {trial.index: trial for trial in (tuning.stock.trial, *added)}
    others.pop(tuning.winner.trial.index, None)
    return [*others.values(), tuning.winner.trial]


def _anchors(result: SweepResult) -> dict[str, int]:
    """Return, for each workload, the old trial that its new ones are compared through."""
    if result.tuning:
        return {result.tuning.stock.trial.config.workload.name: result.tuning.stock.trial.index}
    leaders: list[TrialResult] = [ranking[0] for ranking in reversed(result.rankings())]
    usable = (one.trial for one in leaders if one.status != Status.FAILED)
    return {trial.config.workload.name: trial.index for trial in usable}


def _rounds_for_tolerance(result: SweepResult, anchor: int | None) -> int:
    """Return how many launches `measure.tolerance` gave an anchor. Its new trials get as many."""
    if anchor is None or not result.sweep.trials[anchor].config.measure.tolerance:
        return 0
    launches = next(one.launches for one in result.trials if one.trial.index == anchor)
    return sum(not result.sweep.is_added_round(launch.key.repeat) for launch in launches)


def _first_free_round(store: SweepStore) -> int:
    """Return a round's number that no launch has, or may yet get."""
    measures = [trial.config.measure for trial in store.sweep.trials]
    return max(
        *(x.max_repeats if x.tolerance else x.repeats for x in measures),
        *(record.key.repeat + 1 for record in store.launches()),
        *(x.first_round + max(x.rounds.values()) for x in store.sweep.extensions),
        0,
    )


def _check_runs(store: SweepStore, sweep: Sweep) -> None:
    """Raise BadInput if an added launch could not run."""
    trials = [sweep.trials[index] for index in sorted(sweep.extensions[-1].rounds)]
    running.require_secrets(trials)
    plan = planning.plan_sweep(trials, searching=False)
    schedulers.find(sweep.settings.launcher).dry_run(plan, store.path)
    workloads.fetch(trial.config.workload for trial in trials)
