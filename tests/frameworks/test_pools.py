import pytest

from expt.frameworks.tensorflow import pools
from expt.hardware.proc import Blocked, Thread
from expt.store.records import ThreadRecord

IDLE, ELSEWHERE = (202, 0x1000, 0xC10), (202, 0x1000, 0xDA0)


def sizes(*groups):
    """Each group is threads' name, number, and where they were seen waiting, if anywhere."""
    threads, waits = [], {}
    for array, (name, count, place) in enumerate([("python", 1, None), *groups]):
        for n in range(count):
            tid = 100 + len(threads)
            threads.append(Thread(ThreadRecord(100, tid, name, "0", 0, 0, 0, 0), 5.0))
            waits[tid] = [Blocked(place, (array << 20) + 128 * n)] if place else []
    return pools.sizes(threads, waits)


@pytest.mark.parametrize(
    ("before", "intra_op"),
    [
        ([("python", 128, IDLE)], 128),
        ([("python", 8, ELSEWHERE), ("python", 2, IDLE)], 2),
        ([("python", 2, IDLE), ("python", 8, ELSEWHERE), ("cuda-EvtHandlr", 1, None)], 2),
        ([("python", 8, None), ("python", 2, IDLE)], None),
        ([("python", 4, IDLE), ("python", 2, IDLE)], None),
        ([("python", 4, None)], None),
    ],
    ids=["alone", "after loaders", "before others", "never idle", "GPU events", "unreadable"],
)
def test_only_threads_known_to_be_the_pools_are_counted(before, intra_op):
    assert sizes(*before, ("tf_Compute", 3, IDLE)) == (intra_op, 3)
