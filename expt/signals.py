"""The signals that ask a process to end."""

import signal
from collections.abc import Callable
from typing import Any

ENDING = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


def on_ending(handler: Callable[..., Any]) -> None:
    """Under nohup, a hang-up stays ignored."""
    for number in ENDING:
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
