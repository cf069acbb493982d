"""What `expt extend` means for a sweep's comparisons, and what the report says of it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from expt.analysis.inference import statistics
from expt.analysis.summary.trial import TrialResult
from expt.notes import Note
from expt.store.records import Extension, LaunchRecord, Status, Sweep


def split_later_failures(
    sweep: Sweep, trial: int, records: Sequence[LaunchRecord]
) -> tuple[list[LaunchRecord], list[LaunchRecord]]:
    """Return a trial's launches less the failures that came after it had finished, and those.

    What fails days later is seldom the trial's settings: the data has moved, or the script broke.
    """
    later = _first_later_round(sweep, trial)
    kept, failed = list[LaunchRecord](), list[LaunchRecord]()
    is_finished = has_finished(sweep, trial, records)
    for record in records:
        is_left_out = is_finished and record.status == Status.FAILED and record.key.repeat >= later
        (failed if is_left_out else kept).append(record)
    return kept, failed


def has_finished(sweep: Sweep, trial: int, records: Sequence[LaunchRecord]) -> bool:
    """Return whether a trial was extended after it had got a figure with no failure."""
    later = _first_later_round(sweep, trial)
    own = [record for record in records if record.key.repeat < later]
    is_sound = all(record.status != Status.FAILED for record in own)
    return later < math.inf and is_sound and any(record.throughput for record in own)


def _first_later_round(sweep: Sweep, trial: int) -> float:
    """Return the first round that an extension gave a trial which existed before it."""
    again = (x for x in sweep.extensions if trial in x.rounds and trial not in x.anchors)
    return next((extension.first_round for extension in again), math.inf)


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
        for anchor in sorted(
            {n for n in extension.anchors.values() if n in by_index and n is not None}
        ):
            yield _drift(extension, by_index[anchor])
        if extension.changes:
            changes = "; ".join(extension.changes)
            yield Note.warning(
                "changed_since",
                f"the launches added on {when} may not compare with the rest: {changes}.",
            )
    if spared := [result for result in results if result.failed_later]:
        others = f" and {len(spared) - 1} more" if len(spared) > 1 else ""
        yield Note.warning(
            "added_launches_failed",
            f"launches that were added to {spared[0].trial.name}{others} failed "
            f"({spared[0].failed_later[0].cause}). The earlier results stand. "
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
