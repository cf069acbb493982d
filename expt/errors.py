"""The two errors that reach users as a message, not as a traceback."""

import difflib
from collections.abc import Iterable


class BadInput(Exception):
    """The request cannot be run as written. The message says what to change."""


class LaunchError(Exception):
    """One launch cannot give a trustworthy number. The message is its cause."""


def suggest(word: object, options: Iterable[object]) -> str:
    """A sentence that names the nearest valid choice, or all of them if none is near."""
    names = {str(option).lower(): str(option) for option in options}
    near = difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0.5)
    if near:
        return f"Did you mean {names[near[0]]}?"
    return f"Choose from: {', '.join(names.values())}."
