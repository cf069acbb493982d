"""A rank's side of `measure.interleave`: whether it can take turns, and timing a window in them."""

import contextlib
import math
import os
import resource
import threading
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass

from expt.collectors import Observer
from expt.execution.messages import Message, Offer, RankSpec, Turn, Waiting
from expt.execution.rank.timing import Timer, Window, repeat
from expt.execution.turns.scheduler import RESTLESS
from expt.hardware import headroom, proc

_GRACE_MS = 3
"""How long a pool's threads may take to fall asleep after a step."""
_PROBE_SECONDS = 0.02
_RESTLESS_CPU_SECONDS = 0.001
_LEAD_IN_SECONDS = 0.003
_LONGEST_LEAD_IN_STEP = 0.0125
_STEPS_A_TURN_WITH_PEERS = 4
_LONGEST_WINDOW = 30.0
_FEWEST_BUSY_CORES = 0.25
_SHORTEST_STEP, _LONGEST_STEP = 0.0015, 0.2
"""Steps of 0.3 ms and of 0.5 s were measured to read 10 to 20% low in turns."""


def open_files() -> set[str]:
    """Return the files and sockets that this process has open, other than the kernel's own."""
    names = set()
    for descriptor in os.scandir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # another thread may have closed it
            names.add(os.readlink(descriptor.path))
    return {name for name in names if not name.startswith(("/proc/", "/sys/", "anon_inode:"))}


class Idleness:
    """What the rank's other threads and its children do while it waits."""

    def __init__(self) -> None:
        self.children = proc.descendants(os.getpid())
        self.report = Waiting()

    def watch(self, wait: Callable[[], object]) -> None:
        cpu_before, switches_before = self._read()
        wait()
        cpu_after, switches_after = self._read()
        used = max(cpu_after - cpu_before, 0)
        is_restless = used > _RESTLESS_CPU_SECONDS or switches_after > switches_before
        so_far = self.report
        self.report = Waiting(
            so_far.waits + 1, so_far.restless_waits + is_restless, so_far.cpu_seconds + used
        )

    def _read(self) -> tuple[float, int]:
        whole, own = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_THREAD))
        children = sum(proc.cpu_clock(pid) or 0 for pid in self.children)
        return time.process_time() - time.thread_time() + children, whole.ru_nvcsw - own.ru_nvcsw


@dataclass
class TurnTaker:
    timer: Timer
    spec: RankSpec
    pace: float
    """The slowest rank's step, which all ranks agree on."""

    def offer(self, files_before: set[str] | None, inherited_bytes: int) -> Turn:
        """Describe the warm rank to the scheduler of turns, and return its first turn.

        `files_before` is given for the user's own code: what was open before it ran.
        """
        steps, seconds = self.timer.window_size(self.pace)
        window = max(seconds, steps * self.pace)
        steps_a_turn = _STEPS_A_TURN_WITH_PEERS if self.spec.world_size > 1 else 1
        objection = self._objection(window, files_before)
        holds, free = self._resources(inherited_bytes)
        self.timer.channel.send(Offer(window, steps_a_turn * self.pace, holds, free, objection))
        turn = self.timer.channel.receive()
        assert isinstance(turn, Turn)
        return turn

    def time(self, first: Turn, observer: Observer) -> tuple[list[Window], dict[str, float]]:
        """Time the window in turns. Returns each caller's steps, and their share of the tally."""
        timer, idleness = self.timer, Idleness()
        steps, seconds = timer.window_size(self.pace)
        windows = [Window(array("d"), 0.0, None) for _ in range(timer.step.callers)]
        tally: dict[str, float] = {}
        turn: Message = first
        spent, done = 0.0, 0
        has_loose_peers = self.spec.world_size > 1 and not timer.lockstep
        while isinstance(turn, Turn):
            # A turn that overran is made up for in the next ones.
            due_steps = max(math.ceil(turn.share * steps - 1e-9) - done, 0)
            due_seconds = turn.share * seconds - spent
            if due_steps or due_seconds > 0 or has_loose_peers:
                for window in windows:
                    window.result = None  # as in a plain loop, it is freed before the next is made
                parts, lap = self._take_turn(due_steps, due_seconds, tally)
                for window, part in zip(windows, parts, strict=True):
                    window.extend(part)
                spent += lap if timer.step.clock else min(part.seconds for part in parts)
                done = min(len(window.durations) for window in windows)
            observer.pause()
            turn = self._wait(idleness)
            observer.resume()
        observer.stop()
        return windows, tally

    def _take_turn(
        self, steps: int, seconds: float, tally: dict[str, float]
    ) -> tuple[list[Window], float]:
        """Return the turn's timed steps, and the time that they took."""
        timer = self.timer
        # The others have emptied the caches. Beside a long step, filling them again is nothing.
        if self.pace <= _LONGEST_LEAD_IN_STEP and not timer.step.steps:
            repeat(timer.step.run, math.ceil(_LEAD_IN_SECONDS / self.pace), 0)
        before, start, laps = dict(timer.step.tally), time.perf_counter(), []

        def on_end() -> None:
            laps.append(time.perf_counter() - start)
            for name, more in timer.tally_since(before).items():
                tally[name] = tally.get(name, 0.0) + more

        windows = timer.stretch(max(steps, 1), seconds, on_end, self.spec.world_size > 1)
        return windows, laps[0]

    def _wait(self, idleness: Idleness) -> Message:
        channel = self.timer.channel
        channel.send(idleness.report)
        if not channel.is_readable(_GRACE_MS):
            idleness.watch(lambda: channel.is_readable(None))
        return channel.receive()

    def _objection(self, window: float, files_before: set[str] | None) -> str | None:
        """Return why turns may bias this rank's figure, or another launch's."""
        idleness = Idleness()
        if self.timer.step.callers > 1:
            return "its callers would have to start afresh in every turn"
        if window > _LONGEST_WINDOW:
            return (
                f"its window is over {_LONGEST_WINDOW:g} s, and a kill would lose a round of them"
            )
        if not _SHORTEST_STEP <= self.pace <= _LONGEST_STEP:
            return (
                f"steps under {1e3 * _SHORTEST_STEP:g} ms or over {_LONGEST_STEP:g} s "
                "read too slow in turns"
            )
        if idleness.children or threading.active_count() > 1:
            return "it has threads or processes of its own, which may work while it waits"
        if files_before is not None and open_files() - files_before:
            return "it keeps files or sockets open, whose traffic may go on while it waits"
        if files_before is not None and self.timer.cores_wanted < _FEWEST_BUSY_CORES:
            return "its steps mostly wait for something, which may go on between turns"
        time.sleep(_GRACE_MS / 1e3)
        idleness.watch(lambda: time.sleep(_PROBE_SECONDS))
        return RESTLESS if idleness.report.restless_waits else None

    def _resources(self, inherited_bytes: int) -> tuple[dict[str, int], dict[str, int]]:
        """Return what the rank holds and what is free, by the name of what could run out."""
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        own, on_nodes = max(peak - inherited_bytes, 0), headroom.node_bytes()
        nodes = [node for node in self.spec.plan.memory_nodes if node in on_nodes]
        found = {f"node {node}": (own // len(nodes), on_nodes[node]) for node in nodes}
        found["memory"] = own, headroom.memory_bytes()
        found["threads"] = len(proc.thread_ids(os.getpid())), headroom.threads()
        machine = self.spec.plan.machine
        holds, free = ({f"{machine} {name}": x[n] for name, x in found.items()} for n in (0, 1))
        return holds, free
