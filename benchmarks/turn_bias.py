"""Whether taking turns changes a ratio, and why unlike trials scatter more than like ones.

Launches without turns are too noisy to show a bias of 3%. So the reference takes turns that are
eight times as long, in the same round: its step is many calls, and a turn holds whole steps.
"""

import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median, stdev

from benchmarks.harness import HERE, Row, expt
from expt.analysis.inference import rounds
from expt.analysis.inference.rounds import Sample
from expt.analysis.scheduling import schedule
from expt.store.folder import SweepStore

_ROUNDS = int(os.environ.get("ROUNDS", "30"))
_STEPS = HERE / "programs/turn_steps.py"
_LONG_TURN_MS, _STEPS_A_TURN_WITH_PEERS = 400, 4
_TURNS = ("measure.interleave=true", "measure.seconds=1.6", "measure.min_steps=1")

Case = dict[str, object]
_PLAIN: Case = {"workload": "matmul", "threading": "omp2"}
_KINDS: dict[str, Case] = {
    "two ranks against one": _PLAIN | {"threading": "omp1"},
    "one thread against two": _PLAIN | {"threading.intra_op": 1, "workload.batch": 64},
    "jemalloc against glibc's malloc": _PLAIN | {"runtime.allocator": "jemalloc"},
    "short steps against usual ones": _PLAIN | {"workload.batch": 2},
    "arrays in the cache against a product": _PLAIN | {"workload": "stream", "workload.mib": 4},
}


def _own(function: str, **arguments: object) -> Case:
    target = f"{_STEPS}:{function}"
    return {"workload": "python", "workload.target": target, "workload.args": arguments}


_HAZARDS: dict[str, tuple[Case, Case]] = {
    "a prefetching input against a plain one": (_own("fed", prefetch=8), _own("fed", prefetch=0)),
    "a spinning pool against a sleeping one": (
        _own("blas", library="numpy"),
        _own("blas", library="tensorflow"),
    ),
}


def run(folder: Path) -> Iterator[Row]:
    yield from against_long_turns(folder)
    yield from scatter_by_core(folder)
    for name, pair in _HAZARDS.items():  # each by itself, as it disturbs all that it sits with
        cases = [case | {"measure.interleave": way} for way in (True, False) for case in pair]
        yield _bias(f"{name}, forced", *_sweep(folder, cases, 3, "measure.seconds=1"))


def against_long_turns(folder: Path) -> Iterator[Row]:
    short = [_PLAIN, *_KINDS.values()]
    long = [
        case | {"workload.calls": _calls_in_a_long_turn(pilot)}
        for case, pilot in zip(short, _sweep(folder, short, 1, "measure.seconds=0.3"), strict=True)
    ]
    found = _sweep(folder, [*short, *long], _ROUNDS, *_TURNS)
    (plain, *others), (plain_long, *others_long) = found[: len(short)], found[len(short) :]
    ratio, (low, high) = rounds.contrast([(1, plain), (-1, plain_long)]).ratio()
    yield Row("a figure, in short turns ÷ long ones", "", "", f"{ratio:.3f} ({low:.3f}–{high:.3f})")
    for name, one, one_long in zip(_KINDS, others, others_long, strict=True):
        yield _bias(name, one, plain, one_long, plain_long)


def scatter_by_core(folder: Path) -> Iterator[Row]:
    """Three trials that are the same but for the core that they are bound to."""
    first, second, *_ = sorted(os.sched_getaffinity(0))
    cases: list[Case] = [
        {"workload": "matmul", "placement": "explicit", "placement.cpus": [str(x)], "+vars.n": n}
        for n, x in enumerate((first, first, second))
    ]
    one, same, other = _sweep(folder, cases, _ROUNDS, *_TURNS)
    scatters = (
        stdev(math.log(x.values[n] / value) for n, value in one.values.items())
        for x in (same, other)
    )
    yield Row("a ratio's scatter: on one core, and on two", *(f"{x:.1%}" for x in scatters), "")


def _calls_in_a_long_turn(pilot: Sample) -> int:
    (launch,) = pilot.launches.values()
    steps = _STEPS_A_TURN_WITH_PEERS if len(launch.ranks) > 1 else 1
    return math.floor(_LONG_TURN_MS / steps / median(launch.ranks[0].step_ms))


def _sweep(folder: Path, cases: Iterable[Case], repeats: int, *keys: str) -> list[Sample]:
    (folder / "pairs.yaml").write_text(json.dumps({"cases": list(cases)}))
    expt(folder, "study=pairs.yaml", f"measure.repeats={repeats}", *keys)
    history = schedule.by_trial(SweepStore.find(None, folder / "outputs").launches())
    return [Sample.from_records(history[index]) for index in sorted(history)]


def _bias(name: str, a: Sample, b: Sample, a_reference: Sample, b_reference: Sample) -> Row:
    terms = [(1, a), (-1, b), (-1, a_reference), (1, b_reference)]
    ratio, (low, high) = rounds.contrast(terms).ratio()
    ratios = rounds.ratio(a, b), rounds.ratio(a_reference, b_reference)
    return Row(name, *(f"{x:.3f}" for x in ratios), f"{ratio:.3f} ({low:.3f}–{high:.3f})")
