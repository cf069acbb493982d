"""The errors that reach users as a message, not as a traceback, and their hints on typos."""

import difflib
import enum
from collections.abc import Iterable


class BadInput(Exception):
    """The request cannot be run as written. The message says what to change."""

    def __init__(self, message: str, *, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key
        """The config key at fault, if one is."""


class BadKey(BadInput):
    """Bad input whose message starts with the key at fault."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}", key=key)
        self.problem = problem

    def __reduce__(self) -> tuple[type, tuple[str | None, str]]:
        return type(self), (self.key, self.problem)


class StoppedEarly(RuntimeError):
    """A sweep could not go on, through no fault of its input. The message says how to resume."""


class FailureKind(enum.StrEnum):
    """Why a launch gave no figure."""

    NOT_STARTED = "not_started"
    EXCEPTION = "exception"
    EXIT_STATUS = "exit_status"
    SIGNAL = "signal"
    OUT_OF_MEMORY = "out_of_memory"
    TIMEOUT = "timeout"
    INTERRUPTED = "interrupted"
    LOST = "lost"
    """A rank's supervisor or node went away."""
    NO_MATCH = "no_match"
    """The program ran, and showed nothing to measure."""
    HARMFUL = "harmful"
    """It was stopped before a write that could not be kept from the user's files or servers."""
    BAD_RESULT = "bad_result"
    """It ran, and what it gave cannot be trusted."""


class LaunchError(Exception):
    """One launch cannot give a trustworthy number. The message is its cause."""

    def __init__(
        self, cause: str, kind: FailureKind = FailureKind.BAD_RESULT, rank: int | None = None
    ) -> None:
        super().__init__(cause)
        self.kind, self.rank = kind, rank


def nearest(word: object, options: Iterable[object]) -> str | None:
    """Return the option most like `word`, ignoring case, or None if none is near."""
    by_lower_case = {str(option).lower(): str(option) for option in options}
    matches = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1, cutoff=0.5)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: object, options: Iterable[object]) -> str:
    """A sentence that names the nearest valid choice, or all of them if none is near."""
    names = list(dict.fromkeys(map(str, options)))
    if near := nearest(word, names):
        return f"Did you mean {near}?"
    return f"Choose from: {', '.join(names)}."
