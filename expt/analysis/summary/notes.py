"""The notes that a report prints beside a sweep's numbers."""

from collections import Counter
from collections.abc import Iterator, Sequence

from expt.analysis.scheduling import eligibility, schedule
from expt.analysis.summary.trial import TrialResult, first_names, trial_names
from expt.errors import FailureKind
from expt.hardware.topology import grouped
from expt.notes import Note
from expt.store.records import Interleaving, LaunchRecord, SearchState, Sweep
from expt.workloads.base import LONG_RUN_SECONDS

ROUNDING_ADVICE = "Have the program print more digits, or time longer steps."
_MOST_PATHS, _MOST_SETTINGS = 4, 6


def sweep_notes(sweep: Sweep, groups: Sequence[Sequence[TrialResult]]) -> tuple[Note, ...]:
    """Return each note once. A group holds the trials that are ranked together."""
    results = sorted((one for group in groups for one in group), key=lambda one: one.trial.index)
    notes = [*sweep.notes, *(note for result in results for note in result.notes)]
    for group in groups:
        ran = [result for result in group if result.values]
        for alike in grouped(ran, lambda result: result.trial.config.placement.nodes):
            if len({result.hosts for result in alike}) > 1:
                hosts = ", ".join(sorted({host for result in alike for host in result.hosts}))
                text = f"Compared trials ran on different nodes: {hosts}."
                notes.append(Note.doubt("different_nodes", text))
    notes += [note for result in results for note in _caveats(result)]
    notes += _withheld_verdicts(results)
    notes += _on_turns(sweep, results)
    notes += _on_discarded_writes(sweep, results)
    return tuple(dict.fromkeys(notes))


def _withheld_verdicts(results: Sequence[TrialResult]) -> Iterator[Note]:
    """Yield a note for each reason that kept trials from a verdict."""
    late = [result for result in results if result.over_latency_limit]
    if unmeasured := [result for result in late if eligibility.p99_ms(result.counted) is None]:
        yield Note.doubt(
            "no_p99",
            f"No p99 was measured for {trial_names(unmeasured)}, so tune.max_latency_ms is not "
            "met. A p99 needs 100 timed steps in every launch (measure.min_steps), and a command "
            "has none.",
        )
    if rounded := [result for result in results if result.tied_by_rounding]:
        yield Note.doubt(
            "tied_by_rounding",
            f"Rounding in the program's output could explain the gap between the best and "
            f"{trial_names(rounded)}, so it counts as a tie. {ROUNDING_ADVICE}",
        )


def _on_turns(sweep: Sweep, results: Sequence[TrialResult]) -> Iterator[Note]:
    """Yield the notes that say whether compared launches took turns, and why not."""
    ways = [(one, x.interleaving) for one in results for x in one.counted if x.throughput]
    ways = [(one, way) for one, way in ways if way.turns or way.left_out]
    if len({one.trial.index for one, _ in ways}) < 2:
        return
    if in_turns := sum(bool(way.turns) for _, way in ways):
        which = "The launches" if in_turns == len(ways) else f"{in_turns} of {len(ways)} launches"
        yield Note(
            "turns",
            f"{which} took turns with others of their round, which cancels the machine's drift.",
        )
    for alike in grouped(ways, lambda pair: pair[1].left_out):
        if reason := alike[0][1].left_out:
            if len(alike) == len(ways):
                yield Note("no_turns", f"Each launch ran by itself, without turns: {reason}.")
            else:
                some = "1 launch" if len(alike) == 1 else f"{len(alike)} launches"
                yield Note(
                    "no_turns",
                    f"{some} ran without turns, of {_trials_in(sweep, alike)}: {reason}.",
                )
    if busy := [pair for pair in ways if pair[1].worked_while_waiting]:
        yield Note.doubt(
            "busy_between_turns",
            f"Launches of {_trials_in(sweep, busy)} worked while waiting for their turns. "
            "They may read too fast, and the others too slow. Use measure.interleave=auto.",
        )


def _on_discarded_writes(sweep: Sweep, results: Sequence[TrialResult]) -> Iterator[Note]:
    """Yield one line that names what rehearsals would have changed, the commonest first."""
    counts = Counter(path for one in results for x in one.launches for path in x.discarded_writes)
    shown = [
        path.removeprefix(f"{sweep.directory}/") for path, _ in counts.most_common(_MOST_PATHS)
    ]
    if shown:
        more = f", and {len(counts) - len(shown)} more" if len(counts) > len(shown) else ""
        yield Note("discarded_writes", f"Discarded writes to {', '.join(shown)}{more}.")


def _trials_in(sweep: Sweep, ways: Sequence[tuple[TrialResult, Interleaving]]) -> str:
    return first_names(list(dict.fromkeys(sweep.short_name(one.trial.index) for one, _ in ways)))


def _ran_long(launch: LaunchRecord) -> bool:
    timed_out = launch.failure is not None and launch.failure.kind == FailureKind.TIMEOUT
    return timed_out or launch.seconds > LONG_RUN_SECONDS


def _caveats(result: TrialResult) -> Iterator[Note]:
    """Yield the notes on how far one trial's figures can be trusted."""
    measure, workload = result.trial.config.measure, result.trial.config.workload
    if measure.tolerance:
        is_capped = len(result.launches) >= measure.max_repeats
        if is_capped and not schedule.is_tight(result.counted, measure.tolerance):
            yield Note.doubt(
                "loose_interval",
                f"{result.trial.name} reached measure.max_repeats before its tolerance.",
            )
        if result.sample.rounding > measure.tolerance / 2:
            yield Note(
                "rounded_output",
                "Rounding in the program's output may keep intervals wider than "
                f"measure.tolerance, however many launches there are. {ROUNDING_ADVICE}",
            )
    if (hint := workload.long_run_hint()) and any(map(_ran_long, result.launches)):
        yield Note("long_run", hint)
    sizes = {
        (len(x.ranks), x.resolved.get("cpus_per_rank")) for x in result.launches if x.throughput
    }
    if len(sizes) > 1:
        yield Note.doubt(
            "mixed_sizes",
            f"{result.trial.name} mixes launches of different sizes, from unlike nodes.",
        )
    if not (result.example and result.values):
        return
    seen = result.example.ranks[-1].observation
    if seen and not (seen.inter_op or seen.intra_op) and workload.TIMES_STEPS:
        yield Note(
            "unknown_threads",
            "Thread counts are unknown, since no pool was observed: TensorFlow ran no "
            "operation, or is too old to name its threads.",
        )
    if seen and seen.gpus_missing:
        yield Note("missing_gpu_readings", f"Some GPU readings are missing: {seen.gpus_missing}.")


def on_memory(sweep: Sweep, results: Sequence[TrialResult]) -> Iterator[Note]:
    """Yield a note if any trials are over the memory limit."""
    if over := [result for result in results if result.over_memory_limit]:
        peaks = [peak for result in over if (peak := eligibility.peak_bytes(result.counted))]
        held = f"held {min(peaks) / 1e6:,.0f} MB or more" if peaks else "had no memory measured"
        yield Note(
            "over_memory_limit",
            f"{trial_names(over, most=1)} {held}, which does not meet "
            f"tune.max_memory={sweep.settings.tune.max_memory}.",
        )


def on_search(sweep: Sweep, history: schedule.History, search: SearchState) -> Iterator[Note]:
    """Yield the notes on a search that is over."""
    if sweep.settings.tune.budget == "auto" and search.budget:
        yield Note(
            "auto_budget",
            f"tune.budget=auto came to {search.budget:,.0f} s, going by the first launch.",
        )
    # A framework's threads are searched as threading.intra_op, whether or not it uses OpenMP.
    if idle := [key for key in search.idle_keys if key != "threading.omp"]:
        yield Note(
            "idle_keys",
            f"The search stopped varying {', '.join(idle)}, which did not reach the workload.",
        )
    if search.untried and len(schedule.phase(history, "search")) > 1:
        more = len(search.untried) - _MOST_SETTINGS
        names = ", ".join(search.untried[:_MOST_SETTINGS]) + (
            f" and {more} more" if more > 0 else ""
        )
        yield Note.doubt("untried_settings", f"The search ended before it had tried {names}.")
    if any(race.verdict == "disturbed" for race in search.races) or search.was_busy:
        yield Note.doubt(
            "busy_search",
            "Others were using the cores, so threads and placement were left as typed: under load, "
            "fewer threads can win by far and then lose on an idle machine.",
        )
    winner = search.winner
    if winner not in (None, sweep.stock, *schedule.phase(history, "confirm")):
        yield Note.doubt(
            "unconfirmed_lead",
            f"tune.budget left no time to measure {sweep.trials[winner or 0].name} again, "
            "so its lead may be luck.",
        )
