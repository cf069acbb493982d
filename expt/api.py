"""What Python programs and the command line both call."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from expt import commandline, schedulers
from expt.driver import composing, planning, state
from expt.driver.composing import Arguments, Composed
from expt.errors import BadInput
from expt.store.folder import SweepStore
from expt.views import Plan, Sweep

Words = Sequence[str | os.PathLike[str]]


def run(
    overrides: Words | Arguments = (),
    command: Words = (),
    *,
    config_dirs: Words = (),
    progress: bool = False,
) -> Sweep:
    """Run a sweep, write its report and its MLflow runs, and return it.

    `overrides` are the command line's, such as `["threading=omp1,omp2"]`, and `command` is what
    would follow `--`. With `progress`, each launch is printed on standard error. A trial that
    fails raises nothing: see `Sweep.status`. Raises `expt.BadInput` before anything has run.
    """
    return _start(_arguments(overrides, command, config_dirs), composing.sweep, progress)


def tune(
    overrides: Words | Arguments = (),
    command: Words = (),
    *,
    config_dirs: Words = (),
    progress: bool = False,
) -> Sweep:
    """Search for the fastest settings, which become the sweep's `best`. Arguments as for `run`."""
    return _start(_arguments(overrides, command, config_dirs), composing.search, progress)


def plan(
    overrides: Words | Arguments = (),
    command: Words = (),
    *,
    config_dirs: Words = (),
    tune: bool = False,
) -> Plan:
    """Work out what `run`, or with `tune` a search, would do. Nothing is run or created."""
    compose = composing.search if tune else composing.sweep
    composed = compose(_arguments(overrides, command, config_dirs))
    planned = planning.plan_sweep(composed.trials, searching=tune)
    config = composed.trials[0].config
    of_trials = dict.fromkeys(note for trial in composed.trials for note in trial.notes)
    planned = replace(planned, notes=[*composed.notes, *planned.notes, *of_trials])
    folder = Path(config.outputs).expanduser().absolute() / "SWEEP_ID"
    return Plan(planned, schedulers.find(config.launcher).dry_run(planned, folder))


def load(
    sweep: str | os.PathLike[str] | None = None, outputs: str | os.PathLike[str] = "outputs"
) -> Sweep:
    """Read a sweep by its folder or its id in `outputs`; by default the latest."""
    store = SweepStore.find(os.fspath(sweep) if sweep else None, Path(outputs).expanduser())
    return Sweep(store, state.result_of(store))


def sweeps(outputs: str | os.PathLike[str] = "outputs") -> list[Sweep]:
    """The sweeps in a folder, newest first. Each is read when it is first used."""
    return [Sweep(store) for store in reversed(SweepStore.all_in(Path(outputs).expanduser()))]


def _arguments(overrides: Words | Arguments, command: Words, config_dirs: Words) -> Arguments:
    if isinstance(overrides, Arguments):
        return overrides
    own, after = commandline.split(_text("overrides", overrides))
    return Arguments(
        [word for word in own if word not in ("-m", "--multirun")],
        [*after[1:], *_text("command", command)],
        _text("config_dirs", config_dirs),
    )


def _text(name: str, words: Words) -> list[str]:
    if isinstance(words, str | bytes | os.PathLike | dict):
        raise BadInput(f"{name} must be a list with one argument in each item. Put it in brackets.")
    return [str(word) for word in words]


def _start(arguments: Arguments, compose: Callable[[Arguments], Composed], progress: bool) -> Sweep:
    from expt.driver import creating, isolation, running
    from expt.driver.publishing import Output

    store, planned = creating.create(arguments, compose(arguments))
    if arguments.typed is None:
        isolation.run(store, arguments.vault.added, progress=progress)
        return load(store.path)
    # The command line's process is ours to use.
    os.environ.update(arguments.vault.added)
    output = Output.JSON if arguments.prints_json else Output.TEXT
    return Sweep(store, running.start(store, planned, output))
