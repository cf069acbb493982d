"""Which launches a sweep still needs. It follows from what is stored, so any job can resume."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import geometric_mean

from expt.analysis.inference import statistics
from expt.analysis.inference.rounds import Sample
from expt.analysis.scheduling import stopping
from expt.config.schema import Trial
from expt.store.records import LaunchKey, LaunchRecord, SearchState, Sweep, Weighing

History = Mapping[int, Sequence[LaunchRecord]]
Varied = Mapping[str, str]

_FAILURES_BEFORE_GIVING_UP = 2
_WEIGHT_OF_A_ROUND = 3
"""In turns, against a pair of launches that ran apart."""


def by_trial(records: Iterable[LaunchRecord]) -> defaultdict[int, list[LaunchRecord]]:
    """Return the records grouped by their trial's index."""
    history = defaultdict(list)
    for record in records:
        history[record.key.trial].append(record)
    return history


def throughputs(records: Iterable[LaunchRecord]) -> list[float]:
    """Return the throughputs of the launches that succeeded."""
    return [record.throughput for record in records if record.throughput]


def counted(records: Sequence[LaunchRecord]) -> list[LaunchRecord]:
    """Return the launches that a trial's figures come from: a confirmation's replace a search's."""
    return [record for record in records if record.key.phase == "confirm"] or list(records)


def is_tight(records: Sequence[LaunchRecord], tolerance: float) -> bool:
    """Return whether the launches have reached `measure.tolerance`."""
    rounding = Sample.from_records(records).rounding
    return statistics.is_tight(throughputs(records), tolerance, rounding)


def is_hopeless(records: Sequence[LaunchRecord]) -> bool:
    """Return whether a trial has only ever failed, and so is not worth its other launches."""
    return len(records) >= _FAILURES_BEFORE_GIVING_UP and not any(x.throughput for x in records)


def missing(trial: Trial, records: Sequence[LaunchRecord]) -> list[int]:
    """Return the numbers of the repeats that a trial needs, going by its own launches."""
    measure, done = trial.config.measure, {record.key.repeat for record in records}
    if is_hopeless(records):
        return []
    if lacking := [repeat for repeat in range(measure.repeats) if repeat not in done]:
        return lacking
    if not measure.tolerance or len(done) >= measure.max_repeats:
        return []
    # Two launches agree by chance too often to stop on.
    if len(done) > 2 and is_tight(records, measure.tolerance):
        return []
    first_unused = min(set(range(len(done) + 1)) - done)
    return [first_unused]


def phase(history: History, name: str) -> dict[int, list[LaunchRecord]]:
    """Return the launches of one phase, for each trial that has any."""
    found = {n: [r for r in records if r.key.phase == name] for n, records in history.items()}
    return {n: records for n, records in sorted(found.items()) if records}


def rounds_of(
    history: History, pair: Sequence[int], numbers: Sequence[int]
) -> list[tuple[LaunchRecord, LaunchRecord]]:
    """Return two trials' launches in those of the rounds in which both have a figure."""
    first, second = ({x.key.repeat: x for x in history.get(n, ()) if x.throughput} for n in pair)
    return [(first[n], second[n]) for n in numbers if n in first and n in second]


def ratio_in(history: History, pair: Sequence[int], numbers: Sequence[int]) -> float | None:
    """Return the first trial's throughput over the second's in these rounds."""
    rounds = rounds_of(history, pair, numbers)
    ratios = [(a.throughput or 0.0) / (b.throughput or 1.0) for a, b in rounds]
    return geometric_mean(ratios) if ratios else None


def weighed(sweep: Sweep, history: History, weighing: Weighing) -> dict[str, float]:
    """Return, by key, the leader's throughput over its own without that change.

    One round may be off by more than a change gains, so the search's launches count too, wherever
    two of its trials differ in that change alone.
    """
    searched = {n: throughputs(runs) for n, runs in phase(history, "search").items()}
    speeds = [(sweep.trials[n].varied, geometric_mean(x)) for n, x in searched.items() if x]
    found = {}
    for key, other in weighing.without.items():
        if ratio := ratio_in(history, [weighing.trial, other], [weighing.round]):
            apart = twin_ratios(
                speeds, sweep.trials[other].varied, sweep.trials[weighing.trial].varied
            )
            found[key] = geometric_mean([ratio] * _WEIGHT_OF_A_ROUND + apart)
    return found


def twin_ratios(
    speeds: Iterable[tuple[Varied, float]], before: Varied, after: Varied
) -> list[float]:
    """Return the gain in each pair of trials that differ just as `before` and `after` do."""
    by_values = {frozenset(varied.items()): speed for varied, speed in speeds}
    added, removed = after.items() - before.items(), before.items() - after.items()
    twins = ((values, values - added | removed) for values in by_values if added <= values)
    return [by_values[x] / by_values[twin] for x, twin in twins if twin in by_values]


def unfinished(search: SearchState, history: History) -> list[LaunchKey]:
    """Return the launches that a search has asked for, and that are still worth running."""
    done = {record.key for records in history.values() for record in records}
    waiting = (key for key in search.launches if key not in done)
    return [key for key in waiting if not is_hopeless(history.get(key.trial, ()))]


def due_launches(
    sweep: Sweep,
    history: History,
    search: SearchState | None = None,
    trials: Collection[int] | None = None,
) -> list[LaunchKey]:
    """Return the launches to run next, in order: a `search`'s, or else those of `trials`."""
    if sweep.extensions:
        return _due_in_extended(sweep, history, search, trials)
    if search:
        return unfinished(search, history)
    chosen = sweep.trials if trials is None else [sweep.trials[index] for index in trials]
    settled = stopping.settled(sweep, history, missing)
    unsettled = [trial for trial in chosen if trial.index not in settled]
    keys = [
        LaunchKey(trial.index, repeat)
        for trial in unsettled
        for repeat in missing(trial, history.get(trial.index, ()))
    ]
    keys += stopping.paired_launches(unsettled, history, keys)
    return in_rounds(keys, sweep.settings.measure.seed)


def _due_in_extended(
    sweep: Sweep, history: History, search: SearchState | None, trials: Collection[int] | None
) -> list[LaunchKey]:
    """Return what the sweep would lack if it had not been extended, and then the added rounds."""
    old = tuple(trial for trial in sweep.trials if not sweep.is_added_trial(trial.index))
    chosen = set(range(len(sweep.trials)) if trials is None else trials)
    every = (record for records in history.values() for record in records)
    earlier = by_trial(x for x in every if not sweep.is_added_round(x.key.repeat))
    old_chosen = [trial.index for trial in old if trial.index in chosen]
    keys = due_launches(replace(sweep, trials=old, extensions=()), earlier, search, old_chosen)
    added = []
    for index in sorted(chosen):
        records = history.get(index, ())
        lacking = set(sweep.added_rounds(index)) - {record.key.repeat for record in records}
        added += [LaunchKey(index, n) for n in lacking if not is_hopeless(counted(records))]
    added = in_rounds(added, sweep.settings.measure.seed)
    return keys + [replace(key, phase="confirm") if sweep.is_search else key for key in added]


def without_later_rounds(sweep: Sweep, keys: Sequence[LaunchKey]) -> list[LaunchKey]:
    """Return the launches, less those beyond `measure.repeats` that are not of the next round.

    That round's results may make them needless.
    """
    first = min((key.repeat for key in keys), default=0)
    return [
        key
        for key in keys
        if key.repeat == first or key.repeat < sweep.trials[key.trial].config.measure.repeats
    ]


def in_rounds(keys: Sequence[LaunchKey], seed: int) -> list[LaunchKey]:
    """Return the launches in shuffled rounds, so that drift hits all trials alike."""
    turns = defaultdict[int, int](int)
    order = {}
    for key in keys:
        turns[key.trial] += 1
        turn = turns[key.trial] if key.phase == "confirm" else key.repeat
        order[key] = turn, random.Random(f"{seed} {key.stem}").random()
    return sorted(keys, key=order.__getitem__)
