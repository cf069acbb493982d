"""Whether the training has only just begun. What a program first uses later is never changed,
since a rehearsal may not reach it and so cannot have checked it."""

import functools
import sys
from typing import Any

from . import compiler

_EARLY_UPDATES = 10
_updates = 0


@functools.cache
def watch(torch: Any) -> None:
    is_tracing, is_compiled = compiler.tests(torch)

    def count(*_: Any) -> None:
        global _updates
        if not (is_tracing() or is_compiled()):
            _updates += 1

    compiler.keep_out_of_graphs(count)
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(count)


def is_early() -> bool:
    return _updates < _EARLY_UPDATES
