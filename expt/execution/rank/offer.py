"""Whether a warm rank can take turns (`measure.interleave`), and what it holds while it waits."""

import contextlib
import os
import resource
import threading
import time
from collections.abc import Callable

from expt.execution.messages import Offer, RankSpec
from expt.execution.rank.idleness import GRACE_MS, Idleness
from expt.execution.rank.script_turns import TURN_SECONDS, ScriptTurns
from expt.execution.rank.step_loop import StepLoop
from expt.execution.turns.scheduler import RESTLESS
from expt.hardware import Unavailable, headroom, nvml, proc

_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")
_PROBE_SECONDS = 0.02
_STEPS_A_TURN_WITH_PEERS = 4
_LONGEST_WINDOW = 30.0
_WINDOWS_OF_A_SCRIPT = 5
_FEWEST_BUSY_CORES = 0.25
_SHORTEST_STEP, _LONGEST_STEP = 0.0015, 0.2
_SHORTEST_THREADED_STEP, _SEVERAL_CORES = 0.005, 1.25
"""Steps beyond these lengths read over 3% off in the benchmark `turn_bias`."""


def open_files(pid: int | None = None) -> set[str]:
    """Return the files and sockets that a process has open, other than the kernel's own."""
    names = (name for name, _ in proc.open_files(pid or os.getpid()))
    return {name for name in names if not name.startswith(("/proc/", "/sys/", "anon_inode:"))}


def describe(
    loop: StepLoop, spec: RankSpec, files_before: set[str] | None, inherited_bytes: int
) -> Offer:
    """Return what the scheduler of turns must know of the rank.

    `files_before` is given for the user's own code: what was open before it ran.
    """
    steps, seconds = loop.window_size
    window = max(seconds, steps * loop.step_seconds)
    shortest_turn = (_STEPS_A_TURN_WITH_PEERS if loop.has_peers else 1) * loop.step_seconds
    reason = _reason_to_exclude(loop, window, files_before)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    threads = len(proc.thread_ids(os.getpid()))
    resources = _resources(spec, max(peak - inherited_bytes, 0), threads, {})
    return Offer(window, shortest_turn, *resources, reason)


def of_script(turns: ScriptTurns, spec: RankSpec, seconds: float) -> Callable[[], Offer]:
    """Called before a script starts. Return what describes it once it is warm and has stopped."""
    gpus_before = _free_on_gpus(spec)

    def describe_script() -> Offer:
        pids = proc.descendants(os.getpid())
        held, threads = proc.resident_bytes(pids), sum(len(proc.thread_ids(pid)) for pid in pids)
        on_gpus = {
            x: (max(gpus_before[x] - free, 0), free) for x, free in _free_on_gpus(spec).items()
        }
        reason = turns.reason_to_exclude()
        opened = (name for pid in pids for name in open_files(pid))
        if len(on_gpus) < len(spec.plan.gpus) and any(x.startswith(_GPU_DEVICES) for x in opened):
            reason = "its GPU's free memory cannot be read"
        resources = _resources(spec, held, threads, on_gpus)
        return Offer(_WINDOWS_OF_A_SCRIPT * seconds, TURN_SECONDS, *resources, reason, True)

    return describe_script


def _free_on_gpus(spec: RankSpec) -> dict[str, int]:
    found = {}
    for gpu in spec.plan.gpus:
        with contextlib.suppress(Unavailable):
            device = nvml.Device(gpu)
            if device.memory_bytes and (used := device.read().used_bytes) is not None:
                found[f"GPU {gpu.id}"] = device.memory_bytes - used
    return found


def _reason_to_exclude(loop: StepLoop, window: float, files_before: set[str] | None) -> str | None:
    """Return why turns may bias this rank's figure, or another launch's."""
    idleness = Idleness()
    if loop.step.callers > 1:
        return "its callers would have to start afresh in every turn"
    if window > _LONGEST_WINDOW:
        return f"its window is over {_LONGEST_WINDOW:g} s, and a kill would lose a round of them"
    shortest = _SHORTEST_THREADED_STEP if loop.cores_wanted > _SEVERAL_CORES else _SHORTEST_STEP
    if not shortest <= loop.step_seconds <= _LONGEST_STEP:
        return f"steps under {1e3 * shortest:g} ms or over {_LONGEST_STEP:g} s are misread in turns"
    if idleness.children or threading.active_count() > 1:
        return "it has threads or processes of its own, which may work while it waits"
    if files_before is not None and open_files() - files_before:
        return "it keeps files or sockets open, whose traffic may go on while it waits"
    if files_before is not None and loop.cores_wanted < _FEWEST_BUSY_CORES:
        return "its steps mostly wait for something, which may go on between turns"
    time.sleep(GRACE_MS / 1e3)
    with idleness.watching():
        time.sleep(_PROBE_SECONDS)
    return RESTLESS if idleness.report.restless_waits else None


def _resources(
    spec: RankSpec, own: int, threads: int, others: dict[str, tuple[int, int]]
) -> tuple[dict[str, int], dict[str, int]]:
    """Return what the rank holds and what is free, by the name of what could run out."""
    on_nodes = headroom.node_bytes()
    nodes = [node for node in spec.plan.memory_nodes if node in on_nodes]
    found = {f"node {node}": (own // len(nodes), on_nodes[node]) for node in nodes} | others
    found["memory"] = own, headroom.memory_bytes()
    found["threads"] = threads, headroom.threads()
    machine = spec.plan.machine
    holds, free = ({f"{machine} {name}": x[n] for name, x in found.items()} for n in (0, 1))
    return holds, free
