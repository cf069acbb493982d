"""What `expt extend` means for a sweep's comparisons, and what the report says of it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from expt.analysis.inference import statistics
from expt.analysis.summary.trial import TrialResult, trial_names
from expt.notes import Note
from expt.store.records import Extension, LaunchRecord, Status, Sweep


def first_round_after_finishing(sweep: Sweep, trial: int, records: Sequence[LaunchRecord]) -> float:
    """Return the first round that was added to a trial once it had a figure and no failure.

    It is infinity if there is none. A failure from that round on does not fail the trial: what
    fails days later is seldom its settings. The data has moved, or the script broke.
    """
    again = (x for x in sweep.extensions if trial in x.rounds and trial not in x.anchors)
    first = next((extension.first_round for extension in again), math.inf)
    before = [record for record in records if record.key.repeat < first]
    has_failed = any(record.status == Status.FAILED for record in before)
    return first if not has_failed and any(record.throughput for record in before) else math.inf


def with_anchors(sweep: Sweep, results: Sequence[TrialResult]) -> list[TrialResult]:
    """Return the results, each added trial with the sample of the old one that ran beside it."""
    by_index = {result.trial.index: result for result in results}
    for extension in sweep.extensions:
        for index, anchor in extension.anchors.items():
            if index in by_index and anchor in by_index:
                by_index[index] = replace(by_index[index], anchor=by_index[anchor].sample)
    return list(by_index.values())


def notes(sweep: Sweep, results: Sequence[TrialResult]) -> Iterator[Note]:
    """Yield the notes on each extension: how it is compared, the drift, and what had changed."""
    by_index = {result.trial.index: result for result in results}
    for extension in sweep.extensions:
        when = f"{datetime.fromtimestamp(extension.created):%Y-%m-%d %H:%M}"
        added = f"{' '.join(extension.overrides)} was added on {when}"
        how = ". Its launches" if extension.anchors else ", as further rounds that"
        yield Note("extended", f"{added}{how} were not interleaved with the earlier ones.")
        for anchor in sorted(by_index.keys() & extension.anchors.values()):
            yield _drift(extension, by_index[anchor])
        if extension.changes:
            changes = "; ".join(extension.changes)
            yield Note.warning(
                "changed_since",
                f"the launches added on {when} may not compare with the rest: {changes}.",
            )
    if failed := [result for result in results if result.failed_later]:
        yield Note.warning(
            "added_launches_failed",
            f"launches that were added to {trial_names(failed, most=1)} failed "
            f"({failed[0].failed_later[0].cause}). The earlier results stand. "
            "`expt resume --retry` runs the failed launches again.",
        )


def _drift(extension: Extension, anchor: TrialResult) -> Note:
    sample, first = anchor.sample, extension.first_round
    earlier = sample.within(range(first))
    again = sample.within(range(first, first + extension.rounds[anchor.trial.index]))
    if min(len(earlier.launches), len(again.launches)) < 2:
        return Note.warning(
            "unknown_drift",
            f"{anchor.trial.name} has too few launches beside the added trials, or before "
            "them, to tell the machine's drift from a gain.",
        )
    ratio, (low, high) = statistics.difference(again.estimate, earlier.estimate).ratio()
    return Note(
        "drift",
        f"{anchor.trial.name} was measured again beside them, at {ratio:.2f} of its earlier "
        f"throughput ({low:.2f}–{high:.2f}). The ratios go through it, and so are free of that "
        "drift; the throughputs are not.",
    )
