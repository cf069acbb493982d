"""Gives calls the samples that they fetched inside their graphs.

Reading the graph's counter takes a few percent of a 10 ms step, so a run of calls of one source
shares one reading. Totals are exact, and so is each call's share while batches are of one size.
"""

from __future__ import annotations

from typing import Any

_GIVEN, _STEPS = 4, 6  # places in a `call` event


class UncountedCalls:
    def __init__(self) -> None:
        self.events: list[list[Any]] = []
        self.source: Any = None

    def fill_in(self, samples: int, batches: int) -> None:
        events, self.events, source = self.events, [], self.source
        source.fetches_in_graph |= batches > 0
        if not source.fetches_in_graph:
            return
        steps = batches // source.fetches_per_step if source.fetches_per_step else len(events)
        source.usual_samples, sample_shares = share(samples, len(events), source.usual_samples)
        source.usual_steps, step_shares = share(steps, len(events), source.usual_steps)
        for event, given, count in zip(events, sample_shares, step_shares):
            event[_GIVEN], event[_STEPS] = given or event[_GIVEN] or 0, max(count, 1)


def share(total: int, calls: int, usual: int) -> tuple[int, list[int]]:
    """A call's usual amount from now on, and each call's share of the total."""
    rest = total - usual * (calls - 1)
    if 0 < rest < usual:
        return usual, [usual] * (calls - 1) + [rest]  # an epoch's last batch
    return total // calls, [(total + at) // calls for at in range(calls)]
