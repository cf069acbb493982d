"""Which trial a user means by a row's number, a name, `best` or `baseline`."""

from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult, missed_limits, nearest_defaults
from expt.errors import BadInput, suggest
from expt.store.records import Status

BEST, BASELINE = "best", "baseline"

_MOST_NAMES = 20


def choose(result: SweepResult, wanted: str) -> TrialResult:
    """Return the trial that `wanted` names, whether or not it ran. Raises BadInput if none."""
    if wanted == BEST:
        return _best(result)
    if wanted == BASELINE:
        return baseline(result)
    ranked = rows(result)
    if wanted.isdecimal() and len(wanted) < 10:
        if not 1 <= int(wanted) <= len(ranked):
            raise BadInput(f"There is no trial {wanted}: the ranking has rows 1 to {len(ranked)}.")
        return ranked[int(wanted) - 1]
    by_name = {result.sweep.short_name(one.trial.index): one for one in reversed(ranked)}
    by_name |= {one.trial.name: one for one in reversed(ranked)}
    if wanted in by_name:
        return by_name[wanted]
    names = [BEST, BASELINE, *(one.trial.name for one in ranked[:_MOST_NAMES])]
    raise BadInput(
        f"There is no trial {wanted!r}. Give a row's number in `expt report`, or a name. "
        f"{suggest(wanted, names)}"
    )


def require_measured(one: TrialResult) -> None:
    """Raise BadInput if the trial failed, or has no throughput yet."""
    if one.status == Status.FAILED:
        raise BadInput(f"The trial {one.trial.name} failed: {one.cause}. Choose another.")
    if not one.values:
        raise BadInput(
            f"The trial {one.trial.name} has not been measured. "
            "Choose another, or finish the sweep with `expt resume`."
        )


def rows(result: SweepResult) -> list[TrialResult]:
    """Return the trials in the order in which a report numbers them, from 1."""
    return [one for ranking in result.rankings() for one in ranking]


def baseline(result: SweepResult) -> TrialResult:
    """Return the trial that gains are measured against.

    It is a search's stock trial, else the first of the trials nearest the defaults among those
    that are ranked with the best.
    """
    if result.tuning:
        return result.tuning.stock
    best = result.best()
    with_best = (ranking for ranking in result.rankings() if ranking[0] is best)
    return nearest_defaults(next(with_best, result.trials))


def _best(result: SweepResult) -> TrialResult:
    if best := result.best():
        return best
    if result.tuning and not result.tuning.is_over:
        why = "its search is unfinished. Finish it with `expt resume`, or name a trial"
    elif missed := missed_limits(result.trials):
        why = f"none that ran met {missed}. Name a trial to use it anyway"
    else:
        why = "its trials failed or have not run. See `expt report`"
    raise BadInput(f"Sweep {result.sweep.id} has no best trial: {why}.")
