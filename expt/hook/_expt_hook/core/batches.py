"""Reads the number of samples from the shapes in a batch."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

_MOST_LEAVES = 16
_class_of = operator.attrgetter("__class__")  # which sees through a proxy, as `type` does not


def leaves(value: Any) -> list[Any]:
    """The first few values inside nested tuples, lists and mappings. It runs at every step."""
    if type(value) is tuple and not any(map(_is_nested, map(_class_of, value))):
        return list(value[:_MOST_LEAVES])  # the usual case, without a search
    found: list[Any] = []
    pending = [value]
    while pending and len(found) < _MOST_LEAVES:
        item = pending.pop()
        if isinstance(item, (tuple, list)):
            pending += item[:_MOST_LEAVES][::-1]
        elif _is_nested(item.__class__):
            pending += list(item.values())[:_MOST_LEAVES][::-1]
        else:
            found.append(item)
    return found


@functools.cache
def _is_nested(kind: type) -> bool:
    return issubclass(kind, (tuple, list, Mapping))


@functools.cache
def _is_array(kind: type) -> bool:
    is_variable = hasattr(kind, "assign") and hasattr(kind, "trainable")
    return hasattr(kind, "shape") and not is_variable


def _rows(leaf: Any) -> int | None:
    kind: type = type(leaf)
    if kind.__name__ == "EagerTensor":
        shape = leaf._shape_tuple()  # several times faster than `shape`
    elif kind.__name__ == "PerReplica":
        return sum(_rows(part) or 0 for part in leaf.values)
    else:
        shape = leaf.shape if _is_array(kind) else None
    return int(shape[0]) if shape and len(shape) and shape[0] is not None else None


def first_size(batch: Any) -> int | None:
    """The first array's leading dimension, which is how Keras counts a batch."""
    if type(batch) is tuple and batch and (rows := _rows(batch[0])) is not None:
        return rows  # the usual case, without a search
    for leaf in leaves(batch):
        rows = _rows(leaf)
        if rows is not None:
            return rows
    return None


def rows_of_only_item(batch: Any) -> int | None:
    """The first array's second dimension, if its first is 1."""
    shape: Any = next((leaf.shape for leaf in leaves(batch) if _rows(leaf) is not None), ())
    return int(shape[1]) if len(shape) > 1 and shape[0] == 1 else None


def common_size(arguments: Any) -> int | None:
    """The leading dimension that most arrays share, or None if no majority does."""
    sizes = [rows for rows in map(_rows, leaves(arguments)) if rows is not None]
    for size in sizes:
        if 2 * sizes.count(size) > len(sizes):
            return size
    return None


def count_tokens(batch: Any) -> int:
    """The tokens in a tokenizer's batch. A mask on a GPU is not read, as that would wait for it."""
    if not isinstance(batch, Mapping):
        return 0
    ids: Any = batch.get("input_ids")
    mask = batch.get("attention_mask")
    if mask is None:
        return int(ids.numel()) if hasattr(ids, "numel") else 0
    return int(mask.count_nonzero()) if getattr(mask, "is_cpu", False) and mask.ndim == 2 else 0
