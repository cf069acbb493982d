"""The reasons to distrust a sweep, which a report puts beside its conclusion."""

from collections.abc import Iterator, Sequence

from expt import cpulist
from expt.analysis.decision import choosing, conclusion
from expt.analysis.findings.evidence import Finding
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.hardware.topology import grouped
from expt.report.words import count
from expt.store.records import Status

_LONGEST_LIST = 40
_ENOUGH_LAUNCHES = 3


def row_numbers(result: SweepResult) -> dict[int, int]:
    """Return each trial's number in the report, by its index."""
    return {one.trial.index: row for row, one in enumerate(choosing.rows(result), 1)}


def findings(
    result: SweepResult, trials: Sequence[TrialResult], *, doubts: bool
) -> list[tuple[Finding, str]]:
    """Return the trials' findings that cast doubt, or the others: each once, with who has it."""
    numbers, best = row_numbers(result), result.best()
    pairs = [
        (finding, numbers[one.trial.index])
        for one in trials
        for finding in one.findings
        if conclusion.casts_doubt(finding, of_the_best=one is best) == doubts
    ]
    listed = []
    for same in grouped(pairs, lambda pair: (pair[0].code, pair[0].subject)):
        others = cpulist.render(n for _, n in same[1:])
        likewise = f"#{others}" if len(others) <= _LONGEST_LIST else f"{len(same) - 1} others"
        finding, first = same[0]
        listed.append((finding, f"#{first}, and likewise {likewise}" if others else f"#{first}"))
    return listed


def warnings(result: SweepResult) -> list[str]:
    """Return every reason to distrust the sweep, the gravest first."""
    doubtful = findings(result, choosing.rows(result), doubts=True)
    return [
        *_missing(result),
        *_few_launches(result),
        *(f"{finding.code} ({trials}): {finding.sentence}" for finding, trials in doubtful),
        *(note.text for note in result.notes if note.casts_doubt),
    ]


def _missing(result: SweepResult) -> Iterator[str]:
    """Yield a sentence on launches that have not run, and one on trials that failed."""
    if result.status == Status.RUNNING:
        yield "The sweep is still running, so this may change."
    elif not result.is_complete:
        yield "Launches are missing, so this may change. expt status says which."
    numbers = row_numbers(result)
    if failed := [numbers[one.trial.index] for one in result.trials if one.status == Status.FAILED]:
        rows = cpulist.render(failed)
        which = f" (#{rows})" if len(rows) <= _LONGEST_LIST else ""
        yield f"{count(len(failed), 'trial')} failed{which}, and took no part in the ranking."


def _few_launches(result: SweepResult) -> Iterator[str]:
    """Yield a sentence if the best has too few launches, unless the conclusion says so."""
    best = result.best()
    if result.tuning and (result.tuning.is_undecided or result.tuning.is_raced):
        return
    if best and result.is_complete and len(best.values) < _ENOUGH_LAUNCHES:
        says = "says nothing" if len(best.values) == 1 else "say little"
        launches = "One launch" if len(best.values) == 1 else "Two launches"
        yield f"{launches} {says} about a trial's noise. Use measure.repeats=5."
