"""A study: a whole sweep in one file.

A study is read into the same axes as the command line, not composed by Hydra, where its plain
values would beat a group chosen on the command line.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from expt import limits
from expt.config import deferred, overrides, typed, yamlfile
from expt.config.groups import Groups
from expt.config.overrides import Axes
from expt.config.schema import GROUPS, Config
from expt.config.yamlfile import Lined
from expt.errors import BadInput, suggest

Point = dict[str, Any]
"""One value for each of some keys; a group's value is its option."""

Facts = Callable[[], Mapping[str, int | str]]
"""What `${machine.*}` holds. It is asked only if the study needs it."""

_CONDITIONS = {"max_cores": "cores", "max_gpus": "gpus"}
_PARTS = ("defaults", "hydra", "cases", "exclude", "when", "note", "description")
_LISTS = ("placement.cpus", "workload.argv", "launcher.")


@dataclass
class Study:
    axes: Axes = field(default_factory=dict)
    cases: list[Point] = field(default_factory=list)
    exclude: list[Point] = field(default_factory=list)
    notes: dict[str, set[str]] = field(default_factory=dict)
    """Each note, with the keys that its `when` entry sets."""
    where: dict[str, str] = field(default_factory=dict)
    """The file and line of each key."""


def load(name: object, groups: Groups, facts: Facts | None) -> Study:
    """Read a study by name or path. With no `facts`, what depends on the machine is left out."""
    reader = _Reader(groups, facts)
    reader.read_file(name, ())
    return reader.study


class _Reader:
    """Builds a `Study` from a file, the files in its `defaults`, and its `when` entries."""

    def __init__(self, groups: Groups, facts: Facts | None) -> None:
        self.groups, self.facts, self.study = groups, facts, Study()
        self.files_read = 0

    def read_file(self, name: object, including: tuple[Path, ...]) -> None:
        is_path = isinstance(name, str) and name.lower().endswith((".yaml", ".yml"))
        path = Path(str(name)).expanduser() if is_path else self.groups.require("study", name)
        if path in including:
            raise BadInput(f"{path}: includes itself through its defaults. Remove the loop.")
        self.files_read += 1
        if self.files_read > limits.INCLUDED_FILES:
            raise BadInput(
                f"{including[0]}: its defaults name more than the limit of "
                f"{limits.INCLUDED_FILES} studies. Name each one once."
            )
        if not isinstance(document := yamlfile.load(path), Lined):
            raise BadInput(f"{path}, line 1: a study is a mapping of keys. See docs/studies.md.")
        self.apply(document, (*including, path))

    def apply(self, document: Lined, including: tuple[Path, ...]) -> None:
        """Lay a file's or a `when` entry's keys over the study. `including` is the file chain."""
        earlier = dict(self.study.axes)
        self._defaults(document, including)
        plain = [name for name in document if name not in (*_PARTS, "if")]
        self.study.axes |= {key: [value] for key, value in self._point(document, plain).items()}
        self._params(document)
        for part in ("cases", "exclude"):
            if part in document:
                setattr(self.study, part, [self._point(x, list(x)) for x in _each(document, part)])
        if document.get("note"):
            own = {key for key, values in self.study.axes.items() if values is not earlier.get(key)}
            self.study.notes[str(document["note"])] = own if "if" in document else set()
        for variant in _each(document, "when"):
            if self._holds(variant.get("if"), document.where["when"]):
                self.apply(variant, including)

    def _defaults(self, document: Lined, including: tuple[Path, ...]) -> None:
        entries = document.get("defaults") or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, Lined):
                if entry != "_self_":
                    self.read_file(str(entry).removeprefix("/study/"), including)
                continue
            for text, option in entry.items():
                group = text.removeprefix("override").strip().lstrip("/")
                if group not in GROUPS:
                    hint = suggest(group, GROUPS)
                    raise BadInput(f"{entry.where[text]}: there is no group {group}. {hint}")
                self.study.axes[group], self.study.where[group] = [option], entry.where[text]

    def _params(self, document: Lined) -> None:
        """Add the axes of `hydra.sweeper.params`."""
        params = document
        for part in ("hydra", "sweeper", "params"):
            inner = params.get(part) or Lined()
            others = params.keys() - {part, "mode"}
            if others and params is not document:
                stray = min(others)
                raise BadInput(
                    f"{params.where[stray]}: {stray}: only hydra.sweeper.params is read."
                )
            if not isinstance(inner, Lined):
                raise BadInput(f"{params.where[part]}: {part} must be a mapping of keys.")
            params = inner
        for text, value in params.items():
            name, where = text.lstrip("+"), params.where[text]
            self._note_key(name, where)
            value = deferred.map_text(value, partial(self._filled, where))
            if self.facts is None and "${machine." in str(value):
                continue
            try:
                if isinstance(value, str):
                    values = overrides.parse(f"{name}={value}", self.groups.options)[1]
                else:
                    is_choice = isinstance(value, list) and value and not name.startswith(_LISTS)
                    values = value if is_choice else [value]
            except BadInput as error:
                raise BadInput(f"{where}: {error}") from None
            self.study.axes[name] = values

    def _point(self, mapping: Lined, names: list[str]) -> Point:
        point = {}
        for name, value, where in _leaves(mapping, names):
            self._note_key(name, where)
            point[name] = deferred.map_text(value, partial(self._filled, where))
        return point

    def _note_key(self, name: str, where: str) -> None:
        sections = typed.keys_of(Config)
        if name.partition(".")[0] not in sections:
            raise BadInput(
                f"{where}: {typed.unknown(name.partition('.')[0], [*sections, *_PARTS])}"
            )
        self.study.where[name] = where

    def _holds(self, condition: Any, where: str) -> bool:
        """Return whether the machine meets the `if` of a `when` entry."""
        is_valid = isinstance(condition, Lined) and all(
            name in _CONDITIONS and type(most) is int for name, most in condition.items()
        )
        if not is_valid:
            raise BadInput(f"{where}: each entry needs `if:` with {' or '.join(_CONDITIONS)}.")
        facts = self.facts
        return facts is not None and all(
            int(facts()[_CONDITIONS[name]]) <= most for name, most in condition.items()
        )

    def _filled(self, where: str, value: str) -> int | str:
        """Return text with the machine's facts in place of `${machine.*}`."""
        if "${machine." not in value or self.facts is None:
            return value
        known = self.facts()
        for name in re.findall(r"\$\{machine\.(\w*)\}", value):
            if name not in known:
                raise BadInput(f"{where}: there is no machine.{name}. {suggest(name, known)}")
            if value == f"${{machine.{name}}}":
                return known[name]
            value = value.replace(f"${{machine.{name}}}", str(known[name]))
        return value


def _each(document: Lined, part: str) -> list[Lined]:
    """Return the entries of a part that must be a list of mappings."""
    entries = document.get(part) or []
    if not isinstance(entries, list) or not all(isinstance(entry, Lined) for entry in entries):
        raise BadInput(f"{document.where[part]}: {part} must be a list of mappings.")
    return entries


def _leaves(mapping: Lined, names: list[str]) -> Iterator[tuple[str, Any, str]]:
    """Yield the dotted key, the value and the place of each setting under `names`."""
    for text in names:
        name, value = text.lstrip("+"), mapping[text]
        if isinstance(value, Lined) and "." not in name:
            if name in GROUPS and "name" in value:  # as a plain Hydra config would choose it
                yield name, value.pop("name"), mapping.where[text]
            yield from ((f"{name}.{key}", item, value.where[key]) for key, item in value.items())
        else:
            yield name, value, mapping.where[text]
