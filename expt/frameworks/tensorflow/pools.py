"""The sizes of TensorFlow's thread pools, from the threads that exist.

TensorFlow's getters repeat what was set through the API and know nothing else. But its runtime
starts the intra-op pool, whose threads keep their creator's name, and straight after it the
inter-op pool, whose threads are named tf_Compute. Other unnamed threads may come just before: a
data loader's, or a GPU's event threads. So a thread counts only by where it waits when idle: in
the same function as the inter-op threads, on its own element of one array.
"""

import itertools
from collections.abc import Iterable

from expt.hardware.proc import Thread, Waits

INTER_OP = "tf_Compute"
_NAMED = ("tf_", "cuda")
_MOST_BYTES_A_WAITER = 512
_SECONDS_TO_START_A_POOL = 0.5


def sizes(threads: Iterable[Thread], waits: Waits) -> tuple[int | None, int | None]:
    """Return the intra-op and inter-op sizes, each None if its count cannot be trusted."""
    ordered = sorted(threads, key=lambda t: (t.totals.pid, t.started, t.totals.tid))
    first = next((n for n, t in enumerate(ordered) if t.totals.name == INTER_OP), None)
    if first is None:
        return None, None
    inter_op = list(itertools.takewhile(lambda t: t.totals.name == INTER_OP, ordered[first:]))
    pid = inter_op[0].totals.pid
    earlier = [t for t in reversed(ordered[:first]) if t.totals.pid == pid != t.totals.tid]
    unnamed = itertools.dropwhile(lambda t: t.totals.name.startswith(_NAMED), earlier)
    candidates = list(itertools.takewhile(lambda t: not t.totals.name.startswith(_NAMED), unnamed))
    return _count_pool(candidates, inter_op, waits), len(inter_op)


def _count_pool(newest_first: list[Thread], inter_op: list[Thread], waits: Waits) -> int | None:
    idle_places = {wait.place for t in inter_op for wait in waits.get(t.totals.tid, ())}
    addresses = {
        position: {w.address for w in waits.get(thread.totals.tid, ()) if w.place in idle_places}
        for position, thread in enumerate(newest_first)
    }
    members = [(position, found) for position, found in addresses.items() if found]
    if not members:
        return None
    for (newer, at_newer), (older, at_older) in itertools.pairwise(members):
        steps = ((a - b) / (older - newer) for a in at_newer for b in at_older)
        if not any(0 < step <= _MOST_BYTES_A_WAITER for step in steps):
            return None  # there are two unnamed pools, and nothing tells which is which
    newest, oldest = members[0][0], members[-1][0]
    # A neighbour that was never seen waiting may be a member that was always at work.
    for edge, beside in ((newest, newest - 1), (oldest, oldest + 1)):
        if 0 <= beside < len(newest_first) and not waits.get(newest_first[beside].totals.tid):
            gap = abs(newest_first[edge].started - newest_first[beside].started)
            if gap <= _SECONDS_TO_START_A_POOL:
                return None
    return oldest - newest + 1
