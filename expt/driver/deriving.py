"""New trials from stored ones, which differ only in what the user has asked to change.

A stored trial's own overrides are composed twice, with the new value and without. Only the
difference is applied to its frozen config, so an edited option file or a later release's defaults
change nothing else.
"""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from expt import commandline, limits
from expt.config import overrides, request, rules, schema
from expt.config.groups import Groups
from expt.config.overrides import REMOVED, spell
from expt.config.schema import GROUPS, Config, Trial, flattened, to_tree
from expt.config.vault import Vault
from expt.driver import composing, planning
from expt.driver.composing import Arguments
from expt.errors import BadInput
from expt.store.records import Sweep

_CONFIG_DIR = "--config-dir="
_VARIABLE = re.compile(r"(?<!\\)\$\{oc\.env:(\w+)\}")


def with_values(
    sweep: Sweep, parents: Sequence[Trial], words: Sequence[str], vault: Vault
) -> tuple[tuple[Trial, ...], list[int]]:
    """Cross `parents` with each override's values in turn, as a larger sweep would have.

    Return all of the sweep's trials, and the indexes of `parents` and of what they led to.
    """
    trials = {_identity(trial.config): trial for trial in sweep.trials}
    every, wanted = list(sweep.trials), {trial.index: trial for trial in parents}
    _require_variables(parents if words else ())
    groups, keys = _arguments(parents[0], vault).groups(), []
    for word in words:
        key, values = overrides.parse(word, groups.options)
        keys.append(key)
        distinct = _apart_from(key, wanted.values())
        _require_room(key, len(distinct) * len(values))
        for parent in distinct:
            for child in _children(parent, key, values, groups, vault):
                if (identity := _identity(child.config)) not in trials:
                    trials[identity] = replace(child, index=len(every))
                    every.append(trials[identity])
                wanted[trials[identity].index] = trials[identity]
        _require_room(key, len(every))
    rules.check_together([trial.config for trial in every])
    return _named(sweep, every, keys), list(wanted)


def _require_variables(trials: Iterable[Trial]) -> None:
    """Raise BadInput if the trials' overrides, which are composed again, read an unset variable."""
    words = {word for trial in trials for word in trial.overrides}
    read = {name for word in words for name in _VARIABLE.findall(word)}
    if unset := sorted(read - set(os.environ)):
        raise BadInput(
            "This sweep's command or keys read a variable that is not set, such as a password, "
            f"which is never stored. Export {' and '.join(unset)} and try again."
        )


def _require_room(key: str, trials: int) -> None:
    if trials > limits.TRIALS:
        raise BadInput(
            f"With these values of {key} the sweep would be beyond the limit of "
            f"{limits.TRIALS:,} trials. Add fewer, or start a new sweep."
        )


def _apart_from(key: str, trials: Iterable[Trial]) -> list[Trial]:
    """Return one of each set of trials that differ only in `key`, and so have the same children."""
    distinct: dict[tuple[str, ...], Trial] = {}
    for trial in trials:
        own, command = commandline.split(trial.overrides)
        others = (word for word in own if not word.startswith(f"{key}="))
        distinct.setdefault((*others, *command), trial)
    return list(distinct.values())


def _identity(config: Config) -> str:
    tree = to_tree(replace(config, measure=replace(config.measure, repeats=1)))
    return repr(sorted(flattened(tree).items()))


def _arguments(trial: Trial, vault: Vault) -> Arguments:
    words, command = commandline.split(trial.overrides)
    folders = [word.removeprefix(_CONFIG_DIR) for word in words if word.startswith("--")]
    own = [word for word in words if not word.startswith("--")]
    return Arguments(own, command[1:], folders, vault=vault)


def _children(
    parent: Trial, key: str, values: list[Any], groups: Groups, vault: Vault
) -> Iterable[Trial]:
    """Yield the parent with each value. `groups` is shared, as it keeps what Hydra has composed."""
    arguments = _arguments(parent, vault)
    asked = request.read(arguments.overrides, arguments.command, groups, planning.facts_of)
    (point,) = asked.points()
    (before,) = composing.frozen(asked, [point], vault)
    for value in values:
        replaced = request.set_by_options({key: [value]}, asked.groups)
        if key == "workload":
            replaced |= {name for name in point if name.startswith("workload.")}
        kept = {name: old for name, old in point.items() if name not in replaced}
        (after,) = composing.frozen(asked, [kept | {key: value}], vault)
        stored, old, new = (to_tree(trial.config) for trial in (parent, before, after))
        tree = _changed(stored, old, new, {key, *replaced})
        if new["workload"]["name"] != stored["workload"]["name"]:
            tree["workload"] = new["workload"]
        config = schema.from_tree(tree)
        rules.check(config)
        # A key such as placement.ranks can change its group's option too.
        chosen = (g for g in GROUPS if g == key or after.choices[g] != before.choices[g])
        choices = parent.choices | {group: after.choices[group] for group in chosen}
        child = replace(after, config=config, choices=choices, varied=parent.varied)
        is_unasked = parent.hid_gpus_unasked and key != "placement.gpus_per_rank"
        yield replace(child, hid_gpus_unasked=is_unasked and not config.placement.gpus_per_rank)


def _changed(stored: Any, old: Any, new: Any, given: set[str], path: str = "") -> Any:
    """Return `stored` with the change from `old` to `new`, and the `given` keys as in `new`."""
    if path in given and path not in GROUPS:
        return new
    if not all(isinstance(tree, dict) for tree in (stored, old, new)):
        return stored if old == new else new
    merged = {}
    for name in stored | new:
        then, before, after = (tree.get(name, REMOVED) for tree in (stored, old, new))
        merged[name] = _changed(then, before, after, given, f"{path}.{name}".lstrip("."))
    return {name: value for name, value in merged.items() if value is not REMOVED}


def _named(sweep: Sweep, trials: list[Trial], keys: list[str]) -> tuple[Trial, ...]:
    """Return the trials, named by the keys that now vary. A search's own keep their names."""
    flat = [flattened(to_tree(trial.config)) | trial.choices for trial in trials]
    varying = [key for key in keys if len({repr(values.get(key)) for values in flat}) > 1]
    named = []
    for trial, values in zip(trials, flat, strict=True):
        is_new = trial.index >= len(sweep.trials)
        open_keys = [k for k in (*trial.varied, *varying) if is_new or k not in trial.varied]
        varied = trial.varied | {
            key: values[key] if key in GROUPS else spell(values[key])
            for key in open_keys
            if key in values
        }
        if is_new or (varied != trial.varied and not sweep.is_search):
            name = " ".join(f"{key}={value}" for key, value in varied.items())
            trial = replace(trial, name=name or trial.name, varied=varied)
        named.append(trial)
    return tuple(named)
