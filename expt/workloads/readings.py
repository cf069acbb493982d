"""What was measured of each rank, and the launch's figure that is made of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from expt.errors import LaunchError
from expt.hook._expt_hook.protocol import Training
from expt.notes import Note
from expt.rehearsal.forecast import Forecast
from expt.workloads.programs import Leftovers

_MOST_STEPS_SENT = 20_000


@dataclass(frozen=True)
class Reading:
    """What was measured of one rank."""

    throughput: float | None = None
    """None if the rank gave no figure."""
    unit: str | None = None
    rounding: float = 0.0
    """The share by which rounding in the program's output may have changed `throughput`."""
    metrics: dict[str, float] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    error: str | None = None
    """Why its figures cannot be used."""
    steps: int | None = None
    step_ms: tuple[float, ...] = ()
    observed: dict[str, Any] = field(default_factory=dict)
    """Values for fields of the rank's observation, seen from inside the program."""
    versions: dict[str, str] = field(default_factory=dict)
    """The program's own Python and libraries."""
    files: tuple[str, ...] = ()
    """The source files of its own that it had imported, by their absolute paths."""
    samples_per_step: float | None = None
    """It and the next four are given only for a script."""
    samples_from: str | None = None
    batch_mark: str | None = None
    """The same in ranks that work on the same samples."""
    forecast: Forecast | None = None
    training: Training | None = None
    seconds: float = 0.0
    """The window's length. It and the fields below are given only for expt's own steps."""
    flops_per_item: float = 0.0
    bytes_per_item: float = 0.0
    tables: dict[str, list[dict[str, int | float | str]]] = field(default_factory=dict)


@dataclass(frozen=True)
class RankRun:
    """One rank's run that ended well."""

    reading: Reading
    seconds: float
    cpu_seconds: float
    left_running: Leftovers | None = None


@dataclass(frozen=True)
class Figure:
    """A whole launch's result, and each rank's part in it."""

    job: Reading
    ranks: tuple[Reading, ...]


def step_sample(step_ms: Sequence[float]) -> tuple[float, ...]:
    """Return an even sample of the steps' times that is small enough to send."""
    return tuple(step_ms[:: len(step_ms) // _MOST_STEPS_SENT + 1])


def merged(readings: Sequence[Reading], throughput: float, is_one_job: bool = False) -> Reading:
    """Return the ranks' readings as one, with mean metrics. One job's ranks take the same steps."""
    names = dict.fromkeys(name for reading in readings for name in reading.metrics)
    return replace(
        readings[0],
        throughput=throughput,
        unit=readings[-1].unit,  # the first may be a master, which does no work
        rounding=max(reading.rounding for reading in readings),
        metrics={x: fmean(r.metrics[x] for r in readings if x in r.metrics) for x in names},
        notes=tuple(dict.fromkeys(note for reading in readings for note in reading.notes)),
        step_ms=tuple(ms for r in (readings[:1] if is_one_job else readings) for ms in r.step_ms),
    )


def add_up(readings: Sequence[Reading], is_lockstep: bool) -> Figure:
    """Return the figure of ranks whose steps expt ran. Raises LaunchError if they did no work."""
    longest = max(reading.seconds for reading in readings)
    # Ranks in lockstep are one job, which is done when the last of them is.
    rates = [(r.throughput or 0) * (r.seconds / longest if is_lockstep else 1) for r in readings]
    if not sum(rates) > 0:
        raise LaunchError("the steps did no work: `items` is 0")
    job = merged(readings, sum(rates), is_lockstep)
    for name, per_item in (
        ("gflops", [reading.flops_per_item for reading in readings]),
        ("modelled_gb_per_s", [reading.bytes_per_item for reading in readings]),
    ):
        if any(per_item):
            job.metrics[name] = sum(rate * n for rate, n in zip(rates, per_item, strict=True)) / 1e9
    ranks = (replace(r, throughput=rate) for r, rate in zip(readings, rates, strict=True))
    return Figure(job, tuple(ranks))
