"""The points of a sweep, from the command line's overrides and the study that they change."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from expt import limits
from expt.config import as_typed, overrides, study, trees, typed
from expt.config.groups import Groups
from expt.config.overrides import REMOVED, Axes
from expt.config.schema import GROUPS, Config, flattened
from expt.config.study import Point, Study
from expt.errors import BadInput, BadKey
from expt.notes import Note

_PARAMS = "hydra.sweeper.params"
# These decide which machine a study's facts describe.
_MACHINE_KEYS = ("launcher", "placement.topology", "placement.numa_node", "placement.socket")


@dataclass(frozen=True)
class Request:
    """A sweep as it was asked for, before its points are composed into configs."""

    groups: Groups
    axes: Axes
    cases: list[Point]
    exclude: list[Point]
    notes: list[Note]
    where: dict[str, str]
    """The file and line of each key that comes from a study."""
    workload_replaced: bool = False
    """Whether the command line chose the workload. A study's keys for another are then left out."""
    facts: as_typed.Facts = field(default=dict, compare=False)
    """Describes the machine that the sweep is for."""

    def points(self) -> list[Point]:
        """Return every combination of a case with one value from each axis."""
        count = math.prod(map(len, self.axes.values())) * max(len(self.cases), 1)
        if count > limits.TRIALS:
            raise BadInput(
                f"This sweep has {count:,} trials, beyond the limit of {limits.TRIALS:,}. "
                "Sweep fewer values, or let `expt tune` search."
            )
        grid = itertools.product(self.cases or [{}], *self.axes.values())
        return [dict(zip(self.axes, values, strict=True)) | case for case, *values in grid]

    def swept(self) -> list[str]:
        """Return the keys that a case sets, or that have several values."""
        many = [name for name, values in self.axes.items() if len(values) > 1]
        return list(dict.fromkeys([*(name for case in self.cases for name in case), *many]))


def read(
    arguments: Sequence[str],
    command: Sequence[str],
    groups: Groups,
    facts_of: Callable[[Config], Mapping[str, int | str]],
) -> Request:
    """Return the request that the overrides and the command after `--` make.

    `facts_of` describes the machine, for a study that refers to `${machine.*}` and for a
    launcher that counts its GPUs.
    """
    given = _axes(arguments, groups)
    if command:
        given.setdefault("workload", ["command"])
        given["workload.argv"] = [list(command)]
    names = given.pop("study", [None])
    if len(names) > 1:
        raise BadKey("study", "one sweep is one study. Run them one after the other.")
    has_study = names[0] not in (None, REMOVED, "none")
    asked = bare = _merged(
        study.load(names[0], groups, None) if has_study else Study(), given, groups
    )
    facts = functools.cache(lambda: facts_of(_machine_config(bare)))
    if has_study:
        asked = _merged(study.load(names[0], groups, facts), given, groups)
    return replace(asked, facts=facts, notes=[*asked.notes, *as_typed.notes(command, asked.axes)])


def _axes(arguments: Sequence[str], groups: Groups) -> Axes:
    axes: Axes = {}
    params: list[str] = []
    for text in arguments:
        name, values = overrides.parse(text, groups.options)
        if name == _PARAMS and isinstance(values[0], dict):
            params += [f"{key}={value}" for key, value in values[0].items()]
        elif name.startswith(f"{_PARAMS}."):
            params.append(f"{name.removeprefix(f'{_PARAMS}.')}={','.join(map(str, values))}")
        elif name.startswith("hydra") and name != "hydra.mode":
            raise BadKey(
                name,
                f"of Hydra's own keys only {_PARAMS} is read. "
                "Use launcher=slurm for a cluster, and outputs=FOLDER for the folder.",
            )
        elif name != "hydra.mode":
            axes[name] = values
    return dict(overrides.parse(text, groups.options) for text in params) | axes


def comma_notes(arguments: Sequence[str], groups: Groups) -> Iterator[Note]:
    """Yield a note for each text that a comma made a sweep of, on a command line without -m."""
    if "hydra.mode=multirun" in (text.lower() for text in arguments):
        return
    for text in arguments:
        name, values = overrides.parse(text, groups.options)
        head, _, raw = text.partition("=")
        is_words = name.startswith(("vars.", "workload.args.")) and str in map(type, values)
        is_bare = not re.match(r"""\s*(\w+\(|[\[{'"])""", raw)
        if len(values) > 1 and is_bare and (is_words or typed.takes_text(name)):
            yield Note(
                "commas_sweep",
                f"{name} is swept over {len(values)} values, as commas make a sweep. For one "
                f"value with commas, write {head}=\"'A,B'\". If you meant a sweep, add -m.",
            )


def _merged(base: Study, given: Axes, groups: Groups) -> Request:
    """Return the request in which the `given` overrides replace a study's values."""
    given = dict(given)
    for part in ("cases", "exclude"):
        if given.get(part) in ([[]], [REMOVED]):
            setattr(base, part, [])
            del given[part]
    overridden = set(given) | (set_by_options(given, groups) if base.where else set())
    axes = {name: values for name, values in base.axes.items() if name not in overridden} | given
    cases = [{name: v for name, v in case.items() if name not in overridden} for case in base.cases]
    for name, values in axes.items():
        _refuse_list_as_sweep(name, values)
    where = {name: place for name, place in base.where.items() if name not in overridden}
    where |= {f"exclude.{name}": base.where[name] for rule in base.exclude for name in rule}
    notes = [_study_note(note, keys & overridden) for note, keys in base.notes.items()]
    return Request(groups, axes, cases, base.exclude, notes, where, "workload" in given)


def _study_note(text: str, overridden: set[str]) -> Note:
    keys = ", ".join(sorted(overridden))
    return Note("study", f"{text} Overridden in this sweep: {keys}." if keys else text)


def set_by_options(axes: Axes, groups: Groups) -> set[str]:
    """The keys of their own group that the chosen options' files set."""
    return {
        name
        for group in axes.keys() & set(GROUPS)
        for option in axes[group]
        if option is not REMOVED
        for name in flattened(groups.compose({group: option})[0])
        if name.startswith(f"{group}.")
    }


def _refuse_list_as_sweep(name: str, values: list[Any]) -> None:
    if len(values) == 1:
        return
    as_list = f"{name}={overrides.spell(values)}"
    if name.partition(".")[0] == "launcher":
        if name == "launcher":
            hint = "Choose one"
        elif name in ("launcher.gpus", "launcher.setup"):
            hint = f"For a list write {as_list}"
        else:
            hint = "A list is written launcher.gpus=[0,1]"
        raise BadKey(name, f"the launcher and its keys cannot be swept. {hint}.")
    if name == "placement.cpus" and not all(isinstance(value, list) for value in values):
        raise BadKey(name, f"commas outside brackets make a sweep. For ranks write {as_list}.")


def _machine_config(without_facts: Request) -> Config:
    """Return a config with only those of the request's keys that choose the machine."""
    first = {name: values[0] for name, values in without_facts.axes.items()}
    point = {name: value for name, value in first.items() if name.startswith(_MACHINE_KEYS)}
    tree = trees.assemble(point, without_facts.groups)[0]
    typed_command = {"workload": {"argv": first.get("workload.argv")}, "placement": {}, "env": {}}
    as_typed.apply(both := tree | typed_command, {*first, "placement.ranks"}, dict)
    return typed.build(trees.resolved(tree | {"launcher": both["launcher"]}))  # srun names it
