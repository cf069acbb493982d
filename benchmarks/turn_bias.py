"""Whether taking turns changes a ratio, and why unlike trials scatter more than like ones.

Launches without turns are too noisy to show a bias of 3%. So each launch takes turns that are four
times as long, and the steps that a usual turn would have timed are set against the turn's second
half: the same process, a moment later.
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
from expt.store.records import LaunchKey, LaunchRecord

_ROUNDS = int(os.environ.get("ROUNDS", "10"))
_STEPS = HERE / "programs/turn_steps.py"
_TURNS = ("measure.interleave=true", "measure.min_steps=1")
_SHORTEST_WAIT = 0.05

Case = dict[str, object]
Turn = list[tuple[float, float]]
"""The start and end of each of its steps."""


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
    "steps of 2 products against 64": _long(batch=2),
    "steps of 2,048 products against 64": _long(batch=2048),
    "arrays in the cache against a product": _long("stream", mib=2),
    "arrays in memory against a product": _long("stream"),
}
_HAZARDS: dict[str, tuple[Case, Case]] = {
    "a prefetching input against a plain one": (_own("fed", prefetch=8), _own("fed", prefetch=0)),
    "a spinning pool against a sleeping one": (
        _own("blas", library="numpy"),
        _own("blas", library="tensorflow"),
    ),
}


def run(folder: Path) -> Iterator[Row]:
    yield from within_turns(folder)
    yield from scatter_by_core(folder)
    for name, pair in _HAZARDS.items():  # each by itself, as it disturbs all that it sits with
        cases = [case | {"measure.interleave": way} for way in (True, False) for case in pair]
        found = sweep_of_cases(folder, cases, "measure.repeats=3", "measure.seconds=1")
        yield Row(f"{name}, forced", "", "", _ratio(zip((1, -1, -1, 1), found, strict=True)))


def within_turns(folder: Path) -> Iterator[Row]:
    keys = (*_TURNS, f"measure.repeats={_ROUNDS}", "measure.seconds=4")
    found = sweep_of_cases(folder, [_PLAIN, *_KINDS.values()], *keys)
    store = SweepStore.find(None, folder / "outputs")
    plain, *others = (_early_over_late(store, sample) for sample in found)
    yield Row("a figure in turns ÷ undisturbed", "", "", _ratio([(1, plain)]))
    for name, one in zip(_KINDS, others, strict=True):
        yield Row(name, _ratio([(1, one)]), "", _ratio([(1, one), (-1, plain)]))


def scatter_by_core(folder: Path) -> Iterator[Row]:
    """Three trials that are the same but for the core that they are bound to."""
    first, second, *_ = sorted(os.sched_getaffinity(0))
    cases: list[Case] = [
        {"workload": "matmul", "placement": "explicit", "placement.cpus": [str(x)], "+vars.n": n}
        for n, x in enumerate((first, first, second))
    ]
    one, same, other = sweep_of_cases(folder, cases, *_TURNS, f"measure.repeats={2 * _ROUNDS}")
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


def turns_in(log: Path) -> list[Turn]:
    """Return a rank's turns, without its warm-up."""
    (line,) = (x for x in log.read_text().splitlines() if x.startswith("STEPS"))
    steps, turns = json.loads(line.removeprefix("STEPS")), list[Turn]()
    for (_, before), (start, end) in itertools.pairwise(steps):
        if start - before > _SHORTEST_WAIT:
            turns.append([])
        if turns:
            turns[-1].append((start, end))
    return turns


def _early_over_late(store: SweepStore, sample: Sample) -> Sample:
    """Return a sample whose figure, in each round, is the early steps' pace over the late ones'."""
    records = []
    for number, launch in sample.launches.items():
        logs = store.logs(launch.id).glob("rank*.log")
        early, late = zip(*(_paces(turn) for log in logs for turn in turns_in(log)), strict=True)
        records.append(LaunchRecord(LaunchKey(0, number), "ok", throughput=sum(early) / sum(late)))
    return Sample.from_records(records)


def _paces(turn: Turn) -> tuple[float, float]:
    """Return the steps a second that a usual turn would time, and those of the second half."""
    seconds = [end - start for start, end in turn]
    timed = turn[lead_in_steps(median(seconds)) :]
    early = [end - start for start, end in timed if start < timed[0][0] + TURN_SECONDS]
    return 1 / fmean(early), 1 / fmean(seconds[len(seconds) // 2 :])


def _ratio(terms: Iterable[tuple[float, Sample]]) -> str:
    ratio, (low, high) = rounds.contrast(list(terms)).ratio()
    return f"{ratio:.3f} ({low:.3f}–{high:.3f})"
