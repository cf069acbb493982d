"""Whether taking turns changes a ratio, and why unlike trials scatter more than like ones.

Launches without turns are too noisy to show a bias of 3%. So each launch takes turns that are five
times as long, and the steps that a usual turn would have timed are set against the rest of that
turn: the same process, a moment later.
"""

import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean, median, stdev

from benchmarks.harness import HERE, Row, expt
from expt.analysis.inference import rounds
from expt.analysis.inference.rounds import Sample
from expt.analysis.scheduling import schedule
from expt.execution.rank.step_loop import lead_in_steps
from expt.execution.turns.order import TURN_SECONDS
from expt.store.folder import SweepStore
from expt.store.records import LaunchRecord

_ROUNDS = int(os.environ.get("ROUNDS", "15"))
_STEPS = HERE / "programs/turn_steps.py"
_TURNS = ("measure.interleave=true", "measure.min_steps=1")
_SHORTEST_WAIT = 0.05

Case = dict[str, object]


def _own(function: str, **arguments: object) -> Case:
    target = f"{_STEPS}:{function}"
    return {"workload": "python", "workload.target": target, "workload.args": arguments}


def _long(name: str = "matmul", ranks: int = 1, threads: int = 2, **keys: int) -> Case:
    placed = {"placement": "compact", "placement.ranks": ranks, "threading.intra_op": threads}
    return _own("in_long_turns", name=name, **keys) | placed


_PLAIN = _long()
_KINDS: dict[str, Case] = {
    "two ranks against one": _long(ranks=2, threads=1),
    "one thread against two": _long(threads=1),
    "jemalloc against glibc's malloc": _PLAIN | {"runtime.allocator": "jemalloc"},
    "steps of 8 products against 64": _long(batch=8),
    "arrays in memory against a product": _long("stream"),
}
_CAUSES: tuple[dict[str, Case], ...] = (
    {
        "steps of 8 products, beside their like": _long(batch=8) | {"+vars.n": 1},
        "that other launch": _long(batch=8) | {"+vars.n": 2},
    },
    {"steps of 8 products, beside one thread": _long(batch=8), "that thread": _long(threads=1)},
    {
        "arrays in the cache, two threads": _long("stream", mib=2),
        "the same with one": _long("stream", threads=1, mib=2),
    },
    {
        "steps of 2,048 products": _long(batch=2048),
        "the same under jemalloc": _long(batch=2048) | {"runtime.allocator": "jemalloc"},
    },
)
_HAZARDS: dict[str, tuple[Case, Case]] = {
    "a prefetching input against a plain one": (_own("fed", prefetch=8), _own("fed", prefetch=0)),
    "a spinning pool against a sleeping one": (
        _own("blas", library="numpy"),
        _own("blas", library="tensorflow"),
    ),
}


def run(folder: Path) -> Iterator[Row]:
    yield from pairs(folder)
    yield from causes(folder)
    yield from scatter_by_core(folder)
    for name, pair in _HAZARDS.items():  # each by itself, as it disturbs all that it sits with
        cases = [case | {"measure.interleave": way} for way in (True, False) for case in pair]
        found = sweep_of_cases(folder, cases, "measure.repeats=3", "measure.seconds=1")
        yield Row(f"{name}, forced", "", "", _ratio(zip((1, -1, -1, 1), found, strict=True)))


def pairs(folder: Path) -> Iterator[Row]:
    plain, *others = _within_turns(folder, [_PLAIN, *_KINDS.values()], _ROUNDS)
    yield Row("in turns ÷ undisturbed: 64 products, two threads", _ratio([(1, plain)]), "", "")
    for name, one in zip(_KINDS, others, strict=True):
        yield Row(name, _ratio([(1, one)]), "", _ratio([(1, one), (-1, plain)]))


def causes(folder: Path) -> Iterator[Row]:
    """Each kind of step that reads wrongly in turns, with and without a likely cause."""
    for cases in _CAUSES:
        found = _within_turns(folder, cases.values(), max(_ROUNDS // 3, 2))
        for name, one in zip(cases, found, strict=True):
            yield Row(name, _ratio([(1, one)]), "", "")


def scatter_by_core(folder: Path) -> Iterator[Row]:
    """Three trials that are the same but for the core that they are bound to."""
    first, second, *_ = sorted(os.sched_getaffinity(0))
    cases: list[Case] = [
        {"workload": "matmul", "placement": "explicit", "placement.cpus": [str(x)], "+vars.n": n}
        for n, x in enumerate((first, first, second))
    ]
    one, same, other = sweep_of_cases(folder, cases, *_TURNS, f"measure.repeats={_ROUNDS}")
    scatters = (
        stdev(math.log(x.values[n] / value) for n, value in one.values.items())
        for x in (same, other)
    )
    yield Row("a ratio's scatter: on one core, and on two", *(f"{x:.1%}" for x in scatters), "")


def sweep_of_cases(folder: Path, cases: Iterable[Case], *arguments: str) -> list[Sample]:
    (folder / "cases.yaml").write_text(json.dumps({"cases": list(cases)}))
    expt(folder, "study=cases.yaml", *arguments)
    history = schedule.by_trial(SweepStore.find(None, folder / "outputs").launches())
    return [Sample.from_records(history[index]) for index in sorted(history)]


def _turns_in(log: Path) -> list[list[float]]:
    """Return the seconds of each step in each of a rank's turns, without its warm-up."""
    (line,) = (x for x in log.read_text().splitlines() if x.startswith("STEPS"))
    steps, turns = json.loads(line.removeprefix("STEPS")), list[list[float]]()
    for (_, before), (start, end) in itertools.pairwise(steps):
        if start - before > _SHORTEST_WAIT:
            turns.append([])
        if turns:
            turns[-1].append(end - start)
    return turns


def _within_turns(folder: Path, cases: Iterable[Case], repeats: int) -> list[Sample]:
    """Return for each case, in each round, the pace that a usual turn times over the later pace."""
    keys = (*_TURNS, f"measure.repeats={repeats}", "measure.seconds=4")
    found = sweep_of_cases(folder, cases, *keys)
    store = SweepStore.find(None, folder / "outputs")
    return [
        Sample.from_records(
            LaunchRecord(x.key, "ok", throughput=_early_over_later(store.logs(x.id)))
            for x in sample.launches.values()
        )
        for sample in found
    ]


def _early_over_later(logs: Path) -> float:
    """The steps are chosen by their number, since a choice by the clock would favour short ones."""
    turns = [turn for log in logs.glob("rank*.log") for turn in _turns_in(log)]
    step = median(seconds for turn in turns for seconds in turn)
    first = lead_in_steps(step)
    last = first + math.ceil(TURN_SECONDS / step)
    early, later = (
        [x for turn in turns for x in turn[part]]
        for part in (slice(first, last), slice(last, None))
    )
    return fmean(later) / fmean(early)


def _ratio(terms: Iterable[tuple[float, Sample]]) -> str:
    ratio, (low, high) = rounds.contrast(list(terms)).ratio()
    return f"{ratio:.3f} ({low:.3f}–{high:.3f})"
