"""From points to frozen trials: resolved, validated, named, and free of secrets."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from expt import limits, workloads
from expt.config import as_typed, deferred, rules, trees, typed, unused
from expt.config.overrides import REMOVED, spell
from expt.config.references import Trace
from expt.config.request import Request
from expt.config.schema import GROUPS, Config, Trial, to_tree
from expt.config.study import Point
from expt.config.vault import Vault, as_number
from expt.errors import BadInput, BadKey
from expt.notes import Note

_MAY_HOLD_SECRETS = ("workload", "env", "vars", "tracking", "launcher")
_NOTE_ON_NOW = Note(
    "now_is_fixed",
    "${now:...} is filled in once, before the sweep starts, so it is the same for every launch. "
    "For a name of each launch's own, use ${launch.id}.",
)


@dataclass(frozen=True)
class _Composed:
    """One point, resolved into a config."""

    point: Point
    config: Config
    """The config to store, with references in place of its secrets."""
    real: Config
    """The config with the secrets themselves, for validation only."""
    trace: Trace
    choices: dict[str, str]
    values: dict[str, str]
    """The point's keys as they resolved, spelled as overrides."""


@dataclass
class _Shared:
    """The resolved references and built sections of earlier points, for later ones to reuse."""

    resolved: dict[str, tuple[trees.Tree, Trace]] = dataclasses.field(default_factory=dict)
    sections: dict[str, Any] = dataclasses.field(default_factory=dict)
    workloads: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Those that have been completed, which reads the user's files."""


def freeze(request: Request, points: list[Point], vault: Vault) -> tuple[Trial, ...]:
    """Return a trial for each distinct point that is not excluded. Raises BadInput."""
    with pointing_at(request.where):
        known, own = _Shared(), _without_foreign_keys(points, request)
        composed = [_compose(point, request, vault, len(points), known) for point in own]
        for rule in request.exclude:
            _check_exclusion(rule, request)
        kept = [one for one in composed if not any(_matches(one, x) for x in request.exclude)]
        if not kept:
            raise BadInput("The study excludes every trial. Add exclude=[] to run them anyway.")
        kept = list({tuple(sorted(one.values.items())): one for one in kept}.values())
        rules.check_together([one.config for one in kept])
        checked = {(repr(c.workload), c.precision.name): c for c in (one.real for one in kept)}
        for config in checked.values():
            config.workload.validate(config.precision.name)
    if sum(one.config.measure.repeats for one in kept) > limits.LAUNCHES:
        raise BadKey(
            "measure.repeats", f"makes more than the limit of {limits.LAUNCHES:,} launches."
        )
    notes = {shown: [*config.workload.notes()] for (shown, _), config in checked.items()}
    varying = [key for key in request.swept() if len({one.values.get(key) for one in kept}) > 1]
    referred_to = {key for one in kept for key in one.trace.keys}
    shared = unused.var_notes([one.config for one in kept], referred_to)
    if any("now" in one.trace.resolvers for one in kept):
        shared.append(_NOTE_ON_NOW)
    return tuple(
        _trial(index, one, varying, (*notes[repr(one.real.workload)], *shared), request, vault)
        for index, one in enumerate(kept)
    )


@contextlib.contextmanager
def pointing_at(where: dict[str, str]) -> Iterator[None]:
    """Add the file and line to an error about a key that a study set."""
    try:
        yield
    except BadInput as error:
        name = error.key or ""
        place = where.get(name)
        if not place and name.count(".") > 1:  # an entry of a mapping that was set as a whole
            place = where.get(name.rpartition(".")[0])
        raise BadInput(f"{place}: {error}" if place else str(error), key=error.key) from error


def _without_foreign_keys(points: list[Point], request: Request) -> list[Point]:
    """Return the points, each without the `workload.*` keys that belong to another workload.

    A key that no workload in question has is kept, so that it is reported as unknown.
    """

    def key_of(name: str) -> str | None:
        return name.split(".")[1] if name.startswith("workload.") else None

    def keys_for(point: Point) -> set[str]:
        chosen = {name: value for name, value in point.items() if name == "workload"}
        tree, _ = trees.assemble(chosen, request.groups)
        return set(typed.defaults(tree["workload"]["name"])["workload"])

    if not any(key_of(name) for point in points for name in point):
        return points
    keys = {str(point.get("workload")): point for point in points}
    known = {workload: keys_for(point) for workload, point in keys.items()}
    swept_workloads_keys = set().union(*known.values())

    def stays(name: str, point: Point) -> bool:
        if key_of(name) in (None, *known[str(point.get("workload"))]):
            return True
        is_left_over = request.workload_replaced and name in request.where
        return key_of(name) not in (
            _every_workloads_keys() if is_left_over else swept_workloads_keys
        )

    return [{name: v for name, v in point.items() if stays(name, point)} for point in points]


@functools.cache
def _every_workloads_keys() -> set[str]:
    return {key.name for kind in workloads.every() for key in dataclasses.fields(kind)}


def _compose(
    point: Point, request: Request, vault: Vault, trials: int, known: _Shared
) -> _Composed:
    raw, choices = trees.assemble(point, request.groups)
    as_typed.apply(raw, point, request.facts)
    tree, trace = trees.resolved_once(raw, known.resolved)
    if len(repr(tree)) * trials > limits.SWEEP_BYTES:
        raise BadInput(
            f"The configs of these {trials:,} trials are beyond the limit of "
            f"{limits.SWEEP_BYTES >> 20} MiB together. Pass long text in a file."
        )
    config = rules.with_latency_limit(typed.build(tree, known.sections))
    if (asked := repr((config.workload, config.env))) not in known.workloads:
        known.workloads[asked] = config.workload.completed(config.env)
    config = dataclasses.replace(config, workload=known.workloads[asked])
    rules.check(config)
    if not config.workload.APPLIES_PRECISION and config.precision.name != "float32":
        other = trees.resolved(raw | {"precision": raw["precision"] | {"name": "float32"}})
        if _program_input(other) == _program_input(tree):
            raise BadInput(
                f"precision={config.precision.name}: the command never refers to it, so it would "
                "run the same. Pass '${precision.name}' as an argument or in env.",
                key="precision",
            )
    tree = to_tree(config)
    risky = {name: tree[name] for name in _MAY_HOLD_SECRETS}
    if trace.secrets:
        marked = trees.resolved(raw, variable_of=vault.variable)
        risky = _with_references("", risky, marked, trace, vault)
    tree |= vault.hide("", risky)
    if tree["launcher"]["sbatch"] != config.launcher.sbatch:
        raise BadKey(
            "launcher.sbatch", "would write a secret into the script. Export it; jobs inherit it."
        )
    values = {name: choices[name] if name in GROUPS else spell(_at(tree, name)) for name in point}
    return _Composed(point, typed.build(tree, known.sections), config, trace, choices, values)


def _program_input(tree: trees.Tree) -> tuple[object, object]:
    """Return what reaches a program: its arguments, or else all its workload's keys, and `env`."""
    return tree["workload"].get("argv", tree["workload"]), tree["env"]


def _with_references(key: str, real: Any, marked: Any, trace: Trace, vault: Vault) -> Any:
    """Return `real` with references in place of its secrets.

    `marked` is the same tree before its values got their types, and already has the references.
    """
    if isinstance(real, dict) and isinstance(marked, dict):
        return {
            name: _with_references(f"{key}.{name}".lstrip("."), x, marked.get(name), trace, vault)
            for name, x in real.items()
        }
    if isinstance(real, list):
        pairs = zip(real, marked if isinstance(marked, list) else [marked], strict=False)
        return [_with_references(key, *pair, trace, vault) for pair in pairs]
    if not isinstance(marked, str) or "${oc.env:" not in marked:
        return real
    if not isinstance(real, str):
        number = as_number(key, marked)
        return number if vault.revealed(number) == real else real
    if vault.revealed(marked) == vault.revealed(real):
        return marked
    for name, secret in trace.secrets:  # the two differ, as when ${now:...} has moved on
        real = real.replace(secret, deferred.reference(vault.variable(name, secret)))
    return real


def _at(tree: Any, name: str) -> Any:
    """Return the value of a dotted key in a tree, or None."""
    for part in name.split("."):
        tree = tree.get(part) if isinstance(tree, dict) else None
    return tree


def _check_exclusion(rule: Point, request: Request) -> None:
    """Raise BadInput if an `exclude` rule names a key or an option that does not exist."""
    known = to_tree(Config()) | {"workload": _every_workloads_keys()}
    for name, wanted in rule.items():
        section, _, key = name.partition(".")
        if key and section not in ("env", "vars") and key.partition(".")[0] not in known[section]:
            keys = [f"{section}.{key}" for key in known[section]]
            error = typed.unknown(name, keys)
            raise BadKey(f"exclude.{name}", error.problem)
        if name in GROUPS:
            try:
                for option in wanted if isinstance(wanted, list) else [wanted]:
                    if option not in request.groups.options(name):
                        request.groups.require(name, option)
            except BadKey as error:
                raise BadKey(f"exclude.{name}", error.problem) from None


def _matches(one: _Composed, rule: Point) -> bool:
    """Return whether every key of an `exclude` rule has one of the rule's values."""
    tree = to_tree(one.real)
    for name, wanted in rule.items():
        found = one.choices[name] if name in GROUPS else _at(tree, name)
        listed = [wanted, *wanted] if isinstance(wanted, list) else [wanted]
        kind = type(found) if type(found) in (bool, str) else Any
        if not any(typed.converted(value, kind) == found for value in listed):
            return False
    return True


def _trial(
    index: int,
    one: _Composed,
    varying: list[str],
    notes: tuple[Note, ...],
    request: Request,
    vault: Vault,
) -> Trial:
    varied = {name: one.values[name] for name in varying if name in one.values}
    shown = varied
    if not varying:  # a lone trial is named after the options that were chosen for it
        groups = [name for name in GROUPS if name != "launcher" and name in one.values]
        shown = {name: one.values[name] for name in groups} or {"workload": one.choices["workload"]}
    settings = vault.hide("", one.point)
    argv = settings.pop("workload.argv") if type(settings.get("workload.argv")) is list else None
    overrides = [f"--config-dir={folder}" for folder in request.groups.config_dirs]
    overrides += [f"{name}={spell(v)}" for name, v in settings.items() if v is not REMOVED]
    overrides += ["--", *map(str, argv)] if argv else []
    name = " ".join(f"{name}={value}" for name, value in shown.items()) or "stock"
    return Trial(index, name, one.config, one.choices, varied, tuple(overrides), notes)
