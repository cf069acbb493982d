"""Gives calls the samples that they fetched inside their graphs.

Reading the graph's counter takes a few percent of a 10 ms step, so a run of calls of one source
shares one reading. Totals are exact, and so is each call's share while batches are of one size.
"""

from __future__ import annotations

from typing import Any


class UncountedCalls:
    def __init__(self) -> None:
        self.entries: list[list[Any]] = []
        """What `Link.add` returned for each call."""
        self.source: Any = None

    def fill_in(self, samples: int, batches: int) -> None:
        entries, self.entries, source = self.entries, [], self.source
        source.fetches_in_graph |= batches > 0
        if not source.fetches_in_graph:
            return
        steps = batches // source.fetches_per_step if source.fetches_per_step else len(entries)
        source.usual_samples, sample_shares = share(samples, len(entries), source.usual_samples)
        source.usual_steps, step_shares = share(steps, len(entries), source.usual_steps)
        for entry, given, count in zip(entries, sample_shares, step_shares):
            call = entry[1]
            entry[1] = call._replace(given=given or call.given or 0, steps=count or 1)


def share(total: int, calls: int, usual: int) -> tuple[int, list[int]]:
    """A call's usual amount from now on, and each call's share of the total."""
    rest = total - usual * (calls - 1)
    if 0 < rest < usual:
        return usual, [usual] * (calls - 1) + [rest]  # an epoch's last batch
    return total // calls, [(total + at) // calls for at in range(calls)]
