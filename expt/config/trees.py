"""From a point to a tree of plain values: groups, then defaults, then values and references."""

import copy
import re
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import InterpolationKeyError, OmegaConfBaseException

from expt.config import deferred, typed
from expt.config.groups import Groups
from expt.config.overrides import REMOVED
from expt.config.schema import GROUPS, flattened
from expt.errors import BadInput, suggest

Tree = dict[str, Any]

# A private-use character stands for `${` while OmegaConf resolves the rest.
_LATER = "\ue000"

OmegaConf.register_new_resolver("share", lambda a, b: max(int(a) // int(b), 1), replace=True)
OmegaConf.register_new_resolver("times", lambda a, b: a * b, replace=True)


def assemble(point: dict[str, Any], groups: Groups) -> tuple[Tree, dict[str, str]]:
    """The unresolved tree, and each group's option."""
    chosen = {name: v for name, v in point.items() if name in GROUPS and v is not REMOVED}
    composed, choices = groups.compose(chosen)
    workload = composed.get("workload")
    name = workload.get("name") if isinstance(workload, dict) else None
    tree = with_defaults(composed, name)
    for key, value in point.items():
        if key.endswith(".name") and key.removesuffix(".name") in GROUPS:
            raise BadInput(f"{key}: comes with the option. Write {key[:-5]}=OPTION.")
        if key not in GROUPS:
            _assign(tree, key, value)
    return tree, choices


def with_defaults(composed: Tree, workload: object) -> Tree:
    return dict(_overlaid(typed.defaults(workload), composed))


def _overlaid(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {name: _overlaid(below.get(name), item) for name, item in above.items()}
    return copy.deepcopy(above)


def _assign(tree: Tree, key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for depth, part in enumerate(parents, 1):
        tree = tree.setdefault(part, {})
        if not isinstance(tree, dict):
            raise BadInput(f"{key}: {'.'.join(parents[:depth])} has no keys. Set it as a whole.")
    if key == "placement.cpus" and isinstance(value, list):
        value = [",".join(map(str, item)) if isinstance(item, list) else item for item in value]
    if value is REMOVED:
        tree.pop(last, None)
    else:
        tree[last] = _overlaid(tree.get(last), value)


def resolved(tree: Tree) -> Tree:
    """`tree` with its references filled in, except those that only a launch can fill."""
    if "${" not in repr(tree):
        return tree
    later = {"launch": {name: f"{_LATER}launch.{name}}}" for name in deferred.LAUNCH_KEYS}}
    try:
        result: Any = OmegaConf.to_container(OmegaConf.create(tree | later), resolve=True)
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        missing = re.search(r"'(.*)' not found", cause)
        near = suggest(missing[1], flattened(tree | later)) if missing else ""
        hint = f" {near}" if isinstance(error, InterpolationKeyError) and "mean" in near else ""
        raise BadInput(
            f"{error.full_key}: {cause}.{hint}\nFor a literal ${{ write \\${{."
        ) from None
    except RecursionError:
        raise BadInput("A value refers to itself. Break the loop.") from None
    if "launch" not in tree:
        del result["launch"]
    if isinstance(argv := result["workload"].get("argv"), list):
        # As inside a longer argument, where OmegaConf writes True and None.
        result["workload"]["argv"] = [x if isinstance(x, list | dict) else str(x) for x in argv]
    return dict(
        deferred.map_text(result, lambda text: deferred.escaped(text).replace(_LATER, "${"))
    )
