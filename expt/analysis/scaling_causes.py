"""Why a larger size is less efficient than the smallest.

A size's cost is the time that all of its units spend on one sample. Its parts come from the job's
forecast and the profile of its steps, and what each has grown by is a share of the loss.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from expt.analysis.summary.trial import TrialResult
from expt.store.profiles import RankProfile
from expt.store.scaling import Size, Steps

COMMUNICATION, LATE_RANK, INPUT = "communication", "late rank", "input"
MEMORY, SERIAL, GROWING = "memory bandwidth", "serial part", "growing work"

_SMALLEST_SHARE = 0.01
_NOTABLE_CHANGE = 1.1
_BUSY_SHARE = 0.8


def steps_of(profiles: Sequence[RankProfile]) -> Steps:
    """Return the ranks' mean step. What the last to arrive spends on communication is the
    transfer itself, and the others' further time in it is their wait for that rank."""
    step = fmean(one.step_ms for one in profiles)
    shares = {x: fmean(one.parts[x] for one in profiles) / step for x in profiles[0].parts}
    waits = [one.parts[COMMUNICATION] / step for one in profiles]
    shares |= {COMMUNICATION: min(waits), LATE_RANK: shares[COMMUNICATION] - min(waits)}
    return Steps(shares, waits.index(min(waits)))


def added(
    size: Size, one: TrialResult, base_size: Size, base: TrialResult, steps: Mapping[int, Steps]
) -> Size:
    """Return a size with the causes of its loss, which add up to 1 - efficiency."""
    own, first = steps.get(one.trial.index), steps.get(base.trial.index)
    if not (own and first):
        return size
    before = _shares(base, first)
    lost = {x: share - before.get(x, 0) * size.efficiency for x, share in _shares(one, own).items()}
    causes = defaultdict[str, float](float)
    for part in (COMMUNICATION, LATE_RANK, INPUT, SERIAL):
        causes[part] = lost.pop(part, 0.0)
    if _contends_for_memory(size, one, base_size):
        causes[MEMORY] = lost.pop("compute")
    rest = sum(lost.values())
    if size.ranks > base_size.ranks:  # a rank's own work cannot take longer for being undivided
        then, now = (
            sum(shares[x] for x in lost) * (at.samples_per_step or 1) / at.throughput
            for shares, at in ((before, base_size), (_shares(one, own), size))
        )
        if now > _NOTABLE_CHANGE * then:
            causes[GROWING] = min(
                (now - then) * size.throughput / (size.samples_per_step or 1), rest
            )
    causes[SERIAL] += rest - causes[GROWING]
    gains = sum(share for share in causes.values() if share > 0)
    scale = (1 - size.efficiency) / gains if gains else 0.0  # some parts may have shrunk
    ranked = sorted(causes.items(), key=lambda cause: -cause[1])
    found = {
        x: share * scale for x, share in ranked if min(share, share * scale) >= _SMALLEST_SHARE
    }
    return replace(
        size,
        causes=found,
        late_rank=own.late_rank if LATE_RANK in found else None,
        collective_gb_per_s=own.collective_gb_per_s,
    )


def _shares(one: TrialResult, steps: Steps) -> dict[str, float]:
    """Return the parts of a job's time. Validation, checkpoints and the like are `SERIAL`."""
    parts = {x: s for x, s in one.job.parts.items() if x != "start-up"} if one.job else {}
    in_steps = parts["steps"] / sum(parts.values()) if parts.get("steps") else 1.0
    return {x: share * in_steps for x, share in steps.shares.items()} | {SERIAL: 1 - in_steps}


def _contends_for_memory(size: Size, one: TrialResult, base: Size) -> bool:
    """Whether a node has more busy cores, on operations that are no smaller. If those have slowed
    down, it is for what the cores share."""
    if size.gpus:
        return False
    if size.ranks == base.ranks:
        return one.metrics.get("cores_used", 0.0) >= _BUSY_SHARE * size.ranks * size.cpus_per_rank
    then, now = ((x.samples_per_step or x.ranks) / x.ranks for x in (base, size))
    return size.ranks / size.nodes > base.ranks / base.nodes and _NOTABLE_CHANGE * now >= then
