"""Runs the framework's profiler from a step boundary until the program is asked to park."""

from __future__ import annotations

import atexit
import os
import threading
import time

from .. import protocol
from .recorder import Recorder
from .sampling import Sampler


class Profiler:
    """The sampler's thread stops the profiler, as the loop's may wait for a rank that has parked.

    Where only the loop's thread can, it does so at its next boundary and then takes one more step,
    which the other ranks need to get to theirs.
    """

    def __init__(self, recorder: Recorder, folder: str) -> None:
        self._recorder, self._link, self._folder = recorder, recorder.link, folder
        self._is_exiting = False
        self._has_stopped, self._has_stepped_on = threading.Event(), threading.Event()
        self._error: Exception | None = None

    def start(self) -> None:
        device = self._device = self._recorder.devices.main
        try:
            device.start_trace(self._folder)
        except Exception as error:
            self._report_failure("start", error)
            return
        self._recorder.is_tracing = True
        self._thread, self._start = threading.current_thread(), time.monotonic()
        with device.mark_clock():
            self._link.add(protocol.Tracing(self._recorder.thread.number, time.monotonic()))
        if device.binds_trace_to_thread:
            self._link.before_parking = self._stop_in_loop
        self._sampler = Sampler(self._is_over, self._finish)
        self._sampler.thread.start()
        atexit.register(self._stop_at_exit, os.getpid())

    def _is_over(self) -> bool:
        return self._is_exiting or self._has_stopped.is_set() or self._link.is_asked_to_park()

    def _stop(self) -> None:
        self._recorder.is_tracing, self._end = False, time.monotonic()
        try:
            self._device.stop_trace()
        except Exception as error:
            self._error = error
        self._has_stopped.set()

    def _stop_in_loop(self) -> bool:
        """Returns whether the loop is to take one more step."""
        if threading.current_thread() is not self._thread:
            return False
        if self._has_stopped.is_set():
            self._has_stepped_on.set()
            return False
        self._stop()
        return True

    def _finish(self) -> None:
        if self._device.binds_trace_to_thread:
            self._link.look_soon()
            self._has_stopped.wait()
            self._has_stepped_on.wait(self._end - self._start)  # which is two steps at least
        else:
            self._stop()
        if self._error:
            self._report_failure("stop", self._error)
            return
        self._link.add(protocol.Traced(self._end, self._sampler.samples, self._sampler.growth))
        self._link.flush(wait=True)

    def _stop_at_exit(self, pid: int) -> None:
        if os.getpid() != pid or threading.current_thread() is self._sampler.thread:
            return
        if self._device.binds_trace_to_thread:
            self._stop_in_loop()
            self._has_stepped_on.set()
            if not self._has_stopped.is_set():
                return
        self._is_exiting = True
        self._sampler.thread.join()

    def _report_failure(self, action: str, error: Exception) -> None:
        self._link.add(protocol.Traced(0.0, [], 0.0, f"the profiler could not {action}: {error}"))
        self._link.flush(wait=True)
