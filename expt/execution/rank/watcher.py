"""The process that watches one rank of a real job, and stores its readings.

It is nobody's child, holds none of the job's streams, and nothing waits for it for more than a
moment. So whatever happens to it, the job goes on.
"""

import contextlib
import json
import os
import select
import signal
import socket
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from expt import cpulist
from expt.execution.rank.hook_socket import HookSocket
from expt.hardware import Unavailable, headroom, nvml, proc
from expt.hook._expt_hook import protocol
from expt.hook._expt_hook.core import watching
from expt.placement.plan import RankPlan
from expt.rehearsal.choice import Priority
from expt.rehearsal.measurement import Measurement
from expt.rehearsal.pace import Pace
from expt.rehearsal.process import Process
from expt.rehearsal.settings import WindowSettings
from expt.store import runs
from expt.store.runs import Reading

FOLDER, LOOP = "run_folder", "run_loop"
"""The entries of a real job's `launch` that have it watched: its run's folder, `workload.loop`."""
COUNTED = "run_counted"
"""The entry that has its steps only counted: the name of the call that is one."""

_PATIENCE_SECONDS = 2.0
_POLL_SECONDS = 0.25
_SHORTEST_GAP_SECONDS, _LONGEST_GAP_SECONDS, _GAP_SHARE = 1.0, 60.0, 0.02
_MOST_CPU_SHARE = 0.01
"""Of one core, for its readings. Those of a rank with much memory take long."""


@contextlib.contextmanager
def beside(
    plan: RankPlan, launch: Mapping[str, str], variables: Mapping[str, str], *, is_lone: bool
) -> Iterator[dict[str, str]]:
    """Watch the rank that the block runs, if `launch` asks for that. Yields its variables.

    This process is its supervisor or, if `is_lone`, is about to become the rank.
    """
    if FOLDER not in launch:
        yield dict(variables)
        return
    ours, theirs = socket.socketpair()
    added: dict[str, str] = {}
    with ours:
        with contextlib.suppress(OSError, ValueError), theirs, ours.makefile() as lines:
            _detach(theirs, plan, launch, variables, is_lone)
            theirs.close()
            ours.settimeout(_PATIENCE_SECONDS)
            added = json.loads(lines.readline())
        if is_lone:
            added[watching.EXIT_VARIABLE] = str(runs.exit_file(Path(launch[FOLDER])))
        yield {**variables, **added}
        with contextlib.suppress(OSError):  # its last reading is due before all is killed
            ours.send(b".", socket.MSG_NOSIGNAL)
            ours.recv(1)


def _detach(
    line: socket.socket,
    plan: RankPlan,
    launch: Mapping[str, str],
    variables: Mapping[str, str],
    is_lone: bool,
) -> None:
    root = os.getpid()
    if child := os.fork():
        with contextlib.suppress(ChildProcessError):  # SIGCHLD may be ignored
            os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            # Slurm sends the job's signals to all of its processes.
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
                signal.signal(number, signal.SIG_IGN)
            nowhere = os.open(os.devnull, os.O_RDWR)
            for descriptor in map(int, os.listdir("/proc/self/fd")):
                if descriptor != line.fileno():
                    os.dup2(nowhere, descriptor)
            _Watcher(plan, launch, root, is_lone).run(line, variables)
    finally:
        os._exit(0)


class _Loops(Measurement):
    """Takes a hook socket's reports in place of a measurement, and keeps only their totals."""

    def __init__(self, settings: WindowSettings) -> None:
        super().__init__(settings, 0.0, lambda _: Priority.NONE)
        self.paces: dict[Process, Pace] = {}

    def add_process(self, python: str) -> Process:
        self.paces = {x: pace for x, pace in self.paces.items() if pace.steps or not x.has_ended}
        self.paces[process := Process(self._settings, python)] = Pace(self._settings.loop)
        return process

    def add(self, process: Process, event: protocol.Message, now: float) -> None:
        self.paces[process].add(event)


class _Watcher:
    def __init__(self, plan: RankPlan, launch: Mapping[str, str], root: int, is_lone: bool) -> None:
        self._plan, self._folder = plan, Path(launch[FOLDER])
        self._root, self._root_started, self._is_lone = root, proc.start_ticks(root), is_lone
        self._settings = WindowSettings(0.0, 0, 0.0, loop=launch.get(LOOP))
        self._loops, self._start = _Loops(self._settings), time.monotonic()
        self._counted = launch.get(COUNTED)
        self._gpus: list[nvml.Device] = []

    def run(self, line: socket.socket, variables: Mapping[str, str]) -> None:
        """Send the hook's variables on `line`, and watch until the rank ends or a byte comes."""
        hook = HookSocket(self._loops)
        added = hook.variables(variables, self._settings)
        added[watching.VARIABLE] = added.pop("EXPT_HOOK")
        if self._counted is not None:
            added[watching.COUNTED_VARIABLE] = self._counted
        line.sendall(json.dumps(added).encode() + b"\n")
        with contextlib.suppress(Unavailable):
            self._gpus = [nvml.Device(gpu) for gpu in self._plan.gpus]
        latest, due = Reading(0.0), _SHORTEST_GAP_SECONDS
        awaited = [hook.fileno(), *([] if self._is_lone else [line.fileno()])]
        while proc.may_be_alive(self._root, self._root_started):
            if line.fileno() in select.select(awaited, [], [], _POLL_SECONDS)[0]:
                break
            hook.read()
            if (age := time.monotonic() - self._start) >= due:
                before = time.thread_time()
                latest = self._with_pace(self._look(latest))
                runs.add_reading(self._folder, self._plan.rank, latest)
                gap = min(max(_GAP_SHARE * age, _SHORTEST_GAP_SECONDS), _LONGEST_GAP_SECONDS)
                paid = min(
                    (time.thread_time() - before) / _MOST_CPU_SHARE, 2 * _LONGEST_GAP_SECONDS
                )
                due = age + max(gap, paid)
        hook.read()
        last = replace(self._with_pace(latest), is_last=True)
        runs.add_reading(self._folder, self._plan.rank, last)

    def _look(self, before: Reading) -> Reading:
        pids = [pid for pid in proc.descendants(self._root) if pid != os.getpid()]
        pids += [self._root] * self._is_lone
        cpus: set[int] = set()
        for pid in pids:
            with contextlib.suppress(OSError):
                cpus |= os.sched_getaffinity(pid)
        samples = [(gpu, gpu.read()) for gpu in self._gpus]
        busy = [x.utilization for _, x in samples if x.utilization is not None]
        held = [(x.used_bytes, gpu.memory_bytes) for gpu, x in samples]
        sizes = [(used, size - used) for used, size in held if used is not None and size]
        found = Reading(
            before.seconds,
            memory_bytes=(proc.proportional_bytes if pids[1:] else proc.resident_bytes)(pids),
            free_bytes=headroom.memory_bytes(),
            cpus=cpulist.render(cpus),
            cpu_seconds=max(sum(proc.usage(pid).cpu_seconds for pid in pids), before.cpu_seconds),
            gpu_utilization=sum(busy) / len(busy) if busy else None,
            gpu_bytes=max((used for used, _ in sizes), default=None),
            gpu_free_bytes=min((free for _, free in sizes), default=None),
        )
        return found if found.memory_bytes else before  # it has just ended

    def _with_pace(self, reading: Reading) -> Reading:
        now, paces = time.monotonic(), [x for x in self._loops.paces.values() if x.steps]
        reading = replace(reading, seconds=now - self._start)
        if not paces:
            return reading
        lead = max(paces, key=lambda pace: (pace.priority, pace.steps))
        team = [pace for pace in paces if pace.priority == lead.priority]
        for pace in paces:
            pace.count_samples()
        last_end = max(pace.last_end for pace in team)
        return replace(
            reading,
            steps=lead.steps,
            samples={
                pace.batch_mark or f"{self._plan.rank}.{number}": pace.samples
                for number, pace in enumerate(team)
            },
            loop_seconds=last_end - min(pace.first_end for pace in team),
            idle_seconds=now - last_end,
            longest_gap_seconds=lead.longest_gap,
            step_seconds=lead.step_seconds,
            input_seconds=lead.input_seconds,
            forward_seconds=lead.forward_seconds,
            done=lead.done,
        )
