"""Every older form of a stored sweep becomes today's as it is read. No file is changed.

Format 3 is today's. Format 1 had several forms, which differ in the fields that they have.
"""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from expt import commandline
from expt.config.schema import Trial
from expt.errors import BadInput
from expt.notes import Note
from expt.rehearsal.forecast import STEPS_ALONE
from expt.store.records import (
    FORMAT,
    JobRecord,
    JobState,
    LaunchKey,
    LaunchRecord,
    Phase,
    SearchState,
    Status,
    Sweep,
)

Tree = dict[str, Any]
T = TypeVar("T")

_MISSING_WORKLOAD_KEYS: dict[str, Tree] = {
    "command": {"framework": "tensorflow"},
    "python": {"framework": "tensorflow"},
    "script": {"framework": "tensorflow", "whole_job": False},
    "model": {"max_drift": None},
}
"""By workload, what a key came to before it existed, where that is not its default."""
_REVISION = re.compile(r"\+*workload\.revision=")
_KERAS_ROUNDS = "Keras rounds steps to whole milliseconds: small differences may be rounding."
_ONE_BATCH = (
    "Every step sent the same batch, and made-up ids were 0 or 1, so a model with a large table "
    "runs too fast."
)
_DOUBTS = (
    "Compared trials ran on different nodes",
    "mixes launches of different sizes",
    "reached measure.max_repeats before its tolerance",
    "No p99 was measured",
    "The search ended before it had tried",
    "lead may be luck",
    "Rounding in the program's output could explain",
    "is swept, but some trials run the same",
    "standard input is redirected",
    "seems to capture a time",
    "were not read as its thousands",
    "were taken for training",
    "Keras printed no training bar",
    "batch sizes cannot be compared",
    "pace never settled",
    "retraced or recompiled",
    "is not in the figure",
    "but no such loop began",
    "neither trains nor runs a model",
    "may run too fast",
    "runs too fast",
    "worked while waiting for",
)
"""The phrases that made a note a doubt, when notes were stored as text."""


class Head(msgspec.Struct, frozen=True):
    """The fields of a stored `sweep.json` that say which form its other files have."""

    format: int = FORMAT
    stored_settings: Tree | None = None

    @property
    def has_rounds(self) -> bool:
        """False for a sweep whose figures are unpaired. As a search, it stored no decisions."""
        return self.format > 1 or bool((self.stored_settings or {}).get("uses_rounds"))


def manifest(stored: Tree, path: Path) -> Tree:
    """Return `sweep.json` in today's format. Raises BadInput if it has a later one."""
    if stored["format"] > FORMAT:
        raise BadInput(f"{path}: has format {stored['format']}, from a later expt. Upgrade.")
    if stored["format"] == FORMAT:
        return stored
    if stored["format"] == 1:
        took_turns = (stored.get("stored_settings") or {}).get("may_interleave", False)
        trials = [_with_typed_notes(_trial(trial, took_turns)) for trial in stored["trials"]]
        stored = _with_typed_notes(stored) | {"trials": trials}
    return stored | {"format": FORMAT, "trials": list(map(_with_open_tf32, stored["trials"]))}


def _with_open_tf32(trial: Tree) -> Tree:
    """Before format 3, `precision.tf32=true` changed nothing, as null does now."""
    precision = trial["config"]["precision"]
    precision = precision | {"tf32": False if precision.get("tf32") is False else None}
    return trial | {"config": trial["config"] | {"precision": precision}}


def decode(data: bytes, kind: type[T]) -> T:
    """Return a stored file's value, whose notes may be text. Raises msgspec's errors."""
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError:
        stored = _with_typed_notes(msgspec.json.decode(data, type=Tree))
        return msgspec.json.decode(msgspec.json.encode(stored), type=kind)


def launch(record: LaunchRecord, head: Head) -> LaunchRecord:
    """Return a launch, which is in no round if its sweep had none."""
    return record if head.has_rounds else replace(record, is_in_round=False)


def job(record: JobRecord, sweep: Sweep, moved_from: str | None) -> JobRecord:
    """Return a job that was stored without its folder, with the one that its sweep began in."""
    outputs = os.path.expanduser(sweep.settings.outputs)
    return replace(record, folder=str(Path(moved_from or sweep.directory, outputs, sweep.id)))


def search(
    sweep: Sweep, launches: Sequence[LaunchRecord], logs: Iterable[str], end: JobState | None
) -> SearchState:
    """Return the decisions of a search that stored none, as its launches show them.

    `logs` names the folder of each launch that began, and `end` is how its last job ended. A job
    succeeded only once the search was over. It confirmed the stock trial and the winner, or the
    stock trial alone if that had won.
    """
    assert sweep.stock is not None
    keys = [record.key for record in launches]
    confirmed = [key.trial for key in keys if key.phase == "confirm"]
    rivals = [trial for trial in confirmed if trial != sweep.stock]
    sides = [confirmed.count(trial) for trial in {sweep.stock, *rivals}]
    if (end and end.status == Status.OK) or min(sides) >= max(sweep.settings.measure.repeats, 2):
        return SearchState(tuple(keys), next(iter(rivals or confirmed), None), is_over=True)
    stems = {key.stem for key in keys}
    for found in filter(None, (re.match(r"t(\d+)-r(\d+)", name) for name in sorted(logs))):
        if found[0] not in stems:
            stems.add(found[0])
            phase: Phase = "confirm" if confirmed else "search"
            keys.append(LaunchKey(int(found[1]), int(found[2]), phase))
    return SearchState(tuple(keys), next(iter(rivals), None))


def require_current_method(sweep: Sweep, trials: Iterable[Trial]) -> None:
    """Raise BadInput if new launches of the trials would not compare with those that they have."""
    if method := next((trial.retired_method for trial in trials if trial.retired_method), None):
        raise BadInput(
            f"Sweep {sweep.id} was measured by a method that expt no longer has: {method}. "
            f"Its report stands, but it can get no more launches. To run it afresh, in "
            f"{sweep.directory}:\n  expt {shlex.join(_without_revision(sweep.command))}"
        )


def _with_typed_notes(stored: Tree) -> Tree:
    texts = msgspec.convert(stored.get("notes", []), list[str])
    return stored | {"notes": msgspec.to_builtins(list(map(_note, texts)))}


def _note(text: str) -> Note:
    if text.startswith("warning: "):
        return Note.warning("uncoded", text.removeprefix("warning: "))
    return Note("uncoded", text, "doubt" if any(x in text for x in _DOUBTS) else "info")


def _without_revision(words: Sequence[str]) -> list[str]:
    """Return a stored command line without `workload.revision`, which is no longer a key."""
    own, command = commandline.split(words)
    return [*(word for word in own if not _REVISION.match(word)), *command]


def _trial(stored: Tree, took_turns: bool) -> Tree:
    config, words = {"shell": {}} | stored["config"], _without_revision(stored["overrides"])
    workload = _MISSING_WORKLOAD_KEYS.get(config["workload"]["name"], {}) | config["workload"]
    if not took_turns:
        config["measure"] = config["measure"] | {"interleave": False}
    method, notes = None, list[str]()
    if workload["name"] == "command" and workload.pop("revision", 1) == 1:
        if workload["metric"] == "keras":
            method, notes = "the plain mean of Keras's bars, validation included", [_KERAS_ROUNDS]
        elif workload["metric"]:  # the plain mean of the matches
            workload["average"] = "steps" if workload["time_unit"] else "time"
    elif workload["name"] == "script":
        notes = [STEPS_ALONE.text]
    elif workload["name"] == "model":
        revision = workload.pop("revision", 1)
        if revision == 1:
            method, notes = "timed steps on one batch", [_ONE_BATCH]
        elif revision == 2 and _had_other_threads(config):
            method = "timed steps with a thread for each CPU"
    own, _ = commandline.split(words)
    is_asked = any(word.startswith("placement.gpus_per_rank=") for word in own)
    return stored | {
        "config": config | {"workload": workload},
        "overrides": words,
        "notes": [*stored.get("notes", ()), *notes],
        "retired_method": method,
        "hid_gpus_unasked": config["placement"]["gpus_per_rank"] == 0 and not is_asked,
    }


def _had_other_threads(config: Mapping[str, Any]) -> bool:
    """Return whether a model had a thread for each CPU where it now has its library's default."""
    suffix = Path(config["workload"]["path"]).suffix.lower()
    is_unbound = config["placement"]["name"] == "inherit"
    has_own_default = suffix == ".tflite" or (suffix == ".onnx" and is_unbound)
    return has_own_default and not config["threading"]["intra_op"]
