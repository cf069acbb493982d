"""Making large imports cheaper."""

import contextlib
import gc
import sys
from collections.abc import Iterable, Iterator


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Collect no garbage during the block, and never look at what it made.

    An import makes a million objects that all stay, and looking at them takes a third of its time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def as_if_missing(packages: Iterable[str]) -> Iterator[None]:
    """During the block, these packages seem not to be installed, unless they are loaded already."""
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
