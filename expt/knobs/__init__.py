"""The keys that change how fast a job runs. Each module here defines one, as `KNOB`."""

import functools

from expt import plugins
from expt.knobs.base import Knob

_FIRST = (
    *("intra_op", "inter_op", "omp"),
    *("precision", "xla", "tf32"),
    *("onednn", "allocator", "hugepages"),
    *("workers", "prefetch", "persistent_workers", "pin_memory", "input_threads", "autotune"),
)
"""The order in which these are listed and searched. Any other knob follows them."""


@functools.cache
def every() -> dict[str, type[Knob]]:
    """Return each knob's class by its key."""
    names = dict.fromkeys([*_FIRST, *plugins.names(__name__)])
    found = (plugins.load(__name__, name, "KNOB") for name in names)
    return {knob.KEY: knob for knob in found}


@functools.cache
def variable_names() -> frozenset[str]:
    """Return the environment variables that stand for a knob."""
    return frozenset(name for knob in every().values() for name in knob.VARIABLES.values())
