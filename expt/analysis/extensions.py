"""What `expt extend` means for a sweep's comparisons, and what the report says of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from expt.analysis import statistics
from expt.analysis.trial import TrialResult
from expt.store.records import Extension, Sweep


def with_anchors(sweep: Sweep, results: Sequence[TrialResult]) -> list[TrialResult]:
    """Return the results, each added trial with the sample of the old one that ran beside it."""
    by_index = {result.trial.index: result for result in results}
    for extension in sweep.extensions:
        for index, anchor in extension.anchors.items():
            if index in by_index and anchor in by_index:
                by_index[index] = replace(by_index[index], anchor=by_index[anchor].sample)
    return list(by_index.values())


def notes(sweep: Sweep, results: Sequence[TrialResult]) -> Iterator[str]:
    """Yield the notes on each extension: how it is compared, the drift, and what had changed."""
    by_index = {result.trial.index: result for result in results}
    for extension in sweep.extensions:
        when = f"{datetime.fromtimestamp(extension.created):%Y-%m-%d %H:%M}"
        added = f"{' '.join(extension.overrides)} was added on {when}"
        if extension.anchors:
            yield f"{added}. Its launches were not interleaved with the earlier ones."
        else:
            yield f"{added}, as further rounds that were not interleaved with the earlier ones."
        for anchor in sorted(
            {n for n in extension.anchors.values() if n in by_index and n is not None}
        ):
            yield _drift(extension, by_index[anchor])
        if extension.changes:
            changes = "; ".join(extension.changes)
            yield f"warning: the launches added on {when} may not compare with the rest: {changes}."


def _drift(extension: Extension, anchor: TrialResult) -> str:
    sample, first = anchor.sample, extension.first_round
    earlier = sample.within(range(first))
    again = sample.within(range(first, first + extension.rounds[anchor.trial.index]))
    if min(len(earlier.launches), len(again.launches)) < 2:
        return (
            f"warning: {anchor.trial.name} has too few launches beside the added trials, or before "
            "them, to tell the machine's drift from a gain."
        )
    ratio, (low, high) = statistics.difference(again.estimate, earlier.estimate).ratio()
    return (
        f"{anchor.trial.name} was measured again beside them, at {ratio:.2f} of its earlier "
        f"throughput ({low:.2f}–{high:.2f}). The ratios go through it, and so are free of that "
        "drift; the throughputs are not."
    )
