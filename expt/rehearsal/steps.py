"""Cuts one thread's calls into steps.

One source is the loop's anchor, and a step runs from the end of one of its calls to the end of the
next. Everything in between counts, except asides: saves, and models that run only now and then.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from expt.hook._expt_hook.protocol import Call, Saved, Source, Span, Stages
from expt.rehearsal.choice import Priority, priority

_KERAS_METHODS = ("fit", "evaluate", "predict")


@dataclass(frozen=True, slots=True)
class ScriptStep:
    end: float
    seconds: float
    """Since the previous step's end, without asides."""
    count: int = 1
    """More than one under `steps_per_execution`."""
    given: int | None = None
    """The samples according to the calls' arguments."""
    fetched: int | None = None
    """The samples according to the iterators."""
    waited: float = 0.0
    """For input, as far as Python can see."""
    traced: bool = False
    synced: bool = True
    opens_epoch: bool = False
    """Whether it is an epoch's first step, and so holds the work between two epochs."""
    new_input: Stages | None = None
    """The pipeline, if this is the first step to read from a new iterator."""
    asides: tuple[tuple[str, float], ...] = ()


@dataclass(slots=True)
class _Aside:
    kind: str
    start: float
    end: float


@dataclass
class _Pending:
    """What has happened since the last step."""

    calls: list[Call] = field(default_factory=list)
    asides: list[_Aside] = field(default_factory=list)
    sources: set[int] = field(default_factory=set)
    is_in_aside: bool = False
    ended_epoch: bool = False


class StepCutter:
    def __init__(
        self, first: Call, sources: Mapping[int, Source], pipelines: Mapping[int, Stages]
    ) -> None:
        self._anchor, self._sources, self._pipelines = first.source, sources, pipelines
        self._previous_end = first.end
        self._previous_sources: set[int] = set()
        self.parts: list[int] = []
        """The sources of the calls that counted in the latest step."""
        self._pending = _Pending()
        self._newest_pipeline = -1
        self._compiled_sizes = {first.given or first.fetched}

    def end_epoch(self) -> None:
        self._pending.ended_epoch = True

    def add_save(self, saved: Saved) -> None:
        self._pending.asides.append(_Aside("checkpoint", saved.start, saved.end))
        self._pending.is_in_aside = False

    def add_span(self, span: Span) -> None:
        """Widens an aside from its source's calls to the work around them."""
        if kind := self._aside_kind(span.source):
            self._extend_aside(kind, span.start, span.end)

    def add_call(self, call: Call) -> ScriptStep | None:
        """Returns the step that this call ends, if it ends one."""
        pending = self._pending
        pending.sources.add(call.source)
        if kind := self._aside_kind(call.source):
            self._extend_aside(kind, call.start, call.end)
            return None
        pending.calls.append(call)
        pending.is_in_aside = False
        return self._cut(call) if call.source == self._anchor else None

    def _aside_kind(self, number: int) -> str | None:
        source = self._sources.get(number)
        if source is None or number == self._anchor or priority(source) < Priority.INFERENCE:
            return None
        if source.trains:
            return None if self._sources[self._anchor].trains else "training"
        is_in_every_step = number in self._previous_sources
        return None if is_in_every_step and source.kind != "evaluate" else "validation"

    def _extend_aside(self, kind: str, start: float, end: float) -> None:
        pending = self._pending
        if pending.is_in_aside and pending.asides[-1].kind == kind:
            last = pending.asides[-1]
            last.start, last.end = min(last.start, start), end
        else:
            pending.asides.append(_Aside(kind, start, end))
        pending.is_in_aside = True

    def _cut(self, last: Call) -> ScriptStep:
        pending, start = self._pending, self._previous_end
        self._pending, self._previous_sources = _Pending(), pending.sources
        self._previous_end, self.parts = last.end, [call.source for call in pending.calls]
        asides = _without_overlap(pending.asides, start, last.end)
        pipeline = max(-1 if call.pipeline is None else call.pipeline for call in pending.calls)
        is_new_input = pipeline > self._newest_pipeline
        is_renewed = is_new_input and self._newest_pipeline >= 0
        self._newest_pipeline = max(pipeline, self._newest_pipeline)
        return ScriptStep(
            end=last.end,
            seconds=max(last.end - start - sum(seconds for _, seconds in asides), 0.0),
            count=last.steps,
            given=self._given(pending.calls),
            fetched=sum(map(self._fetched, pending.calls)) or None,
            waited=sum(call.waited for call in pending.calls),
            traced=self._recompiles(last) or any(call.traced for call in pending.calls),
            synced=last.synced,
            opens_epoch=pending.ended_epoch or is_renewed,
            new_input=self._pipelines.get(pipeline) if is_new_input else None,
            asides=asides,
        )

    def _recompiles(self, call: Call) -> bool:
        """XLA compiles again for each new batch size, even where the function is not retraced."""
        size = call.given or call.fetched
        is_new = size not in self._compiled_sizes
        self._compiled_sizes.add(size)
        return is_new and self._sources[self._anchor].xla

    def _fetched(self, call: Call) -> int:
        """The leading dimension of an element counts only where that element is a batch."""
        stages = None if call.pipeline is None else self._pipelines.get(call.pipeline)
        is_batch = self._sources[call.source].name in _KERAS_METHODS or (stages and stages.batched)
        return (call.fetched or 0) if is_batch else 0

    def _given(self, calls: list[Call]) -> int | None:
        """From the forward pass if it is eager, else the anchor, else the first call that knows.

        The forward pass comes first because a function that applies gradients is given no batch.
        """
        known = [call for call in calls if call.given is not None]
        forward = [call for call in known if self._sources[call.source].kind == "forward"]
        anchor = [call for call in known if call.source == self._anchor]
        candidates = forward or anchor or known
        if not candidates:
            return None
        return sum(call.given or 0 for call in known if call.source == candidates[0].source)


def _without_overlap(
    asides: list[_Aside], start: float, end: float
) -> tuple[tuple[str, float], ...]:
    """Each aside's kind and seconds, such that no moment between start and end counts twice."""
    lengths = []
    for aside in sorted(asides, key=lambda aside: aside.start):
        seconds = min(aside.end, end) - max(aside.start, start)
        if seconds > 0:
            lengths.append((aside.kind, seconds))
            start = min(aside.end, end)
    return tuple(lengths)
