"""The steps that a program takes under the profiler, after its window. It is pure."""

from dataclasses import dataclass, field

from expt.hook._expt_hook import protocol
from expt.hook._expt_hook.core.sampling import Sample
from expt.rehearsal.process import Candidate
from expt.rehearsal.steps import ScriptStep

_LONGEST_SECONDS = 10.0
_FEWEST_STEPS = 2
_STALLED_STEPS = 5


@dataclass(frozen=True)
class TracedSteps:
    """Which stretches of a rank's trace are its steps, and what else was seen of them."""

    stretches: list[tuple[float, float]] = field(default_factory=list)
    """Their starts and ends by `time.monotonic()`, in order."""
    count: int = 0
    unprofiled_step_ms: float = 0.0
    timed_step_ms: float | None = None
    """The window's mean step, where that is not wall time."""
    samples: list[Sample] = field(default_factory=list)
    communication_seconds: float = 0.0
    """What the step itself counted as communication. The trace shows that as Python."""
    growth: float = 0.0
    """The pages a second by which the rank's memory grew under the profiler."""
    error: str | None = None


def has_enough(leader: Candidate, now: float) -> bool:
    """Whether the trace holds as many steps as the window did, or can be waited for no longer."""
    loop, process = leader.loop, leader.process
    if not loop.window or process.traced or process.has_ended:
        return True
    longest = max(step.seconds + sum(s for _, s in step.asides) for step in loop.window.steps)
    if now - loop.last_end > _LONGEST_SECONDS + _STALLED_STEPS * longest:
        return True
    if not process.tracing:
        return False
    count = len(loop.steps_after(process.tracing.start)) - 1
    is_long = now - process.tracing.start > _LONGEST_SECONDS
    return count >= (_FEWEST_STEPS if is_long else len(loop.window.steps))


def traced_steps(leader: Candidate | None) -> TracedSteps:
    """Return the steps under the profiler, chosen as the window's are."""
    too_soon = TracedSteps(error="its loop ended too soon. Give the program more epochs or data")
    traced = leader.process.traced if leader else None
    if traced and traced.error:
        return TracedSteps(error=traced.error)
    if not (leader and traced and (tracing := leader.process.tracing) and leader.loop.window):
        return too_soon
    window = leader.loop.window
    steps = _usable(leader, tracing, traced)[: len(window.steps)]
    if len(steps) < _FEWEST_STEPS:
        return too_soon
    return TracedSteps(
        stretches=[(step.end - step.seconds, step.end) for step in steps],
        count=sum(step.count for step in steps),
        unprofiled_step_ms=1e3 * window.seconds / window.count,
        samples=traced.samples if tracing.thread == leader.source.thread else [],
        growth=traced.growth,
    )


def _usable(
    leader: Candidate, tracing: protocol.Tracing, traced: protocol.Traced
) -> list[ScriptStep]:
    """The first step holds the profiler's start. A step's asides cannot be cut out of it."""
    inside = [step for step in leader.loop.steps_after(tracing.start)[1:] if step.end <= traced.end]
    counted = leader.loop.without_one_offs(inside) if inside else []
    return [step for step in counted if not step.asides]
