"""Adding up the layers that a model repeats."""

import re
from collections import defaultdict
from collections.abc import Mapping

_NUMBER = re.compile(r"([._])\d+(?=[./ ]|$)")


def merge_repeats(ms_by_layer: Mapping[str, float]) -> dict[str, float]:
    """Return the times with the layers of repeated blocks as one, such as `GPT.h.*.mlp (MLP)`.

    Numbered layers with none inside them stay apart, as they are seldom alike.
    """
    blocks = defaultdict[str, set[str]](set)
    for layer in ms_by_layer:
        for block in _paths(layer)[:-1]:
            blocks[_NUMBER.sub("", block)].add(block)
    merged = defaultdict[str, dict[str, float]](dict)
    for layer, ms in ms_by_layer.items():
        is_repeated = any(len(blocks[_NUMBER.sub("", path)]) > 1 for path in _paths(layer))
        merged[_NUMBER.sub("", layer) + "*" if is_repeated else layer][layer] = ms
    return {_name(list(same)): sum(same.values()) for same in merged.values()}


def _paths(layer: str) -> list[str]:
    """Return the paths of the blocks around a layer, outermost first, and then its own."""
    path = layer.partition(" ")[0]
    return [path[: found.start()] for found in re.finditer(r"[./]|$", path)]


def _name(same: list[str]) -> str:
    """Return the layers' one name, with a star for the numbers if there are several."""
    return _NUMBER.sub(r"\1*", max(same, key=len)) if len(same) > 1 else same[0]
