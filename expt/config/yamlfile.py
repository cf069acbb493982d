"""Reading a study's YAML with the line of every key."""

import re
from pathlib import Path
from typing import Any

import yaml

from expt import limits, textfile
from expt.config import typed
from expt.errors import BadInput

_MOST_VALUES = 200_000
# YAML 1.1 would read `on` and `no` as booleans, 010 as eight and 1e-3 as text.
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_FLOAT = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
_VERBATIM = re.compile(r"(^|\.)(workload\.argv|env)(\.|$)")
_ABOVE_KEYS = re.compile(r"^(\.when)*(\.cases|\.exclude|\.hydra\.sweeper\.params)?\.|\.<<")


class Lined(dict[str, Any]):
    """A mapping that knows where each of its keys was written."""

    def __init__(self) -> None:
        super().__init__()
        self.where: dict[str, str] = {}


def load(path: Path) -> Any:
    """Return any YAML file's content. Raises BadInput beyond the limits on size and nesting."""
    text = textfile.read(path, limits.STUDY_BYTES)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Use spaces, not tabs." if "\\t" in str(error.problem) else "Mend the YAML."
        if "\xa0" in text:
            first = text.count("\n", 0, text.index("\xa0")) + 1
            advice += f" Line {first} holds a no-break space, which YAML takes for a letter."
        raise BadInput(f"{path}, line {line}: {error.problem}. {advice}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInput(f"{path}, line {line}: holds a control character. Remove it.") from None
    except RecursionError:
        raise BadInput(f"{path}: is nested deeper than the limit of {limits.NESTING}.") from None
    return root and _Walk(path).value(root, "", 0)


class _Walk:
    """Turns YAML nodes into plain values, counting them against the limits."""

    def __init__(self, path: Path) -> None:
        self.path, self.seen, self.size = path, 0, 0

    def value(self, node: yaml.Node, trail: str, depth: int) -> Any:
        """Return a node's value. `trail` is the dotted path of keys that leads to it."""
        self.seen += 1
        if depth > limits.NESTING or self.seen > _MOST_VALUES:
            raise BadInput(f"{self._at(node)}: is nested too deeply or repeats too much.")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, trail, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, trail, depth)
        self._count(node)
        is_text = getattr(node, "style", None) or (node.value and _VERBATIM.search(trail))
        if is_text:
            return node.value
        return typed.as_typed(_ABOVE_KEYS.sub("", trail), _scalar(node.value), node.value)

    def _count(self, scalar: yaml.Node) -> None:
        self.size += len(scalar.value)
        if self.size > limits.EXPANDED_BYTES:
            raise BadInput(
                f"{self._at(scalar)}: aliases repeat text beyond the limit of "
                f"{limits.EXPANDED_BYTES >> 20} MiB. Use fewer."
            )

    def _mapping(self, node: yaml.Node, trail: str, depth: int) -> Lined:
        mapping, merged = Lined(), Lined()
        for name, item in node.value:
            if not isinstance(name, yaml.ScalarNode) or name.value in mapping:
                raise BadInput(f"{self._at(name)}: this key is repeated or is not a name.")
            self._count(name)
            value = self.value(item, f"{trail}.{name.value.lstrip('+')}", depth + 1)
            if name.value == "<<" and isinstance(value, Lined):
                merged = value
            else:
                mapping[name.value], mapping.where[name.value] = value, self._at(name)
        for name in merged.keys() - mapping.keys():
            mapping[name], mapping.where[name] = merged[name], merged.where[name]
        return mapping

    def _at(self, node: yaml.Node) -> str:
        return f"{self.path}, line {node.start_mark.line + 1}"


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,30})", text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
