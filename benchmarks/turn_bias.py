"""Whether taking turns changes a ratio: pairs of settings, with turns and without, in one sweep."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import HERE, Row, expt
from expt.analysis.inference import rounds
from expt.analysis.scheduling import schedule
from expt.store.folder import SweepStore

_ROUNDS = int(os.environ.get("ROUNDS", "30"))
_STEPS = HERE / "programs/turn_steps.py"

Case = dict[str, object]
_ONE_RANK: Case = {"workload": "matmul", "threading": "omp2"}
_STREAM: Case = {"workload": "stream", "threading": "omp2"}
_PAIRS: dict[str, tuple[Case, Case]] = {
    "two ranks against one": (_ONE_RANK | {"threading": "omp1"}, _ONE_RANK),
    "one thread against two": (
        _ONE_RANK | {"placement.cpus_per_rank": 2, "threading.intra_op": 1, "workload.batch": 64},
        _ONE_RANK,
    ),
    "jemalloc against glibc's malloc": (_ONE_RANK | {"runtime.allocator": "jemalloc"}, _ONE_RANK),
}


def _own(function: str, **arguments: object) -> Case:
    target = f"{_STEPS}:{function}"
    return {"workload": "python", "workload.target": target, "workload.args": arguments}


_HAZARDS: dict[str, tuple[Case, Case]] = {
    "short steps against long ones": (
        _ONE_RANK | {"workload.batch": 2},
        _ONE_RANK | {"workload.batch": 512},
    ),
    "arrays in the cache against in memory": (_STREAM | {"workload.mib": 4}, _STREAM),
    "a prefetching input against a plain one": (_own("fed", prefetch=8), _own("fed", prefetch=0)),
    "a spinning pool against a sleeping one": (
        _own("blas", library="numpy"),
        _own("blas", library="tensorflow"),
    ),
}


def run(folder: Path) -> Iterator[Row]:
    yield from _compare(folder, _PAIRS, "auto", _ROUNDS)
    for name, pair in _HAZARDS.items():  # each by itself, as it disturbs all that it sits with
        yield from _compare(folder, {f"{name}, forced": pair}, True, max(_ROUNDS // 3, 3))


def _compare(
    folder: Path, pairs: dict[str, tuple[Case, Case]], interleave: object, repeats: int
) -> Iterator[Row]:
    def both_ways(case: Case) -> list[Case]:
        return [case | {"measure.interleave": way} for way in (interleave, False)]

    every = (one for pair in pairs.values() for case in pair for one in both_ways(case))
    cases = list({json.dumps(case): case for case in every}.values())
    (folder / "pairs.yaml").write_text(json.dumps({"cases": cases}))
    expt(folder, "study=pairs.yaml", f"measure.repeats={repeats}", "measure.seconds=1")
    history = schedule.by_trial(SweepStore.find(None, folder / "outputs").launches())
    for name, pair in pairs.items():
        (a_turns, a_apart), (b_turns, b_apart) = (
            [rounds.Sample.from_records(history[cases.index(one)]) for one in both_ways(case)]
            for case in pair
        )
        launches = [*a_turns.launches.values(), *b_turns.launches.values()]
        took = sum(bool(launch.interleaving.turns) for launch in launches)
        terms = [(1, a_turns), (-1, b_turns), (-1, a_apart), (1, b_apart)]
        ratio, (low, high) = rounds.contrast(terms).ratio()
        yield Row(
            name,
            f"{rounds.ratio(a_turns, b_turns):.3f}",
            f"{rounds.ratio(a_apart, b_apart):.3f}",
            f"{ratio:.3f} ({low:.3f}–{high:.3f}); {took} of {len(launches)} took turns",
        )
