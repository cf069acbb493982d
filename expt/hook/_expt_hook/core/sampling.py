"""Samples where one thread's Python code is. expt's own ranks use it too."""

from __future__ import annotations

import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from . import user_code

_GAP_SECONDS = 0.004

Sample = tuple[float, str, bool]
"""The time, the place in the program's own code, and whether that is inside a data loader."""


class Sampler:
    """Samples the thread that creates it, from a thread of its own."""

    def __init__(self, is_over: Callable[[], bool], on_end: Callable[[], None]) -> None:
        """Both functions are called on the sampling thread."""
        self.samples: list[Sample] = []
        self.growth = 0.0
        """Once it has ended: the pages a second by which the process's memory grew meanwhile."""
        self._target = threading.get_ident()
        self._around_loop = {frame.f_code for frame in _stack(sys._getframe())}
        self._is_over, self._on_end = is_over, on_end
        self.thread = threading.Thread(target=self._run, name="expt-sampler", daemon=True)

    def _run(self) -> None:
        start, pages = time.monotonic(), _resident_pages()
        while not self._is_over():
            self._sample()
            time.sleep(_GAP_SECONDS)
        self.growth = (_resident_pages() - pages) / (time.monotonic() - start + _GAP_SECONDS)
        self._on_end()

    def _sample(self) -> None:
        now, frames = time.monotonic(), list(_stack(sys._current_frames().get(self._target)))
        own = [frame for frame in frames if user_code.is_own(frame.f_code.co_filename)]
        own = [frame for frame in own if frame.f_code.co_filename[:1] != "<"] or own
        loaders = [frame for frame in frames if self._is_loader(frame)]
        if loaders:
            code = next((frame for frame in loaders if frame in own), loaders[0]).f_code
            place = f"{code.co_name} at {code.co_filename}:{code.co_firstlineno}"
            self.samples.append((now, place, True))
        elif own:
            self.samples.append((now, f"{own[0].f_code.co_filename}:{own[0].f_lineno}", False))

    def _is_loader(self, frame: FrameType) -> bool:
        """Whether it is a generator or an iterator that the loop takes its batches from."""
        code = frame.f_code
        if code in self._around_loop or user_code.is_frameworks(code.co_filename):
            return False
        if code.co_name == "__getitem__":
            return user_code.is_own(code.co_filename)
        is_generator = bool(code.co_flags & inspect.CO_GENERATOR) and code.co_name != "<genexpr>"
        return is_generator or code.co_name == "__next__"


def _resident_pages() -> int:
    try:
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1])
    except OSError:
        return 0


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame and its callers, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back
