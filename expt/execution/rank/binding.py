"""Binding the calling thread to CPUs and memory. Whatever it starts inherits the binding."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from expt.hardware import syscalls
from expt.placement.plan import RankPlan

_MODES = {"localalloc": 0, "preferred": 1, "membind": 2, "interleave": 3}
_NODE_BITS = 1024


def bind(plan: RankPlan) -> str | None:
    """Bind this thread as planned. Returns why its memory could not be bound, or None.

    Containers often forbid memory policies, which is no reason to fail a launch.
    """
    if plan.bound:
        os.sched_setaffinity(0, plan.cpus)
    elif not plan.memory_nodes:
        return None
    policy, nodes = plan.memory_policy
    mask = sum(1 << node for node in nodes).to_bytes(_NODE_BITS // 8, "little")
    try:
        syscalls.call("set_mempolicy", _MODES[policy], mask, _NODE_BITS)
    except OSError as error:
        return error.strerror if plan.memory_nodes else None
    return None


@contextlib.contextmanager
def confined(cpus: Iterable[int]) -> Iterator[None]:
    """Keep this thread on `cpus` during the block, unless it may use none of them."""
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, own.intersection(cpus) or own)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)
