"""PyTorch's process groups: says which rank of its job a process is."""

from __future__ import annotations

import functools
import os
from typing import Any

from .. import protocol
from ..core import user_code
from ..core.recorder import Recorder


def is_own_rank(torch: Any) -> bool:
    """Whether this process is one of several that the script has started, and not expt."""
    return os.environ.get("EXPT_WORLD_SIZE") == "1" and torch.distributed.get_world_size() > 1


def patch(torch: Any, recorder: Recorder) -> None:
    distributed = torch.distributed
    if not distributed.is_available():
        return
    original = distributed.init_process_group

    @recorder.guarded
    def report() -> None:
        recorder.link.add(protocol.Member(distributed.get_rank()))
        recorder.probe.note_traits(user_code.own_call_site(), own_ranks=is_own_rank(torch))

    @functools.wraps(original)
    def joined(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        report()
        return result

    distributed.init_process_group = distributed.distributed_c10d.init_process_group = joined
