"""Trials that a search makes as it goes. Every combination of the `script.*` keys would be far too
many, so they are tried on the best settings so far, as that launch's profile proposes them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from expt import commandline, cpulist, knobs
from expt.config.overrides import spell
from expt.config.schema import Trial
from expt.knobs.base import Profile
from expt.store.records import LaunchRecord, Sweep

Changes = Mapping[str, Any]
Proposals = dict[tuple[str, Any], float]
"""The share that each key and value is assumed to gain."""

PRECISIONS = ("precision.name", "precision.tf32")


def label(key: str) -> str:
    """Return a knob's key as it is typed. A group's name is chosen by the group."""
    return key.removesuffix(".name")


def changed(sweep: Sweep, trial: Trial, changes: Changes) -> Trial:
    """Return the trial with these values for its knobs, as the sweep's next one."""
    config, varied, plain = trial.config, dict(trial.varied), sweep.trials[0].varied
    for key, value in changes.items():
        section, _, name = key.partition(".")
        config = replace(config, **{section: replace(getattr(config, section), **{name: value})})
        varied[label(key)] = spell(value)
        if label(key) not in plain and value == knobs.every()[key].default():
            del varied[label(key)]
    own, command = commandline.split(trial.overrides)
    labels = set(map(label, changes))
    words = [word for word in own if word.lstrip("+").partition("=")[0] not in labels]
    words += [f"{key}={value}" for key, value in varied.items() if key in labels]
    return replace(
        trial,
        index=len(sweep.trials),
        name=" ".join(f"{key}={value}" for key, value in varied.items()),
        config=config,
        choices=trial.choices | {"precision": config.precision.name},
        varied=varied,
        overrides=(*words, *command),
    )


def added(sweep: Sweep, trial: Trial) -> tuple[Sweep, int]:
    """Return a sweep that has a trial with the same settings, and that one's index."""
    for other in sweep.trials:
        if other.config == trial.config:
            return sweep, other.index
    index = len(sweep.trials)
    return replace(sweep, trials=(*sweep.trials, replace(trial, index=index))), index


def edits_of(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    """Return the values that a search has added to a trial."""
    plain = sweep.trials[0].varied
    own = (x for x in trial.config.knobs() if label(x.KEY) in trial.varied.keys() - plain.keys())
    return {knob.KEY: knob.value for knob in own}


def proposals(sweep: Sweep, trial: Trial, launches: Iterable[LaunchRecord]) -> Proposals:
    """Return what the knobs that the user has left open propose, going by the trial's launches."""
    launch = next((x for x in launches if x.throughput and x.is_probed), None)
    if launch is None:
        return {}
    stock, profile = sweep.trials[0], _profile(launch)
    typed = {word.lstrip("+").partition("=")[0] for word in commandline.split(stock.overrides)[0]}
    fixed = {
        x.KEY for x in stock.config.knobs() if x.is_set or label(x.KEY) in (*typed, *stock.varied)
    }
    found: Proposals = {}
    for _ in range(2):  # some apply only once another is set, as pinning does with workers
        for knob in changed(sweep, trial, bundle(found)).config.knobs():
            if knob.KEY not in fixed:
                found = {(knob.KEY, x): gain for x, gain in knob.proposals(profile).items()} | found
    return found


def bundle(proposed: Proposals) -> dict[str, Any]:
    """Return the values that are likely to gain."""
    return {key: value for (key, value), gain in proposed.items() if gain > 0}


def candidates(
    sweep: Sweep, leader: Trial, proposed: Proposals, others: Sequence[Trial], is_opening: bool
) -> list[Trial]:
    """Return new trials: the leader with one value more or less, and `others` with its values."""
    own = edits_of(sweep, leader)
    found = [changed(sweep, leader, {key: value}) for key, value in proposed]
    found += [changed(sweep, leader, {key: knobs.every()[key].default()}) for key in own]
    for values in filter(None, [own, bundle(proposed) if is_opening else {}]):
        found += [changed(sweep, other, values) for other in others]
    known = {frozenset(trial.varied.items()) for trial in sweep.trials}
    new = {frozenset(trial.varied.items()): trial for trial in found if _is_coherent(trial)}
    fresh = (trial for values, trial in new.items() if values not in known)
    return [replace(trial, index=index) for index, trial in enumerate(fresh, len(sweep.trials))]


def _is_coherent(trial: Trial) -> bool:
    """TF32 does nothing beside a 16-bit type."""
    return not (trial.config.precision.tf32 and trial.config.precision.name != "float32")


def _profile(launch: LaunchRecord) -> Profile:
    seen = launch.ranks[0].observation
    assert seen
    dtype = {seen.compute_dtype: ""} if seen.compute_dtype == "float32" else {}
    parts = launch.forecast.parts if launch.forecast else {}
    return Profile(
        traits=seen.traits | dtype,
        input_share=seen.input_share or 0.0,
        step_ms=launch.metrics.get("step_ms_mean", 0.0),
        cpus=len(cpulist.parse(launch.ranks[0].cpus)),
        workers=launch.training.workers if launch.training else 0,
        epoch_change_share=parts.get("epoch change", 0.0) / (sum(parts.values()) or 1),
        job_seconds=launch.forecast.seconds if launch.forecast else None,
    )
