"""Changes inside a script, which the `script.*` and `precision` knobs ask for by their statements.

They need no supervisor, so a real job gets the same ones as the launches that measured it.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

applied: dict[str, Any] = {}
"""By key, the value of each change that has found something to apply to."""

_warned: set[str] = set()


def is_real_job() -> bool:
    return "EXPT_HOOK" not in os.environ


def warn(what: str, error: BaseException) -> None:
    if what not in _warned:
        _warned.add(what)
        with contextlib.suppress(OSError, ValueError):
            print(f"expt: warning: the job runs without {what}: {error!r}", file=sys.stderr)


@contextlib.contextmanager
def attempt(what: str) -> Iterator[None]:
    """An error in the block ends a measured launch. A real job goes on without the change."""
    try:
        yield
    except Exception as error:
        if not is_real_job():
            raise
        warn(what, error)
