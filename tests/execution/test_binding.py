import errno
import os

from expt.execution.rank import binding
from expt.hardware import syscalls
from expt.placement.plan import RankPlan


def test_a_forbidden_memory_policy_is_recorded_and_the_cpus_are_still_bound(monkeypatch):
    def forbid(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(syscalls, "call", forbid)
    before = os.sched_getaffinity(0)
    try:
        error = binding.bind(RankPlan(0, 0, 0, (max(before),), True, (0,), False, (), ()))
        assert (error, os.sched_getaffinity(0)) == ("Operation not permitted", {max(before)})
    finally:
        os.sched_setaffinity(0, before)
