"""The figure for a timed loop, and what the reader should know about it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from expt.hook._expt_hook.protocol import Libraries
from expt.notes import Note
from expt.rehearsal.process import Candidate
from expt.rehearsal.steps import ScriptStep
from expt.rehearsal.window import Window


@dataclass(frozen=True)
class SeenLoop:
    kind: str
    name: str
    file: str
    line: int
    calls: int

    def __str__(self) -> str:
        return f"{self.name} at {self.file}:{self.line}"


@dataclass(frozen=True)
class Aside:
    seconds: float
    count: int


@dataclass(frozen=True)
class LoopResult:
    steps: int
    seconds: float
    """Of the steps, without the asides."""
    throughput: float
    unit: str
    """`samples/s`, or `steps/s` where the batch cannot be known."""
    step_ms: list[float]
    """One for each step. Steps that ran in one call share its time equally."""
    kind: str
    """fit, evaluate, predict, function or optimizer."""
    name: str
    """The method, function or optimizer that the program calls."""
    file: str
    line: int
    others: list[SeenLoop]
    settled: bool
    warmup_seconds: float
    """From the end of the loop's first step to the start of the window."""
    ended_early: bool
    asides: dict[str, Aside]
    """What fell in the window and was left out: validation, checkpoint, retracing, epoch change."""
    compute_dtype: str | None
    """Of most matrix products and convolutions in a step. None if none were seen."""
    xla: bool
    libraries: Libraries
    versions: dict[str, str]
    """Of the program's own Python and libraries."""
    start: float
    """The window's start, by `time.monotonic()`."""
    end: float
    notes: list[Note]
    files: tuple[str, ...] = ()
    """The program's own source files, by their absolute paths."""

    def observed(self) -> dict[str, object]:
        """Values for fields of the rank's observation, which beat what was seen from outside."""
        seen: dict[str, object] = {
            "framework": self.libraries.framework,
            "onednn": self.libraries.onednn,
            "xla": self.xla or None,  # it may still be compiled through TF_XLA_FLAGS
            "intra_op": self.libraries.intra_op,
            "inter_op": self.libraries.inter_op,
            "compute_dtype": self.compute_dtype,
            "knobs": self.libraries.knobs or {},
        }
        if self.libraries.framework not in (None, "tensorflow"):
            return seen  # TensorFlow may be there for tf.data, and its settings are not the loop's
        return {name: value for name, value in seen.items() if value is not None}


def count_samples(steps: Sequence[ScriptStep]) -> int | None:
    """By the iterators if every step read from one, else by the calls' arguments."""
    if all(step.fetched for step in steps):
        return sum(step.fetched or 0 for step in steps)
    if all(step.given is not None for step in steps):
        return sum(step.given or 0 for step in steps) or None
    return None


def build_result(
    candidate: Candidate, window: Window, others: list[SeenLoop], notes: list[Note]
) -> LoopResult:
    source, process, loop = candidate.source, candidate.process, candidate.loop
    samples = count_samples(window.steps)
    # An eager optimizer computes no products itself, so the rest of its step is asked.
    computing = next((part for part in candidate.parts if part.dtype), source)
    return LoopResult(
        steps=window.count,
        seconds=window.seconds,
        throughput=(samples or window.count) / window.seconds,
        unit="samples/s" if samples else "steps/s",
        step_ms=[
            1e3 * step.seconds / step.count for step in window.steps for _ in range(step.count)
        ],
        kind=source.kind,
        name=source.name,
        file=source.file,
        line=source.line,
        others=others,
        settled=window.obstacle is None,
        warmup_seconds=window.start - loop.warmup.start,
        ended_early=loop.window is None,
        asides=_sum_asides(window),
        compute_dtype=computing.dtype,
        xla=computing.xla,
        versions={"python": process.python, **process.libraries.versions},
        start=window.start,
        end=window.steps[-1].end,
        notes=[*_window_notes(window, samples, ended_early=loop.window is None), *notes],
        libraries=process.libraries,
    )


def _sum_asides(window: Window) -> dict[str, Aside]:
    lengths: defaultdict[str, list[float]] = defaultdict(list)
    for kind, step in window.left_out:
        lengths[kind].append(step.seconds)
    for step in [*window.steps, *(step for _, step in window.left_out)]:
        for kind, seconds in step.asides:
            lengths[kind].append(seconds)
    return {kind: Aside(sum(seconds), len(seconds)) for kind, seconds in lengths.items()}


def _window_notes(window: Window, samples: int | None, ended_early: bool) -> Iterator[Note]:
    if not samples:
        yield Note.doubt(
            "unknown_batch_size",
            "The size of the loop's batches cannot be known, so the unit is steps a second, "
            "and batch sizes cannot be compared.",
        )
    if window.obstacle:
        yield Note.doubt(
            "unsettled",
            f"The loop's pace never settled: {window.obstacle}. "
            "The figure may not be that of a long run.",
        )
    if ended_early:
        yield Note(
            "ended_early",
            "The loop ended before its window did, so the figure is of its last steps, "
            "which took the metric window_seconds.",
        )
    if any(step.traced for step in window.steps):
        yield Note.doubt(
            "retraced", "Some of the timed steps retraced or recompiled, and that time counts."
        )
    if window.misses_shuffle:
        yield Note.doubt(
            "shuffle_left_out",
            "Each epoch begins by filling a large shuffle buffer. An epoch is too long to be "
            "timed whole, so that wait is not in the figure.",
        )
    if not all(step.synced for step in window.steps):
        yield Note(
            "unsynced_steps",
            "The GPU runs behind Python, so the window's total is exact but single steps' times "
            "are not.",
        )
