"""The conditions under which submitit is called."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def submitting_from(
    folder: Path, drop: Callable[[str], bool] = lambda name: False
) -> Iterator[None]:
    """Run the block in `folder`, and without the variables that `drop` picks.

    submitit hands its job our environment and directory, and starts it with `python -m`,
    which would import a user's `random.py` from the directory in place of Python's.
    """
    inherited = dict(os.environ)
    try:
        for name in filter(drop, inherited):
            del os.environ[name]
        if path := os.environ.get("PYTHONPATH"):
            os.environ["PYTHONPATH"] = ":".join(map(os.path.abspath, path.split(":")))
        with contextlib.chdir(folder):
            yield
    finally:
        os.environ.update(inherited)
