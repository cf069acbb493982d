"""Profiling a rank after its timed window, and storing where its steps went."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from expt.errors import LaunchError
from expt.frameworks.base import Framework
from expt.hook._expt_hook.core.devices import Device
from expt.hook._expt_hook.core.sampling import Sampler
from expt.rehearsal.tracing import TracedSteps
from expt.store import profiles
from expt.store.profiles import RankProfile


class RankProfiler:
    """The framework's profiler and a sampler of Python's stack, in the rank's own process."""

    def __init__(self, framework: Framework, folder: Path) -> None:
        self._framework, self._folder = framework, folder
        self.error: str | None = None
        self._device = Device()

    def end_step(self) -> None:
        """Tell the profiler that a step has ended, as the hook does in a script."""
        self._device.keep_pace(self)

    @contextlib.contextmanager
    def recording(self) -> Iterator[Sampler]:
        """Profile the block. It runs even if the profiler refuses, as other ranks may need it."""
        is_over = threading.Event()
        sampler = Sampler(is_over.is_set, lambda: None)
        try:
            device = self._device = self._framework.device()
            device.start_trace(str(self._folder))
            with device.mark_clock():
                self.end_step()
        except LaunchError as refusal:
            self.error = str(refusal)
        except Exception as error:
            self.error = f"the profiler could not start: {error}"
        sampler.thread.start()
        yield sampler
        is_over.set()
        sampler.thread.join()
        if not self.error:
            device.stop_trace()


def store_profile(steps: TracedSteps, framework: Framework, folder: Path) -> None:
    """Read the trace in `folder`, and store its summary. Each rank does, so that it scales."""
    from expt.analysis.profile import step_split

    try:
        profile = RankProfile(error=steps.error)
        if not steps.error:
            profile = step_split.split(framework.read_trace(folder), steps)
    except LaunchError as error:
        profile = RankProfile(error=str(error))
    profiles.write(folder, profile)
