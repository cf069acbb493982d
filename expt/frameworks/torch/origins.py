"""The pass, the layer and the line that each event of PyTorch's trace belongs to."""

import bisect
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from expt.frameworks.torch.events import Event
from expt.hook._expt_hook.torch.places import PLACE_MARK, STEP_MARK
from expt.trace import Origin

_BACKWARD = "autograd::engine::evaluate_function"
_FORWARD = Origin("forward")


def marked_until(events: Sequence[Event]) -> Event | None:
    """Return the mark of the step's end at which the marking of places stopped, if it did."""
    last = next((event.ts for event in reversed(events) if event.name.startswith(PLACE_MARK)), None)
    later = (event for event in events if last is not None and event.ts > last)
    return next((event for event in later if event.name.startswith(STEP_MARK)), None)


def find(events: Sequence[Event]) -> Iterator[Origin]:
    """Yield the origin of each of the host's events, which are in order, the outer ones first.

    A backward operation gets the layer and the line of the forward one with its sequence number.
    In a step without marks, the nth operation of a type gets those that it had in the marked one.
    """
    backward_ends = sorted(event.end for event in events if event.name.startswith(_BACKWARD))
    edges, stop = _update_edges(events, backward_ends), marked_until(events)
    is_by_hand = bool(backward_ends) and not edges
    around = defaultdict[int | str, list[tuple[Event, Origin]]](list)
    by_sequence, by_position = dict[int, Origin](), dict[tuple[str, int], Origin]()
    in_step = Counter[str]()
    for event in events:
        stack = around[event.tid]
        while stack and stack[-1][0].end <= event.ts:
            stack.pop()
        origin = stack[-1][1] if stack else _FORWARD
        if event.name.startswith(_BACKWARD):
            origin = by_sequence.get(event.args.sequence or 0, _FORWARD)._replace(phase="backward")
            stack.append((event, origin))
        elif event.name.startswith(PLACE_MARK) and not stack:
            stack.append((event, _marked(event.name, is_by_hand)))
        elif stop and event.name == stop.name:
            in_step.clear()
        elif stop and event.tid == stop.tid and _is_outermost_operation(event, stack):
            in_step[event.name] += 1
            position = event.name, in_step[event.name]
            if event.ts < stop.ts:
                by_position[position] = origin
            origin = by_position.get(position, origin)
            stack.append((event, origin))
        if origin.phase == "forward" and not origin.layer and bisect.bisect(edges, event.ts) % 2:
            origin = origin._replace(phase="update")
        if origin.phase == "forward" and event.args.sequence:
            by_sequence[event.args.sequence] = origin
        yield origin


def _is_outermost_operation(event: Event, stack: Sequence[tuple[Event, Origin]]) -> bool:
    is_outermost = not stack or stack[-1][0].name.startswith(PLACE_MARK)
    return is_outermost and event.cat == "cpu_op" and "::" in event.name


@functools.cache
def _marked(mark: str, is_updated_by_hand: bool) -> Origin:
    """With no optimizer, what runs outside of the layers and without gradients is the update."""
    _, has_gradients, layer, line = mark.split("|", 3)
    is_update = is_updated_by_hand and has_gradients == "0" and not layer
    return Origin("update" if is_update else "forward", layer, line)


def _update_edges(events: Sequence[Event], backward_ends: Sequence[float]) -> list[float]:
    """Return the start and the end of each update in turn.

    It runs from the last backward operation to the end of an optimizer's step. So it holds the
    clipping of gradients, and not a closure that the step calls.
    """
    edges: list[float] = []
    for event in events:
        previous = edges[-1] if edges else -1.0
        if event.name.startswith("Optimizer.step#") and event.end > previous:
            at = bisect.bisect(backward_ends, event.end)
            has_backward = at > 0 and backward_ends[at - 1] > previous
            edges += [backward_ends[at - 1] if has_backward else max(event.ts, previous), event.end]
    return edges
