"""Turning a tree of plain values into the schema's dataclasses, or saying what is wrong."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal

from expt import redaction, workloads
from expt.config.schema import Config, flattened, to_tree
from expt.errors import BadKey, nearest, suggest

_BOOLEANS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}
_NAMES = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}
_WRONG = object()


@functools.cache
def keys_of(section: type) -> dict[str, tuple[Any, Mapping[str, Any]]]:
    """Each key's type and what `key()` declared of it."""
    hints = typing.get_type_hints(section)
    return {
        field.name: (hints[field.name], field.metadata) for field in dataclasses.fields(section)
    }


def defaults(workload: object) -> dict[str, Any]:
    """Every key at its default, for this workload."""
    return to_tree(Config(workloads.find(workload)(str(workload))))


@functools.cache
def takes_text(name: str) -> bool:
    """Whether a key holds text, or a list or mapping of it, in any workload."""
    section, key, *_ = (*name.split("."), "")
    hint = keys_of(Config).get(section, (None,))[0]
    hints = [hint]
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        kinds = workloads.every() if section == "workload" else [hint]
        hints = [keys_of(kind)[key][0] for kind in kinds if key in keys_of(kind)]
    text = (str, tuple[str, ...], dict[str, str])
    return any(option in text for hint in hints for option in _options(hint))


def as_typed(name: str, value: Any, text: str) -> Any:
    """Return a key's parsed `value`, or the `text` as typed if the key holds text or a secret.

    A parser reads `1.10` as 1.1, which would change a version or a password.
    """
    if not isinstance(value, int | float) or text == str(value).lower():
        return value
    if isinstance(value, bool) and name.startswith("launcher.sbatch"):
        return value  # a bare flag, however it is spelled
    return text if takes_text(name) or redaction.is_secret(name, text) else value


def build(tree: dict[str, Any], known: dict[str, Any] | None = None) -> Config:
    """Return the config of a resolved tree. Raises BadInput, naming the key at fault.

    `known` keeps the sections that were built, as a sweep's trials share most of them.
    """
    return typing.cast(Config, _section(Config, tree, "", {} if known is None else known))


def _section(kind: type, values: Any, prefix: str, sections: dict[str, Any]) -> Any:
    keys = keys_of(kind)
    if not isinstance(values, dict):
        raise BadKey(prefix[:-1], f"is a section. Set one of its keys: {', '.join(keys)}.")
    built = {}
    for name, value in values.items():
        if name not in keys:
            raise unknown(f"{prefix}{name}", [prefix + known for known in keys if known != "name"])
        hint, declared = keys[name]
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            is_workload = name == "workload" and isinstance(value, dict)
            section = workloads.find(value["name"]) if is_workload else hint
            if (text := f"{name}: {value!r}") not in sections:
                sections[text] = _section(section, value, f"{name}.", sections)
            built[name] = sections[text]
        else:
            built[name] = _value(f"{prefix}{name}", value, hint, declared)
    return kind(**built)


def unknown(name: str, known: list[str]) -> BadKey:
    """Return the error for a key that does not exist, with the likeliest one that does."""
    section, dot, last = name.rpartition(".")
    elsewhere = [key for key in flattened(defaults("matmul")) if key.endswith(f".{last}")]
    if elsewhere:
        return BadKey(name, f"there is no such key. Did you mean {elsewhere[0]}?")
    siblings = [key.rpartition(".")[2] for key in known]
    if near := nearest(last, siblings):
        return BadKey(name, f"there is no such key. Did you mean {section}{dot}{near}?")
    hint = suggest(last, siblings)
    own = "" if section else f" Your own values go in vars.{name}."
    return BadKey(name, f"there is no such key. {hint}{own}")


def _value(name: str, value: Any, hint: Any, declared: Mapping[str, Any]) -> Any:
    """Return a key's value in its type and within its bounds, or raise BadInput."""
    result = converted(value, hint)
    if result is _WRONG and isinstance(value, dict) and typing.get_origin(hint) is dict:
        for entry, item in value.items():  # name the one at fault: the others may be secrets
            _value(f"{name}.{entry}", item, typing.get_args(hint)[1], {})
    if result is _WRONG:
        near = nearest(value, choices(hint))
        advice = f" Did you mean {near}?" if near else ""
        if value in ("default", "auto") and types.NoneType in _options(hint):
            advice = " For the default, write null."
        shown = redaction.excerpt(name, str(value))
        raise BadKey(name, f"must be {describe(hint)}, not {shown!r}.{advice}")
    if type(result) in (int, float):
        low, above, high = (declared.get(bound) for bound in ("low", "above", "high"))
        if low is not None and result < low:
            raise BadKey(name, f"must be at least {low}, not {value}.")
        if above is not None and result <= above:
            raise BadKey(name, f"must be more than {above}, not {value}.")
        if result > (high := high or 2**53):
            raise BadKey(name, f"must be at most {high}, not {value}.")
    return result


def _options(hint: Any) -> tuple[Any, ...]:
    """Return the members of a union type, or the type itself."""
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _literals(hint: Any) -> tuple[str, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) is Literal else ()


def converted(value: Any, hint: Any) -> Any:
    """Return `value` as the first member of the type that takes it, or `_WRONG`."""
    for option in _options(hint):
        origin, arguments = typing.get_origin(option), typing.get_args(option)
        if origin is tuple and value is not None:
            items = [
                converted(x, arguments[0]) for x in (value if type(value) is list else [value])
            ]
            result: Any = _WRONG if _WRONG in items else tuple(items)
        elif origin is dict and isinstance(value, dict):
            entries = {str(name): converted(x, arguments[1]) for name, x in value.items()}
            result = _WRONG if _WRONG in entries.values() else entries
        else:
            result = _scalar(value, option)
        if result is not _WRONG:
            return result
    return _WRONG


def _scalar(value: Any, hint: Any) -> Any:
    is_number = type(value) in (int, float) and (type(value) is int or math.isfinite(value))
    if hint is Any or value in _literals(hint) or (value is None and hint is types.NoneType):
        return value
    if hint is bool:
        return _BOOLEANS.get(str(value).lower(), _WRONG)
    if hint is str and isinstance(value, str | int | float):
        return str(value).lower() if isinstance(value, bool) else str(value)
    if hint is float and is_number and abs(value) < 1e300:
        return float(value)
    if hint is int and is_number and value == int(value):
        return int(value)
    if hint in (int, float) and isinstance(value, str) and value.isascii() and value.isdigit():
        return hint(value[:30])  # as ${oc.env:...} gives it
    return _WRONG


def describe(hint: Any) -> str:
    """Return a type in words, such as "a whole number or auto", for an error."""
    words: list[str] = []
    for option in _options(hint):
        origin = typing.get_origin(option)
        if origin in (tuple, dict):
            words.append("a list" if origin is tuple else "a mapping")
        else:
            words += _literals(option) or [_NAMES.get(option, "null")]
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def choices(hint: Any) -> list[str]:
    """The words that a key of this type takes."""
    words = [word for option in _options(hint) for word in _literals(option)]
    return [*words, "true", "false"] if bool in _options(hint) else words
