"""How a job's pace and cost change with its size, and which size to ask for."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from expt.analysis import scaling_causes
from expt.analysis.summary.trial import TrialResult
from expt.store.scaling import Interval, Model, Scaling, Size, Steps

LEAST_EFFICIENCY = 0.7
"""That of a recommended size."""

_SAME_BATCH = 0.1
_LARGEST_MODEL_ERROR = 0.25
_REACH = (2, 4)
"""The multiples of the largest measured size that the model is asked for."""


def summarize(trials: Sequence[TrialResult], steps: Mapping[int, Steps], cores: int) -> Scaling:
    """Return the scaling of the usable trials. `cores` are those of one node."""
    usable = [one for one in trials if one.is_usable]
    usable = [one for one in usable if one.unit == usable[0].unit]
    if not usable:
        return Scaling((), None, "unknown", "ranks", "")
    counts, units = _units(usable)
    usable.sort(key=lambda one: (units[one.trial.index], one.trial.config.placement.nodes))
    base, sizes = usable[0], list[Size]()
    for one in usable:
        size = _size(one, base, units[one.trial.index], units[base.trial.index])
        sizes.append(scaling_causes.added(size, one, sizes[0], base, steps) if sizes else size)
    efficient = [x for x in zip(sizes, usable, strict=True) if x[0].efficiency >= LEAST_EFFICIENCY]
    recommended, _ = max(efficient, key=lambda pair: _pace_with_start_up(pair[1]))
    model = _model(sizes)
    if model and abs(model.error) <= _LARGEST_MODEL_ERROR:
        sizes += _beyond(sizes, usable, model, cores)
    return Scaling(tuple(sizes), recommended, _kind(usable), counts, base.unit, model)


def _shape(one: TrialResult) -> tuple[int, int, int]:
    """Return a trial's ranks, the CPUs of each, and its GPUs."""
    ranks = one.example.ranks if one.example else ()
    gpus = {(rank.host, gpu.id) for rank in ranks for gpu in rank.gpus}
    return len(ranks), one.resolved.get("cpus_per_rank", 1), len(gpus)


def _units(trials: Sequence[TrialResult]) -> tuple[str, dict[int, int]]:
    """Return what is paid for, and how much of it each trial has."""
    shapes = {one.trial.index: _shape(one) for one in trials}
    _, cpus, gpus = (set(column) for column in zip(*shapes.values(), strict=True))
    if len(gpus) > 1 and 0 not in gpus:
        return "GPUs", {index: shape[2] for index, shape in shapes.items()}
    if len(cpus) > 1 and len({one.trial.config.placement.cpus_per_rank for one in trials}) > 1:
        return "cores", {index: shape[0] * shape[1] for index, shape in shapes.items()}
    return "ranks", {index: shape[0] for index, shape in shapes.items()}


def _job_seconds(one: TrialResult) -> tuple[float | None, Interval | None]:
    if one.job:
        return one.job.seconds, one.job.interval
    if one.unit != "runs/s" or not one.throughput:
        return None, None
    config = one.trial.config
    runs = _shape(one)[0] if config.workload.rendezvous_for(2) == "none" else 1
    low, high = one.interval or (0.0, 0.0)
    return runs / one.throughput, (runs / high, runs / low) if low else None


def _times(interval: Interval | None, factor: float) -> Interval | None:
    return (interval[0] * factor, interval[1] * factor) if interval else None


def _size(one: TrialResult, base: TrialResult, units: int, base_units: int) -> Size:
    ratio = None if one is base else one.ratio_to(base)
    speedup, bounds = (ratio.value, ratio.interval) if ratio else (1.0, None)
    (seconds, interval), nodes = _job_seconds(one), one.trial.config.placement.nodes
    return Size(
        nodes,
        *_shape(one),
        units=units,
        throughput=one.throughput or 0.0,
        speedup=speedup,
        efficiency=speedup * base_units / units,
        job_seconds=seconds,
        node_hours=seconds and seconds * nodes / 3600,
        trial=one.trial.name,
        samples_per_step=one.samples_per_step,
        intervals={
            "throughput": one.interval,
            "speedup": bounds,
            "efficiency": _times(bounds, base_units / units),
            "job_seconds": interval,
            "node_hours": _times(interval, nodes / 3600),
        },
    )


def _start_up(one: TrialResult) -> float:
    return one.job.parts.get("start-up", 0.0) if one.job else 0.0


def _pace_with_start_up(one: TrialResult) -> float:
    seconds = one.job and one.job.seconds
    return (one.throughput or 0.0) * (1 - _start_up(one) / seconds if seconds else 1)


def _kind(trials: Sequence[TrialResult]) -> Literal["strong", "weak", "mixed", "unknown"]:
    """Strong if a step has the same samples at every size, and weak if each rank's has."""
    ranks = [_shape(one)[0] for one in trials]
    if len(set(ranks)) == 1:
        return "strong"
    if trials[0].trial.config.workload.rendezvous_for(2) == "none":
        return "weak"  # each is a copy of the whole job
    batches = [one.samples_per_step or 0.0 for one in trials]
    if not all(batches):
        return "unknown"
    if max(batches) <= (1 + _SAME_BATCH) * min(batches):
        return "strong"
    each = [batch / count for batch, count in zip(batches, ranks, strict=True)]
    return "weak" if max(each) <= (1 + _SAME_BATCH) * min(each) else "mixed"


def _model(sizes: Sequence[Size]) -> Model | None:
    points = [(size.units / sizes[0].units, size.speedup) for size in sizes[1:]]
    if len(points) < 2 or len({size.units for size in sizes}) < len(sizes):
        return None
    *seen, (largest, speedup) = points
    return Model(*_fit(points), error=_speedup(*_fit(seen), largest) / speedup - 1)


def _speedup(serial: float, growth: float, n: float) -> float:
    return n / (1 + serial * (n - 1) + growth * n * (n - 1))


def _fit(points: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Return the two terms, neither negative, with the least relative error in the speed-ups."""
    rows = [((n - 1) * s / n, (n - 1) * s, 1 - s / n) for n, s in points]
    columns = list(zip(*rows, strict=True))
    aa, ab, ay, bb, by, _ = (
        math.fsum(x * y for x, y in zip(*pair, strict=True))
        for pair in itertools.combinations_with_replacement(columns, 2)
    )
    fits = [(max(ay / aa, 0.0), 0.0)]
    if len(points) > 1:
        both = aa * bb - ab * ab
        fits += [(0.0, max(by / bb, 0.0)), ((ay * bb - by * ab) / both, (by * aa - ay * ab) / both)]
    return min(
        (fit for fit in fits if min(fit) >= 0),
        key=lambda fit: sum((fit[0] * a + fit[1] * b - y) ** 2 for a, b, y in rows),
    )


def _beyond(
    sizes: Sequence[Size], trials: Sequence[TrialResult], model: Model, cores: int
) -> Iterator[Size]:
    """Yield larger sizes. One node's figures say nothing of a network, so theirs stay on it."""
    base, before, last = sizes[0], sizes[-2], sizes[-1]
    times = last.units / base.units
    fitted = _speedup(model.serial, model.growth, times)
    works = [
        size.job_seconds and size.throughput * (size.job_seconds - _start_up(one))
        for size, one in zip(sizes[-2:], trials[-2:], strict=True)
    ]
    for factor in _REACH:
        if last.nodes > before.nodes:
            shape = replace(last, nodes=last.nodes * factor, ranks=last.ranks * factor)
        elif last.gpus or factor * last.ranks * last.cpus_per_rank > cores * last.nodes:
            return
        elif last.ranks > before.ranks:
            shape = replace(last, ranks=last.ranks * factor)
        else:
            shape = replace(last, cpus_per_rank=last.cpus_per_rank * factor)
        gain, seconds = _speedup(model.serial, model.growth, times * factor) / fitted, None
        if works[0] and works[1]:  # a job of so many steps does more work with more ranks
            power = math.log(works[1] / works[0]) / math.log(last.units / before.units)
            work = works[1] * factor ** min(max(round(power), 0), 1)
            seconds = _start_up(trials[-1]) + work / (gain * last.throughput)
        yield Size(
            shape.nodes,
            shape.ranks,
            shape.cpus_per_rank,
            last.gpus * factor,
            last.units * factor,
            last.throughput * gain,
            last.speedup * gain,
            last.efficiency * gain / factor,
            seconds,
            seconds and seconds * shape.nodes / 3600,
            measured=False,
        )
