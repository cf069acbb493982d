"""A real job's steps, summed as they come so that it may last for weeks. It is pure."""

from collections import Counter, deque
from collections.abc import Iterator
from statistics import fmean

from expt.hook._expt_hook import protocol
from expt.rehearsal import counting
from expt.rehearsal.choice import Priority, matches, priority
from expt.rehearsal.steps import ScriptStep, StepCutter

_MOST_PIPELINES, _RECENT_STEPS = 1000, 20
_CALLS_OF_A_PHASE = 100
"""After so many calls of another source with no step between them, training has moved on."""


class Pace:
    """The loop of one process. Its totals run from the end of its first step."""

    def __init__(self, loop: str | None) -> None:
        """`loop` is `workload.loop`."""
        self._key = loop
        self._sources: dict[int, protocol.Source] = {}
        self._pipelines: dict[int, protocol.Stages] = {}
        self._calls, self._since_step = Counter[int](), Counter[int]()
        self._cutter: StepCutter | None = None
        self.batch_mark: str | None = None
        self._positions: dict[int, _Progress] = {}
        self.priority = Priority.NONE
        self._start_totals(0.0)

    def _start_totals(self, now: float) -> None:
        self.first_end = self.last_end = self._forward_end = now
        self.steps, self.samples = 0, 0.0
        self.step_seconds = self.input_seconds = self.forward_seconds = self.longest_gap = 0.0
        self._uncounted: list[ScriptStep] = []
        self._recent: deque[tuple[ScriptStep, float, int]] = deque(maxlen=_RECENT_STEPS)
        """Steps that were seen whole, each with the time of its forward pass and its updates."""
        self._updates, self._has_rested = 0, False
        """Since the latest step."""

    @property
    def done(self) -> float | None:
        """The share of the loop's iterations that have run, if its length can be seen."""
        progress = self._positions.get(self._cutter.anchor) if self._cutter else None
        return progress.share() if progress else None

    def add(self, event: protocol.Message) -> None:
        match event:
            case protocol.Call() if event.source in self._sources:
                self._add_call(event)
            case protocol.Rested() if self._cutter:
                self._add_rest(self._cutter.anchor, event)
            case protocol.Counted():
                self.priority, self.steps = Priority.TRAINING, event.steps - 1
                _, self.first_end, self.last_end, self.step_seconds, self.longest_gap = event
            case protocol.Source():
                self._sources[event.number] = event
            case protocol.Pipeline():
                self._pipelines[event.number] = event.stages
                if len(self._pipelines) > _MOST_PIPELINES:  # the first may last for the whole run
                    del self._pipelines[list(self._pipelines)[_MOST_PIPELINES // 2]]
            case protocol.Position():
                self._positions.setdefault(event.source, _Progress(event)).add(event)
            case protocol.Saved() if self._cutter:
                if event.thread == self._sources[self._cutter.anchor].thread:
                    self._cutter.add_save(event)
            case protocol.Span() if self._cutter:
                self._cutter.add_span(event)

    def count_samples(self) -> None:
        """Bring `samples` up to date. Some ways of counting need several steps at once."""
        if self._uncounted and (count := counting.count_samples(self._uncounted)):
            self.samples += count.samples
        self._uncounted = []

    def _add_call(self, call: protocol.Call) -> None:
        source = self._sources[call.source]
        self._calls[call.source] += 1
        self._since_step[call.source] += 1
        if self._takes_over(source):
            if priority(source) > self.priority:
                self.priority = priority(source)
                self._start_totals(call.end)
            self._cutter = StepCutter(call, self._sources, self._pipelines)
            self._since_step.clear()
            self._updates = 0
        elif self._cutter and source.thread == self._sources[self._cutter.anchor].thread:
            if source.kind == "forward":
                self._forward_end, self.batch_mark = call.end, self.batch_mark or source.batch_mark
            self._updates += source.kind == "optimizer"
            if step := self._cutter.add_call(call):
                self._add_step(step)

    def _takes_over(self, source: protocol.Source) -> bool:
        if priority(source) == Priority.NONE or not matches(source, self._key):
            return False
        if not self._cutter or priority(source) != self.priority:
            return priority(source) > self.priority
        recent = self._since_step[source.number]
        is_busier = recent >= 2 and self._calls[source.number] > self._calls[self._cutter.anchor]
        return source.number != self._cutter.anchor and (is_busier or recent >= _CALLS_OF_A_PHASE)

    def _add_step(self, step: ScriptStep) -> None:
        if self._has_rested:  # it may have begun unseen, and has the batches of the whole rest
            self._add_unseen(1)
        else:
            has_forward = self._forward_end > self.last_end
            forward = max(step.seconds - (step.end - self._forward_end), 0.0) * has_forward
            self.steps += step.count
            self.step_seconds += step.seconds
            self.input_seconds += step.waited
            self.forward_seconds += forward
            self._uncounted.append(step)
            self._recent.append((step, forward, self._updates))
        self._end_step(step.end)
        self._has_rested = False

    def _add_rest(self, anchor: int, rest: protocol.Rested) -> None:
        if self._recent:
            each = fmean(updates for _, _, updates in self._recent) or 1.0
            self._add_unseen(int((self._updates + rest.updates) / each))
        self._end_step(rest.end)
        first = protocol.Call(anchor, rest.end, rest.end)
        self._cutter, self._has_rested = StepCutter(first, self._sources, self._pipelines), True

    def _add_unseen(self, count: int) -> None:
        """Add steps that are taken to be like the latest ones that were seen."""
        steps = [step for step, _, _ in self._recent]
        times = count / len(steps) if steps else 0.0
        self.steps += count
        self.step_seconds += times * sum(step.seconds for step in steps)
        self.input_seconds += times * sum(step.waited for step in steps)
        self.forward_seconds += times * sum(forward for _, forward, _ in self._recent)
        if steps and (found := counting.count_samples(steps)):
            self.samples += times * found.samples

    def _end_step(self, end: float) -> None:
        self.longest_gap = max(self.longest_gap, end - self.last_end)
        self.last_end, self._updates = end, 0
        self._since_step.clear()


class _Progress:
    """How far the loops around one source have got since its first call."""

    def __init__(self, first: protocol.Position) -> None:
        self._first = self._latest = first
        self._lengths = Counter[int]()
        """By depth, the most iterations that a pass was seen to have."""
        self._restarted: set[str] = set()

    def add(self, position: protocol.Position) -> None:
        before = {limit.name: abs(limit.gap) for limit in self._latest.limits}
        self._restarted |= {
            x.name for x in position.limits if x.name in before and abs(x.gap) > before[x.name]
        }
        for depth, place in enumerate(position.places):
            self._lengths[depth] = max(self._lengths[depth], (place.left or 0) + 1)
        self._latest = position

    def share(self) -> float | None:
        """Of the ends that are in sight, the nearest counts. A hint does only if there is none."""
        shares = list(self._of_limits(is_hint=False))
        if at_first := self._iterations_left(self._first):
            shares.append(1 - self._iterations_left(self._latest) / at_first)
        return max(shares or self._of_limits(is_hint=True), default=None)

    def _iterations_left(self, position: protocol.Position) -> int:
        left = 0
        for depth, place in enumerate(position.places):
            if place.left is None:
                break
            left = left * self._lengths[depth] + place.left
        return left

    def _of_limits(self, is_hint: bool) -> Iterator[float]:
        at_first = {limit.name: abs(limit.gap) for limit in self._first.limits}
        for limit in self._latest.limits:
            is_nearer = abs(limit.gap) < at_first.get(limit.name, 0)
            if is_nearer and limit.is_hint == is_hint and limit.name not in self._restarted:
                yield 1 - abs(limit.gap) / at_first[limit.name]
