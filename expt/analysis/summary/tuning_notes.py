"""The notes on `tune.max_memory`, and on what a finished search left undone."""

from collections.abc import Iterator, Sequence

from expt.analysis.scheduling import ceilings, schedule
from expt.analysis.summary.trial import TrialResult
from expt.store.records import SearchState, Sweep

_MOST_NAMES = 6


def on_memory(sweep: Sweep, results: Sequence[TrialResult]) -> Iterator[str]:
    """Yield a note if any trials are over the memory limit."""
    if over := [result for result in results if result.over_memory_limit]:
        peaks = [peak for result in over if (peak := ceilings.peak_bytes(result.counted))]
        held = f"held {min(peaks) / 1e6:,.0f} MB or more" if peaks else "had no memory measured"
        others = f" and {len(over) - 1} more" if len(over) > 1 else ""
        yield (
            f"{over[0].trial.name}{others} {held}, which does not meet "
            f"tune.max_memory={sweep.settings.tune.max_memory}."
        )


def on_search(sweep: Sweep, history: schedule.History, search: SearchState) -> Iterator[str]:
    """Yield the notes on a search that is over."""
    if sweep.settings.tune.budget == "auto" and search.budget:
        yield f"tune.budget=auto came to {search.budget:,.0f} s, going by the first launch."
    # A framework's threads are searched as threading.intra_op, whether or not it uses OpenMP.
    if idle := [key for key in search.idle_keys if key != "threading.omp"]:
        yield f"The search stopped varying {', '.join(idle)}, which did not reach the workload."
    if search.untried and len(schedule.phase(history, "search")) > 1:
        more = len(search.untried) - _MOST_NAMES
        names = ", ".join(search.untried[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
        yield f"The search ended before it had tried {names}."
    winner = search.winner
    if winner not in (None, sweep.stock, *schedule.phase(history, "confirm")):
        yield (
            f"tune.budget left no time to measure {sweep.trials[winner or 0].name} again, so its "
            "lead may be luck."
        )
