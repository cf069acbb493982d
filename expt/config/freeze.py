"""From points to frozen trials: resolved, validated, named, and free of secrets."""

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from expt import limits, workloads
from expt.config import deferred, rules, trees, typed
from expt.config.deferred import Vault
from expt.config.overrides import REMOVED, spell
from expt.config.request import Request
from expt.config.schema import GROUPS, Config, Trial, flattened, to_tree
from expt.config.study import Point
from expt.errors import BadInput

_MAY_HOLD_SECRETS = ("workload", "env", "vars", "tracking", "launcher")


@dataclass(frozen=True)
class _Composed:
    point: Point
    config: Config
    choices: dict[str, str]
    values: dict[str, str]
    """The point's keys as they resolved, spelled as overrides."""


def freeze(request: Request, points: list[Point], vault: Vault) -> tuple[Trial, ...]:
    """A trial for each distinct point that is not excluded."""
    with _pointing_at(request.where):
        composed = [_compose(point, request, vault) for point in _fitted(points, request)]
        for rule in request.exclude:
            _check_exclusion(rule, request)
        kept = [one for one in composed if not any(_matches(one, x) for x in request.exclude)]
        if not kept:
            raise BadInput("The study excludes every trial. Add exclude=[] to run them anyway.")
        kept = list({tuple(sorted(one.values.items())): one for one in kept}.values())
        rules.check_together([one.config for one in kept])
        checked = {(repr(c.workload), c.precision.name): c for c in (one.config for one in kept)}
        for config in checked.values():
            config.workload.validate(config.precision.name)
    if sum(one.config.measure.repeats for one in kept) > limits.LAUNCHES:
        raise BadInput(
            f"measure.repeats: makes more than the limit of {limits.LAUNCHES:,} launches."
        )
    notes = {shown: config.workload.notes() for (shown, _), config in checked.items()}
    varying = [key for key in request.swept() if len({one.values.get(key) for one in kept}) > 1]
    return tuple(
        _trial(index, one, varying, notes[repr(one.config.workload)], request, vault)
        for index, one in enumerate(kept)
    )


@contextlib.contextmanager
def _pointing_at(where: dict[str, str]) -> Iterator[None]:
    """An error about a key that a study set names the file and line."""
    try:
        yield
    except BadInput as error:
        name = re.split(r"[:=\[]", str(error), maxsplit=1)[0]
        place = where.get(name) or where.get(name.rpartition(".")[0] if name.count(".") > 1 else "")
        raise BadInput(f"{place}: {error}" if place else str(error)) from None


def _fitted(points: list[Point], request: Request) -> list[Point]:
    """In a sweep over workloads, each takes only the `workload.*` keys that it has."""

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
    someones = set().union(*known.values())

    def stays(name: str, point: Point) -> bool:
        if key_of(name) in (None, *known[str(point.get("workload"))]):
            return True
        is_left_over = request.workload_replaced and name in request.where
        return key_of(name) not in (_every_workloads_keys() if is_left_over else someones)

    return [{name: v for name, v in point.items() if stays(name, point)} for point in points]


@functools.cache
def _every_workloads_keys() -> set[str]:
    return {key for name in workloads.names() for key in typed.defaults(name)["workload"]}


def _compose(point: Point, request: Request, vault: Vault) -> _Composed:
    raw, choices = trees.assemble(point, request.groups)
    tree = trees.resolved(raw)
    config = typed.build(tree)
    rules.check(config)
    if config.workload.name == "command" and config.precision.name != "float32":
        other = trees.resolved(raw | {"precision": raw["precision"] | {"name": "float32"}})
        if (other["workload"]["argv"], other["env"]) == (tree["workload"]["argv"], tree["env"]):
            raise BadInput(
                f"precision={config.precision.name}: the command never refers to it, so it would "
                "run the same. Pass '${precision.name}' as an argument or in env."
            )
    tree = _without_secrets(to_tree(config), vault)
    if tree["launcher"]["sbatch"] != config.launcher.sbatch:
        raise BadInput(
            "launcher.sbatch: would write a secret into the script. Export it; jobs inherit it."
        )
    values = {name: choices[name] if name in GROUPS else spell(_at(tree, name)) for name in point}
    return _Composed(point, typed.build(tree), choices, values)


def _without_secrets(tree: trees.Tree, vault: Vault) -> trees.Tree:
    risky = {name: tree[name] for name in _MAY_HOLD_SECRETS}
    for name, value in flattened(risky).items():
        vault.learn(name, value)
    vault.learn_arguments(tree["workload"].get("argv", []))
    for name, section in risky.items():
        kept = {"name": section["name"]} if name in GROUPS else {}
        tree[name] = deferred.map_text(section, vault.hide) | kept
    return tree


def _at(tree: Any, name: str) -> Any:
    for part in name.split("."):
        tree = tree.get(part) if isinstance(tree, dict) else None
    return tree


def _check_exclusion(rule: Point, request: Request) -> None:
    known = typed.defaults("matmul") | {"workload": _every_workloads_keys()}
    for name, wanted in rule.items():
        section, _, key = name.partition(".")
        if key and section not in ("env", "vars") and key.partition(".")[0] not in known[section]:
            keys = [f"{section}.{key}" for key in known[section]]
            raise BadInput(f"exclude.{typed.unknown(name, keys)}")
        if name in GROUPS:
            try:
                for option in wanted if isinstance(wanted, list) else [wanted]:
                    request.groups.require(name, option)
            except BadInput as error:
                raise BadInput(f"exclude.{error}") from None


def _matches(one: _Composed, rule: Point) -> bool:
    tree = to_tree(one.config)
    for name, wanted in rule.items():
        found = one.choices[name] if name in GROUPS else _at(tree, name)
        listed = [wanted, *wanted] if isinstance(wanted, list) else [wanted]
        if not any(
            typed.converted(value, bool if type(found) is bool else Any) == found
            for value in listed
        ):
            return False
    return True


def _trial(
    index: int,
    one: _Composed,
    varying: list[str],
    notes: tuple[str, ...],
    request: Request,
    vault: Vault,
) -> Trial:
    varied = {name: one.values[name] for name in varying if name in one.values}
    chosen = {name: one.values[name] for name in GROUPS[:-1] if name in one.values}
    shown = varied if varying else chosen or {"workload": one.choices["workload"]}
    settings = deferred.map_text(one.point, vault.hide)
    argv = settings.pop("workload.argv") if type(settings.get("workload.argv")) is list else None
    overrides = [f"--config-dir={folder}" for folder in request.groups.config_dirs]
    overrides += [f"{name}={spell(v)}" for name, v in settings.items() if v is not REMOVED]
    overrides += ["--", *map(str, argv)] if argv else []
    name = " ".join(f"{name}={value}" for name, value in shown.items()) or "stock"
    return Trial(index, name, one.config, one.choices, varied, tuple(overrides), notes)
