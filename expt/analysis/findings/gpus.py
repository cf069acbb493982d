"""GPUs that wait for work, run below their clock, or work for others too."""

from collections.abc import Iterator

from expt.analysis.findings.evidence import Evidence, Finding
from expt.hardware.nvml import GpuUse
from expt.store.records import RankRecord

_IDLE_PERCENT = 50
_THROTTLED_SHARE = 0.2
_CAPPED_SHARE, _CAPPED_CLOCK = 0.5, 0.85
"""A busy GPU often touches its power limit, so that counts only if it costs much of the clock."""
_MOST_PIDS = 4
_THROTTLES = {
    "heat": ("by its temperature", "another GPU or node, and have this one's cooling checked"),
    "hardware": (
        "by a hardware brake",
        "another GPU or node, and have this one's power supply checked",
    ),
    "power": ("by its power limit", "a higher limit, if `nvidia-smi -q -d POWER` shows room"),
}


def _gpus(evidence: Evidence) -> list[tuple[RankRecord, GpuUse]]:
    """The launch's GPUs. Of those that `auto` gave it, only the ones that it used, if any."""
    every = [(rank, use) for rank, seen in evidence.workers for use in seen.gpus]
    used = [(rank, use) for rank, use in every if use.peak_utilization]
    return used if used and evidence.config.shares_out_gpus else every


def _name(rank: RankRecord, use: GpuUse) -> str:
    return f"GPU {use.id} of rank {rank.rank} on {rank.host}"


def idle_gpu(evidence: Evidence) -> Iterator[Finding]:
    # A command's start-up is not its work, and may be in its window.
    has_window = evidence.config.workload.TIMES_STEPS
    measured = [
        (percent, rank, use)
        for rank, use in _gpus(evidence)
        if (percent := use.utilization if has_window else use.peak_utilization) is not None
    ]
    if not (idle := [one for one in measured if one[0] < _IDLE_PERCENT]):
        return
    percent, rank, use = min(idle, key=lambda one: one[0])
    if use.peak_utilization:
        bound = "" if has_window else "at most "
        message = f"{_name(rank, use)} ran kernels for {bound}{percent:.0f}% of the time"
        advice = "a larger batch or faster input; `expt explain` shows what a step waits for"
    else:
        message = f"{_name(rank, use)} ran no kernel"
        advice = "moving the model to that GPU, or asking for fewer GPUs"
    if len(idle) > 1:
        message += f", and {len(idle)} of {len(measured)} GPUs were mostly idle"
    yield Finding("idle_gpu", message, advice, {"utilization": percent, "idle_gpus": len(idle)})


def throttled_gpu(evidence: Evidence) -> Iterator[Finding]:
    for rank, use in sorted(_gpus(evidence), key=lambda pair: pair[1].clock_mhz or 0):
        if not (cause := next((x for x in _THROTTLES if _is_throttled_by(use, x)), None)):
            continue
        (why, advice), share = _THROTTLES[cause], use.throttled[cause]
        message = f"{_name(rank, use)} was slowed {why} for {share:.0%} of the time"
        numbers = {"share": share}
        if use.clock_mhz and use.max_clock_mhz:
            message += f", and ran at {use.clock_mhz:,.0f} of {use.max_clock_mhz:,} MHz"
            numbers |= {"clock_mhz": use.clock_mhz, "max_clock_mhz": use.max_clock_mhz}
        yield Finding("throttled_gpu", message, advice, numbers, cause)


def _is_throttled_by(use: GpuUse, cause: str) -> bool:
    share = use.throttled.get(cause, 0)
    if cause != "power":
        return share >= _THROTTLED_SHARE
    if use.utilization is not None and use.utilization < _IDLE_PERCENT:
        return False  # some GPUs report their power limit as the reason for an idle clock
    clock = use.clock_mhz / use.max_clock_mhz if use.clock_mhz and use.max_clock_mhz else 1
    return share >= _CAPPED_SHARE and clock <= _CAPPED_CLOCK


def shared_gpu(evidence: Evidence) -> Iterator[Finding]:
    for rank, use in _gpus(evidence):
        if not use.other_pids:
            continue
        on_host = (r.observation for r in evidence.launch.ranks if r.host == rank.host)
        ours = {thread.pid for seen in on_host if seen for thread in seen.threads}
        strangers = [pid for pid in use.other_pids if pid not in ours]
        # Where numbers cannot be matched, only more processes than the launch has are proof.
        count = len(strangers) if use.knows_own_pids else len(use.other_pids) - max(len(ours), 1)
        if count <= 0:
            continue
        who = "another process" if count == 1 else f"{count} other processes"
        if use.knows_own_pids:
            who += f" (pid {', '.join(map(str, strangers[:_MOST_PIDS]))})"
        yield Finding(
            "shared_gpu",
            f"{_name(rank, use)} was also held by {who}",
            "a GPU that `nvidia-smi` shows to be free",
            {"other_processes": count},
        )


RULES = (idle_gpu, throttled_gpu, shared_gpu)
