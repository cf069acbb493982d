"""Cuts one thread's calls into steps.

One source is the loop's anchor, and a step runs from the end of one of its calls to the end of the
next. Everything in between counts, except asides: saves, and models that run only now and then.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from expt.hook._expt_hook.protocol import Call, Periodic, Saved, Source, Span, Stages
from expt.rehearsal.choice import Priority, priority

_KERAS_METHODS = ("fit", "evaluate", "predict")
TRIGGERED = "triggered"
"""The kind of aside that is periodic work which was made to come early."""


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
    compiling_asides: float = 0.0
    """The seconds of the asides' calls that were traced."""
    calls: int = 1
    """Of the anchor."""
    batches: int = 0
    tokens: int = 0
    relayed: tuple[int, int] = (0, 0)
    """The samples and batches that other threads fetched meanwhile."""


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
    compiling_asides: float = 0.0
    is_in_aside: bool = False
    ended_epoch: bool = False


class StepCutter:
    def __init__(
        self, first: Call, sources: Mapping[int, Source], pipelines: Mapping[int, Stages]
    ) -> None:
        self.anchor, self._sources, self._pipelines = first.source, sources, pipelines
        self._previous_end = first.end
        self._previous_sources: set[int] = set()
        self.parts: list[int] = []
        """The sources of the calls that counted in the latest step."""
        self._pending = _Pending()
        self._reads: dict[int, bool] = {}
        """By source: whether it takes batches from a loader."""
        self._newest_pipeline = -1
        self._compiled_sizes = {first.given or first.fetched}

    def end_epoch(self) -> None:
        self._pending.ended_epoch = True

    def add_save(self, saved: Saved) -> None:
        self._pending.asides.append(_Aside("checkpoint", saved.start, saved.end))
        self._pending.is_in_aside = False

    def add_periodic(self, periodic: Periodic) -> str | None:
        """Returns the kind of the longest aside inside it, if it holds any."""
        asides = self._pending.asides
        inside = [aside for aside in asides if aside.start >= periodic.start]
        asides.append(_Aside(TRIGGERED, periodic.start, periodic.end))
        self._pending.is_in_aside = False
        return max(inside, key=lambda aside: aside.end - aside.start).kind if inside else None

    def add_span(self, span: Span) -> None:
        """Widens an aside from its source's calls to the work around them."""
        if kind := self._aside_kind(span.source):
            self._extend_aside(kind, span.start, span.end)

    def add_call(self, call: Call) -> ScriptStep | None:
        """Returns the step that this call ends, if it ends one."""
        pending = self._pending
        pending.sources.add(call.source)
        self._reads.setdefault(call.source, call.batches > 0)
        if kind := self._aside_kind(call.source):
            self._extend_aside(kind, call.start, call.end)
            pending.compiling_asides += call.end - call.start if call.traced else 0.0
            return None
        pending.calls.append(call)
        pending.is_in_aside = False
        return self._cut(call) if call.source == self.anchor and not self._goes_on() else None

    def _goes_on(self) -> bool:
        """Whether an update is one more of the last step's, as for each group of parameters."""
        calls, sources = self._pending.calls, self._sources
        is_bare = all(sources[x.source].kind == "optimizer" and not x.batches for x in calls)
        return is_bare and any(sources[number].kind == "forward" for number in self.parts)

    def _aside_kind(self, number: int) -> str | None:
        source = self._sources.get(number)
        if source is None or number == self.anchor or priority(source) < Priority.INFERENCE:
            return None
        if source.trains:
            return None if self._sources[self.anchor].trains else "training"
        if number in self._previous_sources and source.kind != "evaluate":
            return None  # it runs in every step
        return "rollout" if source.explores and not self._reads.get(number) else "validation"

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
            compiling_asides=pending.compiling_asides,
            calls=sum(self._count_calls(call) for call in pending.calls),
            batches=sum(call.batches for call in pending.calls),
            tokens=sum(call.tokens for call in pending.calls),
            relayed=(
                sum(call.relayed[0] for call in pending.calls),
                sum(call.relayed[1] for call in pending.calls),
            ),
        )

    def _count_calls(self, call: Call) -> int:
        """The anchor's calls that a report stands for. One of Keras is one, whatever it holds."""
        if call.source != self.anchor:
            return 0
        return call.steps if self._sources[call.source].kind == "function" else 1

    def _recompiles(self, call: Call) -> bool:
        """XLA compiles again for each new batch size, even where the function is not retraced."""
        size = call.given or call.fetched
        is_new = size not in self._compiled_sizes
        self._compiled_sizes.add(size)
        return is_new and self._sources[self.anchor].xla

    def _fetched(self, call: Call) -> int:
        """The leading dimension of an element counts only where that element is a batch."""
        stages = None if call.pipeline is None else self._pipelines.get(call.pipeline)
        is_batch = self._sources[call.source].name in _KERAS_METHODS or (stages and stages.batched)
        return (call.fetched or 0) if is_batch else 0

    def _given(self, calls: list[Call]) -> int | None:
        """From the forward pass if it is eager, else the anchor, else the first call that knows.

        The forward pass comes first because a function that applies gradients is given no batch.
        Passes with one backward pass for them all may be views of one batch, or parts of it.
        """
        known = [call for call in calls if call.given is not None]
        forward = [call for call in known if self._sources[call.source].kind == "forward"]
        forward = [call for call in forward if call.given != 1] or forward  # an agent's own moves
        anchor = [call for call in known if call.source == self.anchor]
        candidates = forward or anchor or known
        if not candidates:
            return None
        own = [call for call in known if call.source == candidates[0].source]
        return None if any(x.repeats for x in own[1:]) else sum(call.given or 0 for call in own)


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
