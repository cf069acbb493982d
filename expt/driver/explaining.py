"""`expt explain`: its launches are a sweep inside the sweep's folder, which no ranking reads."""

import contextlib
import functools
import shlex
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from expt import schedulers
from expt.analysis.decision import choosing
from expt.analysis.profile import breakdown, experiments, explanation, gap
from expt.analysis.profile.experiments import Experiment, Role
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.config.schema import Trial
from expt.driver import changes, planning, publishing, running, state
from expt.errors import BadInput, StoppedEarly
from expt.notes import Note
from expt.report import explanation as wording
from expt.report.console import print_status
from expt.store import explanations, folder, named_files, profiles
from expt.store.explanations import ExplainedTrial, Explanation
from expt.store.folder import SweepStore
from expt.store.records import AS_TYPED, Sweep

_LONGEST_LABEL = 24


def explain(store: SweepStore, trial: str, against: str | None, tries_advice: bool) -> Explanation:
    """Profile `trial` and `against`, by default the baseline, and store the explanation.

    An interrupted one is resumed. The launches take over this process's signals and children.
    """
    result = state.result_of(store)
    subjects, notes = _choose(result, trial, against)
    spoken_of = [replace(x, trial=replace(x.trial, name=_names(result, x)[1])) for x in subjects]
    running.require_runnable(store.sweep)
    with contextlib.chdir(store.sweep.directory):
        trials, refusals = _plan(spoken_of, tries_advice)
        files = named_files.digests(one.trial.config for one in subjects)
    if changed := changes.since_last_launches(store):
        text = f"this is not the job that the sweep measured: {'; '.join(changed)}."
        notes.append(Note.warning("job_changed", text))
        print_status(str(notes[-1]), "yellow")
    launches = _unfinished(store, list(trials.values())) or _create(store, trials, files)
    measured = _run(launches)
    results = {experiment: measured.trials[one.index] for experiment, one in trials.items()}
    for one in spoken_of:
        if not (own := results[Experiment(Role.PROFILE, one.trial.index)]).values:
            logs = publishing.shown(launches.path / "logs")
            raise StoppedEarly(f"{one.trial.name} could not be profiled: {own.error}\nSee {logs}.")

    trace_folder = functools.partial(profiles.trace_folder, launches)
    outcome = explanation.Measured(
        results, refusals, lambda *rank: profiles.read(trace_folder(*rank)), store.sweep.directory
    )
    explained, kept = [], set()
    for account in (explanation.account(one, outcome) for one in spoken_of):
        traces = [trace_folder(*rank) for rank in account.traces]
        names = tuple(str(trace.relative_to(store.path)) for trace in traces)
        explained.append(structs.replace(account.trial, traces=names))
        notes += account.notes
        kept.update(traces)
    pieces = explanation.advice(subjects, outcome)
    if tries_advice and not pieces:
        text = "There was nothing to try: no finding advises an override for speed."
        notes.append(Note("no_advice", text))
    found = Explanation(store.sweep.id, launches.sweep.id, "", tuple(explained), advice=pieces)
    profiled = [results[Experiment(Role.PROFILE, one.trial.index)] for one in subjects]
    found = _compared(result, found, subjects, profiled, notes)
    with running.writing(store):
        explanations.save(launches, found)
    for trace in set(launches.path.glob("profiles/*/rank*/")) - kept:
        shutil.rmtree(trace, ignore_errors=True)
    return found


def publish(store: SweepStore) -> None:
    """Write `report.html` and the MLflow runs again, now that they have an explanation."""
    result = state.result_of(store)
    draw = publishing.drawer(result)
    print_status(f"\nReport: {publishing.shown(publishing.write_page(store, result, draw))}")
    publishing.track(store, result, draw)


def _choose(
    result: SweepResult, trial: str, against: str | None
) -> tuple[list[TrialResult], list[Note]]:
    """Return the one or two trials to profile, and a note that says why if it is only one."""
    first, tuning = choosing.choose(result, trial), result.tuning
    leader = tuning.winner if tuning and first is tuning.stock else None
    if trial == choosing.BEST and not against and leader and leader.is_usable:
        first = leader
    second = choosing.choose(result, against or choosing.BASELINE)
    choosing.require_measured(first)
    hint = "--against TRIAL names another to compare with."
    if first.trial.index == second.trial.index:
        note = Note("one_trial", f"{first.trial.name} is the baseline. {hint}")
        return [first], [note] if len(result.trials) > 1 and not against else []
    try:
        choosing.require_measured(second)
    except BadInput:
        if against:
            raise
        text = f"The baseline, {second.trial.name}, has no sound figure. {hint}"
        return [first], [Note("one_trial", text)]
    return [first, second], []


def _plan(
    subjects: Sequence[TrialResult], tries_advice: bool
) -> tuple[dict[Experiment, Trial], dict[Experiment, str]]:
    """Return the experiments that can run, and why the others cannot.

    Raises BadInput if a profile cannot.
    """
    by_index = {one.trial.index: one.trial for one in subjects}
    trials, refusals = dict[Experiment, Trial](), dict[Experiment, str]()
    planner = planning.Planner(list(by_index.values()))
    for experiment, config in experiments.design(subjects, tries_advice=tries_advice).items():
        # All in one allocation, so that what is compared runs on the same nodes.
        launcher = replace(config.launcher, wait=True)
        config = replace(
            config, launcher=replace(launcher, pack=launcher.pack or launcher.exclusive)
        )
        trial = experiments.as_trial(len(trials), experiment, by_index[experiment.subject], config)
        running.require_secrets([trial])
        try:
            planner.plan(trial)
            trials[experiment] = trial
        except BadInput as error:
            if experiment.role == Role.PROFILE:
                raise
            refusals[experiment] = str(error)
    tried = {experiment.subject for experiment in trials if experiment.role == Role.ADVICE}
    needed = [x for x in trials if x.role != Role.CONTROL or x.subject in tried]
    return {x: replace(trials[x], index=n) for n, x in enumerate(needed)}, refusals


def _unfinished(store: SweepStore, trials: Sequence[Trial]) -> SweepStore | None:
    """Return the latest launches of these very trials, if they are unexplained and still hold."""
    for launches in reversed(SweepStore.all_in(explanations.folder(store))):
        with contextlib.suppress(BadInput):
            if launches.sweep.trials == tuple(trials):
                is_usable = profiles.requested(launches) and not explanations.is_finished(launches)
                has_failure = any(launch.error for launch in launches.launches())
                is_same = launches.sweep.directory == store.sweep.directory
                is_same = is_same and not changes.of_files(launches)
                return launches if is_usable and is_same and not has_failure else None
    return None


def _create(
    store: SweepStore, trials: dict[Experiment, Trial], files: dict[str, str]
) -> SweepStore:
    parent = store.sweep
    sweep = Sweep(
        id=folder.new_id(),
        created=time.time(),
        command=("explain", parent.id),
        directory=parent.directory,
        trials=tuple(trials.values()),
        files=files,
    )
    try:
        launches = SweepStore.create(explanations.folder(store), sweep)
    except BadInput:
        raise BadInput(f"{store.path} cannot be written. Copy it elsewhere.") from None
    with running.writing(store):
        profiles.request(launches, [t.index for x, t in trials.items() if x.role == Role.PROFILE])
    return launches


def _run(launches: SweepStore) -> SweepResult:
    again = "The same command goes on from here."
    try:
        running.complete(launches)
    except KeyboardInterrupt:
        if schedulers.find(launches.sweep.settings.launcher).is_remote:
            path = shlex.quote(publishing.shown(launches.path))
            print_status(f"\nThe jobs go on. {again} To stop them: expt cancel {path}")
        else:
            print_status(f"\nInterrupted. {again}")
        raise
    measured = state.result_of(launches)
    if not measured.is_complete:
        cause = next((one.cause for one in measured.trials if one.cause), "its job ended")
        raise StoppedEarly(f"Launches are missing: {cause}. {again}")
    return measured


def _compared(
    result: SweepResult,
    found: Explanation,
    subjects: Sequence[TrialResult],
    profiled: Sequence[TrialResult],
    notes: list[Note],
) -> Explanation:
    """Return the explanation with its labels, its differences, its sentence and its notes."""
    pairs = list(zip(subjects, found.trials, strict=True))
    trials, named = list[ExplainedTrial](), list[ExplainedTrial]()
    for one, trial in pairs:
        label, name = _names(result, one)
        trials.append(structs.replace(trial, name=one.trial.name, label=label))
        named.append(structs.replace(trial, name=name))
    verdict, jobs_differ = None, False
    if len({(one.trial.config.workload.name, x.unit, x.parts is None) for one, x in pairs}) > 1:
        text = "The two were not measured in the same terms, so they are not compared."
        notes = [*notes, Note("unlike_trials", text)]
    elif len(trials) == 2:
        in_sweep, now = (subjects[0], subjects[1]), (profiled[0], profiled[1])
        verdict, jobs_differ = gap.judge(trials[0], trials[1], in_sweep, now), gap.differ(in_sweep)
    said = [wording.of_the_job(named, jobs_differ=jobs_differ)]
    if verdict == "explained":
        found = structs.replace(
            found,
            differences=breakdown.differences(*trials),
            differences_by_part=breakdown.differences(*trials, by_part=True),
        )
    elif verdict:
        said.append(wording.unexplained(named, verdict))
    said.append(wording.sentence(named, found.differences))
    return structs.replace(
        found,
        trials=tuple(trials),
        comparison=verdict,
        sentence=" ".join(filter(None, said)),
        notes=tuple(dict.fromkeys(notes)),
    )


def _names(result: SweepResult, one: TrialResult) -> tuple[str, str]:
    """Return what a trial is called above a column, and in a sentence."""
    if tuning := result.tuning:
        if one is tuning.stock:
            return AS_TYPED, f"the job {AS_TYPED}"
        if one is tuning.chosen:
            return "tuned", "the tuned job"
        if one is tuning.winner:
            return "leader", "the search's unconfirmed leader"
    name = result.sweep.short_name(one.trial.index)
    row = [x.trial.index for x in choosing.rows(result)].index(one.trial.index) + 1
    return name if len(name) <= _LONGEST_LABEL else f"#{row}", name
