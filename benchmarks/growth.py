"""Whether time and memory grow faster than the sweep."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, Timed, expt, timed


def run(folder: Path) -> Iterator[Row]:
    def launches(trials: int) -> Timed:
        return expt(folder, f"+vars.i=range({trials})", "measure.repeats=10", "--", "true")

    def ranks(count: int) -> Timed:
        where = ("placement=spread", "placement.topology=huge.xml")
        return expt(folder, "plan", *where, f"placement.ranks={count}", "--json")

    launches(1)
    yield _row("2,000 launches", launches(200), launches(20))
    timed(folder, "lstopo-no-graphics", "-i", "package:8 numa:4 l3:16 core:8 pu:1", "huge.xml")
    yield _row("a plan for 4,096 ranks", ranks(4096), ranks(410))
    yield _row("`list` of 1,000 sweeps", _listing(folder, 1000), _listing(folder, 100))


def _listing(folder: Path, sweeps: int) -> Timed:
    """The median of five listings of so many copies of one sweep."""
    outputs = f"outputs={sweeps}"
    name = expt(folder, outputs, "+vars.i=1,2", "--json", "--", "true").report["sweep"]
    first = folder / str(sweeps) / name
    for copy in range(1, sweeps):
        shutil.copytree(first, first.with_name(f"{name}{copy}"))
    return sorted(expt(folder, "list", "true", outputs) for _ in range(5))[2]


def _row(measure: str, large: Timed, small: Timed) -> Row:
    time, memory = large.seconds / small.seconds, large.peak_megabytes / small.peak_megabytes
    ours, tenth = (f"{x.seconds:.3g} s, {x.peak_megabytes:.0f} MB" for x in (large, small))
    return Row(
        measure,
        *(ours, f"{tenth} for a tenth", f"time ×{time:.1f}, memory ×{memory:.1f}"),
    )
