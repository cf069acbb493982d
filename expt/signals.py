"""The signals that ask a process to end."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import Any

GRACE_VARIABLE, GRACE_SECONDS = "EXPT_GRACE_SECONDS", 30
"""How long the other ranks of a real job have to save when one has failed, as under torchrun."""
ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def catch(numbers: Iterable[int], handler: Callable[..., Any] | signal.Handlers) -> None:
    """Give these signals a handler, and unblock them. Under nohup, SIGHUP stays ignored."""
    for number in numbers:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])


@contextlib.contextmanager
def interrupting() -> Iterator[None]:
    """An ending signal raises KeyboardInterrupt, and that is what leaves the block.

    A library that is interrupted may fail while it cleans up, and raise that error instead.
    """
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    catch(ENDING, interrupt)
    try:
        yield
    except Exception as error:
        if received:
            raise KeyboardInterrupt from error
        raise


def wakeup_pipe() -> int:
    """Return a descriptor that yields a byte, the signal's number, for each caught signal."""
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    return woken


@contextlib.contextmanager
def deferred(numbers: Iterable[int] = ENDING) -> Iterator[None]:
    """Hold these signals back during the block, and deliver the first of them after it."""
    caught: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, handlers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
