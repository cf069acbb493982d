"""A supervisor's part in measuring a user's program, which cannot take part itself."""

import contextlib
import os
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from expt import collectors
from expt.collectors.base import Subject
from expt.config.schema import Config
from expt.execution.messages import Channel, RankSpec
from expt.execution.rank import offer
from expt.execution.rank.pacer import Pacer
from expt.execution.rank.script_loop import ScriptLoop
from expt.hardware import proc
from expt.rehearsal.settings import WindowSettings
from expt.store.files import write_atomically
from expt.store.folder import STAGE
from expt.workloads.base import ProgramWorkload
from expt.workloads.loop import ProgramLoop
from expt.workloads.readings import Reading

_FIRST_SAMPLE_SECONDS, _LONGEST_GAP_SECONDS = 0.02, 0.5
_UPDATE_SECONDS = 0.1
_SAMPLING_SHARE = 0.001
"""Of one core, at most, in a timed window. A sample's cost grows with the program's threads."""


@dataclass
class WarmServer:
    """What a warm script has from its fork server, which fills this in."""

    pages: Counter[int] = field(default_factory=Counter)
    """By NUMA node, the bytes that they share."""
    import_seconds: float = 0.0


server = WarmServer()


def subject_of(spec: RankSpec, config: Config) -> Subject:
    """The calling process and its descendants, as the rank that `spec` describes."""
    return Subject(
        pid=os.getpid(),
        includes_pid=spec.program is None,
        config=config,
        gpus=spec.plan.gpus,
        is_first_on_node=spec.plan.local_rank == 0,
        has_node_to_itself=spec.has_node_to_itself,
        spare_cpus=spec.spare_cpus,
        inherited_pages=server.pages,
        is_warm_script=server.import_seconds > 0,
    )


class ProgramMonitor:
    """Runs a program's pacer between the supervisor's other duties, and samples the program.

    The observation covers the window, or the whole run if no window opens.
    """

    def __init__(self, channel: Channel, spec: RankSpec, config: Config) -> None:
        measure = config.measure
        window = WindowSettings(measure.seconds, measure.min_steps, measure.warmup, spec.trace)
        window = replace(window, saved_seconds=server.import_seconds)
        assert isinstance(config.workload, ProgramWorkload)
        found = config.workload.follow(spec.plan.rank, window)
        self.loop = found if isinstance(found, ProgramLoop) else ScriptLoop(found, spec.directory)
        self.is_complete = False
        """Whether the program is to be killed now, with nothing lost."""
        self._subject = subject_of(spec, config)
        self.observer = collectors.Observer(self._subject)
        self._started_at = time.monotonic()
        self._next_sample, self._is_warm = self._started_at + _FIRST_SAMPLE_SECONDS, False
        self._pacer = Pacer(
            self.loop, channel, self._observe_window, bool(spec.trace), on_paused=self._freeze
        )
        if isinstance(self.loop, ScriptLoop) and spec.may_take_turns:
            self._pacer.script = self.loop.turns
            self._pacer.offer = offer.of_script(self.loop.turns, spec, measure.seconds)
        self._pacing = self._pacer.run()
        self._stage, self._stage_file = "starting", Path(spec.log).with_name(STAGE)
        self._tells_stage = spec.plan.rank == 0

    def seconds_to_wait(self) -> float:
        """Return how long `update` can wait, if nothing happens."""
        if not self._is_warm:
            return max(self._next_sample - time.monotonic(), 0)
        # A program that reports on a descriptor wakes the supervisor itself.
        return _LONGEST_GAP_SECONDS if self.loop.descriptors() else _UPDATE_SECONDS

    def update(self) -> bool:
        """Act on what the program and the coordinator have said. Return whether to go on."""
        self.loop.update()
        try:
            next(self._pacing)
        except StopIteration:
            self.is_complete = True
        except EOFError:
            return False
        self._tell_stage()
        if time.monotonic() >= self._next_sample:
            self.sample()
        return not self.is_complete

    def sample(self) -> None:
        """Look often at first, as a program may be short, but seldom while it is being timed."""
        now, used_before = time.monotonic(), time.thread_time()
        self.observer.sample()
        if self._is_warm:
            gap = max((time.thread_time() - used_before) / _SAMPLING_SHARE, _LONGEST_GAP_SECONDS)
        else:
            gap = min(now - self._started_at, _LONGEST_GAP_SECONDS)
        self._next_sample = now + gap

    def finish(self) -> Reading:
        """Return the program's reading. One cut short has none, so that it is not blamed."""
        reading = self.loop.finish()
        return Reading() if self._pacer.was_cut_short else reading

    def _tell_stage(self) -> None:
        if self._tells_stage and isinstance(self.loop, ScriptLoop):
            before, self._stage = self._stage, self.loop.stage()
            if self._stage != before:
                with contextlib.suppress(OSError):
                    write_atomically(self._stage_file, self._stage.encode(errors="replace"))

    def _observe_window(self) -> collectors.Observer:
        self.observer.stop()
        self.observer, self._is_warm = collectors.Observer(self._subject, self.observer), True
        self.sample()  # the program may end before the next is due
        return self.observer

    def _freeze(self) -> None:
        self.observer.observation()
        # No rank is killed until all are frozen: its peers would see an error, and handle it.
        proc.freeze_descendants()
