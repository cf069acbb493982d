"""The sizes of TensorFlow's thread pools, from the threads that exist.

TensorFlow's getters repeat what was set through the API and know nothing else. But its runtime
starts the intra-op pool, whose threads keep their creator's name, and straight after it the
inter-op pool, whose threads are named tf_Compute.
"""

import itertools
from collections.abc import Iterable

from expt.worker.proc import Thread

_INTER_OP = "tf_Compute"


def sizes(threads: Iterable[Thread], within: float) -> tuple[int | None, int | None]:
    """Intra-op and inter-op. Threads started over `within` seconds earlier are not theirs."""
    ordered = sorted(threads, key=lambda t: (t.totals.pid, t.started, t.totals.tid))
    first = next((n for n, t in enumerate(ordered) if t.totals.name == _INTER_OP), None)
    if first is None:
        return None, None
    pid, started = ordered[first].totals.pid, ordered[first].started

    def is_intra_op(thread: Thread) -> bool:
        own = thread.totals
        is_recent = started - thread.started <= within
        return own.pid == pid != own.tid and is_recent and not own.name.startswith(("tf_", "cuda"))

    before = itertools.dropwhile(
        lambda t: t.totals.name.startswith(("tf_", "cuda")), ordered[:first][::-1]
    )
    intra_op = len(list(itertools.takewhile(is_intra_op, before)))
    inter_op = len(list(itertools.takewhile(lambda t: t.totals.name == _INTER_OP, ordered[first:])))
    return intra_op or None, inter_op
