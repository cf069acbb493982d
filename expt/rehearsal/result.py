"""The figure for a timed loop, and what the reader should know about it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from expt.hook._expt_hook.protocol import Source
from expt.notes import Note
from expt.rehearsal import counting
from expt.rehearsal.cost import Cost
from expt.rehearsal.forecast import Forecast, Observed, WholeJob
from expt.rehearsal.process import Candidate
from expt.rehearsal.settings import JobSettings
from expt.rehearsal.window import Window


@dataclass(frozen=True)
class Aside:
    seconds: float
    count: int


@dataclass(frozen=True)
class JobResult:
    throughput: float
    """Over all of the job's time but its start-up."""
    tokens_per_second: float
    forecast: Forecast
    notes: tuple[Note, ...]


class LoopResult:
    """The figure of one loop's window."""

    def __init__(
        self,
        timed: Candidate,
        window: Window,
        others: list[Source],
        notes: Iterable[Note],
        files: tuple[str, ...],
        samples_per_step: float | None,
    ) -> None:
        """`others` are the program's other loops, and `files` its own source files."""
        self.source, self.window, self.others, self.files = timed.source, window, others, files
        self.timed = timed
        self.team_factor = self.token_factor = 1.0
        """The samples, and the tokens, of all ranks that the program started, over this loop's."""
        self.count = counting.count_samples(window.steps, samples_per_step)
        samples = self.count.samples if self.count else None
        self.steps, self.seconds = window.count, window.seconds
        self.throughput = (samples or window.count) / window.seconds
        """Of the steps alone."""
        self.tokens_per_second = sum(step.tokens for step in window.steps) / window.seconds
        self.batch_mark = next((x.batch_mark for x in timed.parts if x.batch_mark), None)
        self.unit = "samples/s" if samples else "steps/s"
        self.step_ms = [1e3 * x.seconds / x.count for x in window.steps for _ in range(x.count)]
        """One for each step. Steps that ran in one call share its time equally."""
        self.warmup_seconds = window.start - timed.loop.warmup.start
        """From the end of the loop's first step to the start of the window."""
        self.ended_early = timed.loop.window is None
        self.asides = _sum_asides(window)
        """What was left out of the window: validation, checkpoint, retracing, epoch change."""
        # An eager optimizer computes no products itself, so the rest of its step is asked.
        computing = next((part for part in timed.parts if part.dtype), timed.source)
        self.compute_dtype, self.xla = computing.dtype, computing.xla
        self.libraries = timed.process.libraries
        self.versions = {"python": timed.process.python, **self.libraries.versions}
        self.notes = [*_window_notes(window, samples, self.ended_early), *notes]

    def whole_job(self, settings: JobSettings, launched: float, has_ended: bool) -> JobResult:
        """Return the whole job's figures. `launched` is when its start-up began."""
        timed, window, steps = self.timed, self.window, self.window.steps
        process = timed.process
        working = [*timed.parts, *(x for x in process.sources.values() if x.trains)]
        firsts = process.first_calls
        began = min(firsts[source.number].start for source in working if source.number in firsts)
        samples = [sum(x.fetched or 0 for x in steps), sum(x.given or 0 for x in steps)]
        timed_steps = Cost({"steps": window.seconds}, window.count, *samples)
        batches = sum(step.batches for step in steps) or window.count
        length = timed.loop.stages.epoch_length
        observed = Observed(
            start_up_seconds=began - launched,
            lead_in_seconds=timed.timeline.start - began,
            first_steps=timed_steps * (timed.calls_before / sum(step.calls for step in steps)),
            first_wait_seconds=max(firsts[part.number].waited for part in timed.parts),
            epoch_steps=length and length * window.count / batches,
            period=timed.loop.period,
            is_settled=window.obstacle is None,
            has_ended=has_ended,
        )
        job = WholeJob(timed.timeline, observed, settings)
        cost, origin = job.cost, self.count and self.count.origin
        work = {"loader": cost.fetched, "arguments": cost.given}.get(origin or "", 0)
        work = work * self.team_factor or cost.steps * self.throughput * self.seconds / self.steps
        tokens = cost.tokens * self.token_factor
        return JobResult(
            work / cost.seconds, tokens / cost.seconds, job.forecast(), (*job.notes(),)
        )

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
            "loop": self.source.name,
            "traits": self.timed.process.traits,
            "input_share": sum(step.waited for step in self.window.steps) / self.seconds,
        }
        if self.libraries.framework not in (None, "tensorflow"):
            return seen  # TensorFlow may be there for tf.data, and its settings are not the loop's
        return {name: value for name, value in seen.items() if value is not None}


def _sum_asides(window: Window) -> dict[str, Aside]:
    lengths: defaultdict[str, list[float]] = defaultdict(list)
    for kind, step in window.left_out:
        lengths[kind].append(step.seconds)
    for step in [*window.steps, *(step for _, step in window.left_out)]:
        for kind, seconds in step.asides:
            lengths[kind].append(seconds)
    return {kind: Aside(sum(seconds), len(seconds)) for kind, seconds in lengths.items()}


def _window_notes(window: Window, samples: float | None, ended_early: bool) -> Iterator[Note]:
    if not samples:
        yield Note.doubt(
            "unknown_batch_size",
            "The size of the loop's batches cannot be known, so the unit is steps a second, "
            "and batch sizes cannot be compared. workload.samples_per_step gives it.",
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
            "timed whole, so that wait is not in step_throughput.",
        )
    if not all(step.synced for step in window.steps):
        yield Note(
            "unsynced_steps",
            "The GPU runs behind Python, so the window's total is exact but single steps' times "
            "are not.",
        )
