"""From a point to a tree of plain values: groups, then defaults, then values and references."""

import copy
import re
from collections.abc import Callable
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import InterpolationKeyError, OmegaConfBaseException

from expt import redaction, workloads
from expt.config import deferred, references, typed
from expt.config.groups import Groups
from expt.config.overrides import REMOVED
from expt.config.references import STAND_IN, Trace
from expt.config.schema import GROUPS, flattened
from expt.errors import BadInput, BadKey, nearest

Tree = dict[str, Any]

_AS_TYPED: dict[str, tuple[object, ...]] = {
    "name": ("compact",),
    "ranks": ("auto", 1),
    "cpus_per_rank": ("auto",),
    "smt": (False,),
}
"""The values of `placement.*` that leave the choice of CPUs open."""
_LARGEST_PRODUCT = 1e300
_PLAIN_REFERENCE = re.compile(r"\$\{(\w+)(?:\.\w+)*\}")


def _times(first: Any, second: Any) -> int | float:
    """The product of two numbers. `oc.env` gives them as text, which `*` would repeat."""
    product = _number(first) * _number(second)
    if abs(product) > _LARGEST_PRODUCT:
        raise ValueError("the product is too large")
    return product


def _number(value: Any) -> int | float:
    if isinstance(value, int | float):
        return value
    return int(value) if str(value).isdigit() else float(value)


OmegaConf.register_new_resolver("share", lambda a, b: max(int(a) // int(b), 1), replace=True)
OmegaConf.register_new_resolver("times", _times, replace=True)


def assemble(point: dict[str, Any], groups: Groups) -> tuple[Tree, dict[str, str]]:
    """Return a point's tree with its references unresolved, and each group's option."""
    chosen = {name: v for name, v in point.items() if name in GROUPS and v is not REMOVED}
    composed, choices = groups.compose(chosen)
    workload = composed.get("workload")
    name = workload.get("name") if isinstance(workload, dict) else None
    tree = with_defaults(composed, name)
    for key, value in point.items():
        if key.endswith(".name") and key.removesuffix(".name") in GROUPS:
            raise BadKey(key, f"comes with the option. Write {key.removesuffix('.name')}=OPTION.")
        if key not in GROUPS:
            _assign(tree, key, value)
    if "placement" not in chosen and "placement.smt" not in point and _runs_as_typed(tree):
        tree["placement"]["name"] = choices["placement"] = "inherit"
    return tree, choices


def _runs_as_typed(tree: Tree) -> bool:
    """Whether it is the user's own code, and no key asks for cores to be dealt to it."""
    sections: list[Any] = [tree.get(name) for name in ("workload", "placement", "launcher")]
    if not all(isinstance(section, dict) for section in sections):
        return False
    workload, placement, launcher = sections
    return (
        workloads.find(workload.get("name")).OWN_CODE
        and all(placement.get(key, usual[0]) in usual for key, usual in _AS_TYPED.items())
        and launcher.get("parallel") in (None, 1)
        and launcher.get("name") != "gpu_pool"
    )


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
            raise BadKey(key, f"{'.'.join(parents[:depth])} has no keys. Set it as a whole.")
    if key == "placement.cpus" and isinstance(value, list):
        value = [",".join(map(str, item)) if isinstance(item, list) else item for item in value]
    if value is REMOVED:
        tree.pop(last, None)
    else:
        tree[last] = _overlaid(tree.get(last), value)


def _involved(tree: Tree) -> Tree:
    """Return the sections that hold references or are referred to: OmegaConf is slow on the rest.

    That is all of them if there is a resolver or a computed key, which might read any.
    """
    text = repr(tree)
    named = _PLAIN_REFERENCE.findall(text)
    if len(named) < text.count("${"):
        return tree
    return {n: part for n, part in tree.items() if n in (*named, "workload") or "${" in repr(part)}


def resolved_once(tree: Tree, known: dict[str, tuple[Tree, Trace]]) -> tuple[Tree, Trace]:
    """Return `resolved` with its trace. `known` keeps the work for trees that share references."""
    if "${" not in repr(tree):
        return tree, Trace()
    if (part := _involved(tree)) is tree:
        return resolved(tree, trace := Trace()), trace
    if (key := repr(part)) not in known:
        whole = resolved(tree, trace := Trace())
        known[key] = {name: whole[name] for name in part}, trace
    return tree | known[key][0], known[key][1]


def resolved(
    tree: Tree, trace: Trace | None = None, variable_of: Callable[[str, str], str] | None = None
) -> Tree:
    """`tree` with its references filled in, except those that only a launch can fill.

    With `variable_of(name, secret)`, a reference to a secret becomes one to that variable.
    """
    if "${" not in repr(tree):
        return tree
    later = {"launch": {name: f"{STAND_IN}launch.{name}}}" for name in deferred.LAUNCH_KEYS}}

    def stand_in(name: str, secret: str) -> str:
        assert variable_of
        return deferred.reference(variable_of(name, secret)).replace("${", STAND_IN)

    try:
        with references.watched(trace or Trace(), stand_in if variable_of else None):
            part: Any = OmegaConf.to_container(
                OmegaConf.create(_involved(tree) | later), resolve=True
            )
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        if redaction.is_secret_name(str(error.full_key)) and "Environment variable" not in cause:
            cause = "holds a ${ that cannot be resolved"
        missing = re.search(r"'(.*)' not found", cause)
        near = nearest(missing[1], flattened(tree | later)) if missing else None
        hint = f" Did you mean {near}?" if near and isinstance(error, InterpolationKeyError) else ""
        raise BadKey(
            str(error.full_key), f"{cause}.{hint}\nFor a literal ${{ write \\${{."
        ) from None
    except RecursionError:
        raise BadInput("A value refers to itself. Break the loop.") from None
    result = tree | part
    if "launch" not in tree:
        del result["launch"]
    if isinstance(argv := result["workload"].get("argv"), list):
        # As inside a longer argument, where OmegaConf writes True and None.
        result["workload"]["argv"] = [x if isinstance(x, list | dict) else str(x) for x in argv]
    return dict(
        deferred.map_text(result, lambda text: deferred.escaped(text).replace(STAND_IN, "${"))
    )
