"""PyTorch: binds the ranks that a script starts itself, as each joins the job."""

import contextlib
import functools
import os
import sys
from pathlib import Path
from typing import Any

from ..torch.distributed import is_own_rank
from . import applied, attempt


def change(key: str, is_bound: bool) -> None:
    torch = sys.modules["torch"]
    if not torch.distributed.is_available():
        return
    original = torch.distributed.init_process_group

    @functools.wraps(original)
    def joined(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        with attempt(key):
            if key not in applied and is_own_rank(torch):
                if is_bound:
                    _bind(torch)
                applied[key] = is_bound
        return result

    distributed = torch.distributed
    distributed.init_process_group = distributed.distributed_c10d.init_process_group = joined


def _bind(torch: Any) -> None:
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or torch.distributed.get_world_size())
    rank, cpus = torch.distributed.get_rank() % ranks, sorted(os.sched_getaffinity(0), key=_place)
    first = rank * len(cpus) // ranks
    own = cpus[first : max((rank + 1) * len(cpus) // ranks, first + 1)]
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), own)
    cores = len({_place(cpu) for cpu in own})
    torch.set_num_threads(min(torch.get_num_threads(), cores))


def _place(cpu: int) -> tuple[int, ...]:
    """Returns its socket and its core, so that a rank gets neighbours."""
    folder = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
    return tuple(int((folder / name).read_text()) for name in ("physical_package_id", "core_id"))
