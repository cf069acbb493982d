"""Whether taking turns changes a ratio, and why unlike trials scatter more than like ones.

Launches without turns are too noisy to show a bias of 3%. So each launch takes much longer turns,
and the steps that a usual turn would have timed are set against the rest of that turn: the same
process, a moment later.
"""

import itertools
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean, median, stdev

from benchmarks.harness import HERE, Row, expt, with_frameworks
from expt.analysis.inference import rounds
from expt.analysis.inference.rounds import Sample
from expt.analysis.scheduling import schedule
from expt.execution.rank import script_turns
from expt.execution.rank.step_loop import lead_in_steps
from expt.execution.turns.order import TURN_SECONDS
from expt.store.folder import SweepStore
from expt.store.records import LaunchRecord

_ROUNDS = int(os.environ.get("ROUNDS", "15"))
_STEPS = HERE / "programs/turn_steps.py"
_TURNS = ("measure.interleave=true", "measure.min_steps=1")
_SHORTEST_WAIT = 0.05
_COLD_SECONDS = 0.1
"""The part of a script's turn that a stop is taken to disturb. A longer one lets in more drift."""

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


def _script(workers: int = 0, batch: int = 64, batches: int = 128) -> Case:
    program = (sys.executable, HERE / "programs/turn_script.py", workers, batch, batches)
    return {
        "workload": "script",
        "workload.argv": [*map(str, program)],
        "workload.whole_job": False,
        "workload.max_warmup": 2,
    }


_SCRIPT_KINDS: dict[str, Case] = {
    "a loader's worker against none": _script(workers=1),
    "one thread against two": _script() | {"threading.intra_op": 1},
    "tcmalloc against glibc's malloc": _script() | {"runtime.allocator": "tcmalloc"},
    "two ranks against one": _script() | {"placement.ranks": 2, "workload.rendezvous": "torch"},
    "batches of 8 against 64": _script(batch=8, batches=512),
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
    yield from script_pairs(folder)
    yield from causes(folder)
    yield from scatter_by_core(folder)
    for name, pair in _HAZARDS.items():  # each by itself, as it disturbs all that it sits with
        cases = [case | {"measure.interleave": way} for way in (True, False) for case in pair]
        found = sweep_of_cases(folder, cases, "measure.repeats=3", "measure.seconds=1")
        yield Row(f"{name}, forced", "", "", _ratio(zip((1, -1, -1, 1), found, strict=True)))


def pairs(folder: Path) -> Iterator[Row]:
    yield from _against(folder, "64 products, two threads", _PLAIN, _KINDS)


def script_pairs(folder: Path) -> Iterator[Row]:
    with with_frameworks():
        yield from _against(folder, "a PyTorch script", _script(), _SCRIPT_KINDS)


def _against(folder: Path, title: str, first: Case, kinds: dict[str, Case]) -> Iterator[Row]:
    plain, *others = _within_turns(folder, [first, *kinds.values()], _ROUNDS)
    yield Row(f"in turns ÷ undisturbed: {title}", _ratio([(1, plain)]), "", "")
    for name, one in zip(kinds, others, strict=True):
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
    lines = (x for x in log.read_text().splitlines() if x.startswith("STEPS"))
    steps = [step for line in lines for step in json.loads(line.removeprefix("STEPS"))]
    turns = list[list[float]]()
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
            LaunchRecord(x.key, "ok", throughput=_early_over_later(store, x))
            for x in sample.launches.values()
        )
        for sample in found
    ]


def _early_over_later(store: SweepStore, launch: LaunchRecord) -> float:
    """The steps are chosen by their number, since a choice by the clock would favour short ones."""
    turns = [turn for log in store.logs(launch.id).glob("rank*.log") for turn in _turns_in(log)]
    step = median(seconds for turn in turns for seconds in turn)
    is_script = store.sweep.trials[launch.key.trial].config.workload.program()
    first = 0 if is_script else lead_in_steps(step)
    last = first + math.ceil((_COLD_SECONDS if is_script else TURN_SECONDS) / step)
    early, later = (
        [x for turn in turns for x in turn[part]]
        for part in (slice(first, last), slice(last, None))
    )
    share = _COLD_SECONDS / script_turns.TURN_SECONDS if is_script else 1.0
    return 1 / (share * fmean(early) / fmean(later) + 1 - share)


def _ratio(terms: Iterable[tuple[float, Sample]]) -> str:
    ratio, (low, high) = rounds.contrast(list(terms)).ratio()
    return f"{ratio:.3f} ({low:.3f}–{high:.3f})"
