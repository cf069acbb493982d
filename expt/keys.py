"""Declaring a configuration key as a dataclass field."""

import copy
from dataclasses import field
from typing import Any


def key(
    default: Any,
    doc: str,
    *,
    low: float | None = None,
    above: float | None = None,
    high: float | None = None,
) -> Any:
    """A field with its help text and, for numbers, its bounds (`above` is exclusive)."""
    metadata = {"doc": doc, "low": low, "above": above, "high": high}
    if isinstance(default, dict):
        return field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return field(default=default, metadata=metadata)
