"""Counts a real job's steps where they are too short to be timed one by one.

It patches only the one call that the rehearsals found to be a step, which it knows by its name.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import sys
import time
from collections.abc import Callable
from typing import Any

from .. import protocol
from ..imports import PatchingFinder
from .link import Link

_REPORT_SECONDS = 1.0
_LONGEST_STEP_SECONDS = 0.25
"""The rest of a longer pause is taken for validation or a checkpoint."""
_CALLS_OF_A_PHASE = 100


class Counter:
    def __init__(self, link: Link, name: str) -> None:
        self.name, self._link = name, link
        self._steps = 0
        self._first = self._last = self._seconds = self._longest = self._due = 0.0

    def add(self, steps: int = 1) -> None:
        now = time.monotonic()
        if not self._first:
            self._first = self._last = now
            atexit.register(self._report)
        gap, self._last = now - self._last, now
        self._steps += steps
        if gap > _LONGEST_STEP_SECONDS:
            self._longest, gap = max(self._longest, gap), _LONGEST_STEP_SECONDS
        self._seconds += gap
        if now >= self._due:
            self._due = now + _REPORT_SECONDS
            self._report()

    def _report(self) -> None:
        times = self._first, self._last, self._seconds, self._longest
        self._link.add(protocol.Counted(self._steps, *times))
        self._link.flush()


def install(link: Link, name: str) -> None:
    counter = Counter(link, name)

    def patch(count_in: Callable[[Any, Counter], None], module: Any) -> None:
        try:
            count_in(module, counter)
        except Exception as error:
            print(f"expt: warning: the job's steps are not counted: {error!r}", file=sys.stderr)

    patches = {"torch": _in_torch, "jax": _in_jax, "tensorflow": _in_tensorflow}
    patches = {"keras": _in_keras, "tf_keras": _in_keras} if name == "fit" else patches
    PatchingFinder({x: functools.partial(patch, y) for x, y in patches.items()}).install({})


def _in_keras(keras: Any, counter: Counter) -> None:
    callbacks, done = keras.callbacks.CallbackList, 0
    original = callbacks.on_train_batch_end

    @functools.wraps(original)
    def counted(own: Any, batch: int, *args: Any, **kwargs: Any) -> Any:
        nonlocal done
        with contextlib.suppress(TypeError, ValueError, AttributeError):  # as a script may call it
            reached = int(batch) + 1  # one call may hold many steps, and an epoch's last fewer
            length = own.params.get("steps") or sys.maxsize
            counter.add(min(reached, length) - (done if reached > done else 0))
            done = reached if reached < length else 0
        return original(own, batch, *args, **kwargs)

    callbacks.on_train_batch_end = counted


def _in_torch(torch: Any, counter: Counter) -> None:
    """Of several optimizers of one class it follows one, until that has long been idle."""
    from ..torch import compiler

    is_tracing, is_compiled = compiler.tests(torch)
    followed, others, is_stepping = 0, _CALLS_OF_A_PHASE, False

    def before(optimizer: Any, *_: Any) -> None:
        nonlocal is_stepping
        if not (is_tracing() or is_compiled()):
            is_stepping = True

    def after(optimizer: Any, *_: Any) -> None:
        nonlocal followed, others, is_stepping
        if (
            is_tracing()
            or is_compiled()
            or type(optimizer).__name__ != counter.name
            or not is_stepping
        ):
            return  # the last, where a subclass has called the step of its base
        is_stepping, others = False, others + 1
        if id(optimizer) == followed or others > _CALLS_OF_A_PHASE:
            counter.add(others if followed and id(optimizer) != followed else 1)
            followed, others = id(optimizer), 0

    compiler.keep_out_of_graphs(before, after)
    optimizers = sys.modules["torch.optim.optimizer"]
    optimizers.register_optimizer_step_pre_hook(before)
    optimizers.register_optimizer_step_post_hook(after)


def _in_jax(jax: Any, counter: Counter) -> None:
    from ..jax.functions import watch_transforms

    class Calls:
        def run(self, function: Any, args: Any, kwargs: Any) -> Any:
            result = function.compiled(*args, **kwargs)
            if function.name == counter.name:
                counter.add()
            return result

    watch_transforms(jax, Calls())


def _in_tensorflow(tf: Any, counter: Counter) -> None:
    function_class = type(tf.function(lambda: None))
    original = function_class.__call__

    @functools.wraps(original)
    def counted(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(function, *args, **kwargs)
        if getattr(function, "_name", None) == counter.name:
            counter.add()
        return result

    function_class.__call__ = counted
