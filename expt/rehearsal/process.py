"""What one process has reported, and the loop that each of its threads runs."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from expt.hook._expt_hook import protocol
from expt.rehearsal.choice import Priority, matches, priority
from expt.rehearsal.settings import WindowSettings
from expt.rehearsal.steps import StepCutter
from expt.rehearsal.timeline import Timeline
from expt.rehearsal.window import LoopHistory

_MOST_PIPELINES_KEPT = 1000
_PHASE_SECONDS = 1.0


@dataclass(eq=False)
class Candidate:
    """A loop that is being followed, and may become the one that is timed."""

    process: "Process"
    number: int
    cutter: StepCutter
    loop: LoopHistory
    timeline: Timeline
    calls_before: int
    """Its source's calls up to the start of its timeline."""
    step_sources: list[int] = field(default_factory=list)
    """Those of its latest step before it was hurried."""

    @property
    def source(self) -> protocol.Source:
        return self.process.sources[self.number]

    @property
    def parts(self) -> list[protocol.Source]:
        """The sources whose calls made up the latest step, the anchor first."""
        return [self.process.sources[n] for n in dict.fromkeys([self.number, *self.step_sources])]

    @property
    def priority(self) -> Priority:
        return priority(self.source)


class Process:
    def __init__(self, settings: WindowSettings, python: str) -> None:
        self._settings, self.python = settings, python
        self.libraries = protocol.Libraries({})
        self.sources: dict[int, protocol.Source] = {}
        self.calls: Counter[int] = Counter()
        self.first_calls: dict[int, protocol.Call] = {}
        """By source."""
        self.candidates: list[Candidate] = []
        """All that it has had, oldest first."""
        self.current: dict[int, Candidate] = {}
        """By thread."""
        self.saving_threads: set[int] = set()
        self.is_parked = self.is_serving = self.has_ended = False
        self.started_at: float | None = None
        """When it last said that a loop may follow."""
        self.tracing: protocol.Tracing | None = None
        self.traced: protocol.Traced | None = None
        self.training: protocol.Training | None = None
        self.traits: dict[str, str] = {}
        self._pipelines: dict[int, protocol.Stages] = {}
        self._latest_calls: dict[int, protocol.Call] = {}
        self._calls_since_step: defaultdict[int, Counter[int]] = defaultdict(Counter)

    def add(self, event: protocol.Message, now: float, opened: float | None) -> None:
        match event:
            case protocol.Call() if event.source in self.sources:  # else an error was reported
                self._add_call(event, opened)
            case protocol.Source():
                self.sources[event.number] = event
            case protocol.Pipeline():
                self._add_pipeline(event)
            case protocol.Libraries():
                self.libraries, self.started_at = event, now
            case protocol.Training():
                self.training = event if event.updates else None
            case protocol.Traits():
                self.traits = event.found
            case protocol.Starting():
                self.started_at = now
            case protocol.Parked():
                self.is_parked = True
            case protocol.Tracing():
                self.tracing = event
            case protocol.Traced():
                self.traced = event
            case protocol.Span() | protocol.Epoch() | protocol.Saving() | protocol.Saved():
                self._add_between_steps(event)
            case _:
                self._add_to_timeline(event)

    def _add_to_timeline(self, event: protocol.Message) -> None:
        if isinstance(event, protocol.Unreached | protocol.Hurried):
            for hurried in (x for x in self.current.values() if x.timeline.is_hurried):
                hurried.timeline.add(event)
            return
        source = self.sources.get(getattr(event, "source", -1))
        if not (source and (candidate := self.current.get(source.thread))):
            return
        if (timeline := candidate.timeline).is_closed:
            return
        if isinstance(event, protocol.Overhead):
            timeline.add(event)
        elif isinstance(event, protocol.NextPhase) and source.number != candidate.cutter.anchor:
            latest = self._latest_calls[source.number]
            candidate.cutter = StepCutter(latest, self.sources, self._pipelines)
        elif source.number != candidate.cutter.anchor:
            return
        elif isinstance(event, protocol.Position):
            timeline.add_position(event, candidate.loop.is_warm)
        elif isinstance(event, protocol.Periodic):
            timeline.add_periodic(event, candidate.cutter.add_periodic(event))
        else:
            timeline.add(event)

    def _add_pipeline(self, pipeline: protocol.Pipeline) -> None:
        self._pipelines[pipeline.number] = pipeline.stages
        if len(self._pipelines) > _MOST_PIPELINES_KEPT:
            # From the middle: the first may be the training set's, and last for the whole run.
            del self._pipelines[list(self._pipelines)[_MOST_PIPELINES_KEPT // 2]]

    def _add_between_steps(
        self, event: protocol.Span | protocol.Epoch | protocol.Saving | protocol.Saved
    ) -> None:
        if isinstance(event, protocol.Saving):
            self.saving_threads.add(event.thread)
            return
        if isinstance(event, protocol.Span):
            source = self.sources.get(event.source)
            if source and source.thread in self.current:
                self.current[source.thread].cutter.add_span(event)
            return
        candidate = self.current.get(event.thread)
        if isinstance(event, protocol.Saved):
            self.saving_threads.discard(event.thread)
            if candidate:
                candidate.cutter.add_save(event)
        elif candidate:
            candidate.cutter.end_epoch()

    def _add_call(self, call: protocol.Call, opened: float | None) -> None:
        source = self.sources[call.source]
        self.calls[call.source] += 1
        self.first_calls.setdefault(call.source, call)
        self._latest_calls[call.source] = call
        since_step = self._calls_since_step[source.thread]
        since_step[call.source] += 1
        current = self.current.get(source.thread)
        if self._takes_over(call, current, since_step[call.source]):
            cutter = StepCutter(call, self.sources, self._pipelines)
            calls = self.calls[call.source]
            loop = LoopHistory(self._settings, call.end, calls)
            timeline = Timeline(call.end, len(self.libraries.cpus))
            self.current[source.thread] = Candidate(
                self, call.source, cutter, loop, timeline, calls
            )
            self.candidates.append(self.current[source.thread])
            since_step.clear()
        elif current and (step := current.cutter.add_call(call)):
            current.loop.add(step, opened)
            current.timeline.add_step(step)
            if not current.timeline.is_hurried:
                current.step_sources = current.cutter.parts
            since_step.clear()

    def _takes_over(
        self, call: protocol.Call, current: Candidate | None, recent_calls: int
    ) -> bool:
        """Whether a source, called this often since the current loop's last step, replaces it.

        Among equals that takes a busier source, such as a critic that trains five times for each
        step of its generator, or a later phase. One that was replaced must be twice as busy to
        come back, so that two loops which take turns cannot keep each other from being timed.
        """
        source, calls = self.sources[call.source], self.calls[call.source]
        if priority(source) == Priority.NONE or not matches(source, self._settings.loop):
            return False
        if current and current.timeline.is_hurried:
            return False
        if current is None or priority(source) > current.priority:
            return calls >= 2 or source.name == "fit"
        if priority(source) < current.priority or source.number == current.number:
            return False
        if recent_calls < 2 or current.loop.window:
            return False
        if any(candidate.number == source.number for candidate in self.candidates):
            return calls > 2 * self.calls[current.number]
        is_later_phase = call.end - current.loop.last_end > _PHASE_SECONDS and recent_calls >= 5
        return is_later_phase or calls > self.calls[current.number]
