"""Telling expt's own arguments from the user's command."""

from collections.abc import Sequence


def split(words: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the words before the first `--`, and the rest, which starts with that `--`."""
    cut = words.index("--") if "--" in words else len(words)
    return tuple(words[:cut]), tuple(words[cut:])
