"""PyTorch's process groups: says which rank of its job a process is."""

from __future__ import annotations

import functools
from typing import Any

from .. import protocol
from ..core.recorder import Recorder


def patch(torch: Any, recorder: Recorder) -> None:
    distributed = torch.distributed
    if not distributed.is_available():
        return
    original = distributed.init_process_group
    report = recorder.guarded(lambda: recorder.link.add(protocol.Member(distributed.get_rank())))

    @functools.wraps(original)
    def joined(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        report()
        return result

    distributed.init_process_group = distributed.distributed_c10d.init_process_group = joined
