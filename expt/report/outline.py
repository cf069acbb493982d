"""A sweep's report as a list of blocks, in the order that every form shows them."""

import shlex
from collections.abc import Iterator, Sequence

from expt.analysis.decision import effects
from expt.analysis.inference.rounds import DECIDED_LOSS
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.report import answer, doubts, explanation, ranking, runs, scaling
from expt.report.answer import Answer
from expt.report.blocks import Block, Command, Group, Heading, Items, Paragraph, Picture, Table
from expt.report.words import count
from expt.store.explanations import Explanation
from expt.store.records import Status

_BRIEF_ROWS, _BRIEF_EFFECTS = 6, 12
_MOST_WARNINGS = 6
"""How many warnings stand beside the conclusion. The rest go with the notes."""
_UNDECIDED = (
    f"An undecided trial may be as fast as the best, or over {DECIDED_LOSS:.0%} slower. "
    "More measure.repeats would tell, which `expt extend` adds."
)
_RED_BARS = (
    "A red bar is a trial with a failed launch. It is not ranked, as its other launches may be "
    "the lucky ones."
)


def build(
    result: SweepResult,
    explanations: Sequence[Explanation] = (),
    folder: str | None = None,
    *,
    brief: bool = False,
) -> list[Block]:
    """Return the report. Trials are numbered by rank through all of it.

    `folder` is how commands name the sweep. A `brief` report suits a terminal: it leaves out the
    profiles and a search's slower trials.
    """
    numbers, opening = doubts.row_numbers(result), answer.build(result, explanations, folder)
    baselines = {statement.facts.baseline.trial.index for statement in opening.statements}
    launches = sum(len(one.every_launch) for one in result.trials)
    size = f"{count(len(result.trials), 'trial')}, {count(launches, 'launch')}"
    lead = scaling.blocks(result.scaling, opening.warnings) if result.scaling else None
    report = [*(lead or conclusions(opening)), Heading(f"Sweep {result.sweep.id}: {size}", level=1)]
    if not brief:
        command = shlex.join(["expt", *result.sweep.command])
        report.append(Command("The sweep was", command, "quiet"))
    if result.tuning and result.best():
        report.append(Paragraph(answer.tuning_sentence(result)))
    groups = [_leading(group, result) if brief else group for group in result.rankings()]
    for group in groups:
        report += ranking.blocks(group, numbers, baselines, result, brief=brief)
    if explanations and not brief:
        report.append(Heading("Where the time goes"))
        report += [
            x for found in explanations for x in explanation.in_report(found, result.sweep, numbers)
        ]
    shown = [one for group in groups for one in group]
    mattered = effects.find(result)[: _BRIEF_EFFECTS if brief else None]
    findings = [
        Paragraph(f"({who}): {x.message}.{x.advice and ' Try'}", "advice", x.code, x.advice)
        for x, who in doubts.findings(result, shown, doubts=False)
    ]
    notes = [*opening.warnings[_MOST_WARNINGS:], *_notes(result, shown)]
    return [
        *report,
        Items("Which setting mattered", [Paragraph(effect.sentence) for effect in mattered]),
        Items("Findings", findings),
        Items("Notes", [Paragraph(note, "quiet") for note in notes]),
        *runs.blocks(result.runs),
    ]


def page(
    result: SweepResult, pictures: Sequence[Picture], explanations: Sequence[Explanation] = ()
) -> list[Block]:
    """Return the report, followed by its pictures and the sweep's environment."""
    report = build(result, explanations)
    if pictures:
        report.append(Heading("Pictures"))
        if any(one.values and one.status == Status.FAILED for one in result.trials):
            report.append(Paragraph(_RED_BARS, "quiet"))
    environment = Table("", ["", ""], [*map(list, result.environment().items())], labels=2)
    return [*report, *pictures, Heading("Environment"), environment]


def conclusions(opening: Answer) -> Iterator[Block]:
    """Yield the conclusion with the reasons to distrust it, then those of other workloads."""
    warnings = opening.warnings[:_MOST_WARNINGS]
    if more := len(opening.warnings) - len(warnings):
        warnings.append(f"The report's notes have {more:,} more.")
    for statement in opening.statements:
        said: list[Block] = [Paragraph(statement.sentence, "strong")]
        if statement.reason:
            said.append(Paragraph(statement.reason))
        if statement.command:
            said.append(Command("Apply it:", statement.command))
        if statement is opening.lead:
            said += [Paragraph(text, "warning", "Warning:") for text in warnings]
        yield Group(said, f"conclusion {statement.facts.outcome}")


def _leading(group: list[TrialResult], result: SweepResult) -> list[TrialResult]:
    """Return a search's first rows, its winner, its defaults and its failures; or a whole grid."""
    if not result.tuning:
        return group
    pinned, rest = (result.tuning.stock, result.tuning.winner), group[_BRIEF_ROWS:]
    return group[:_BRIEF_ROWS] + [one for one in rest if one in pinned or ranking.has_error(one)]


def _notes(result: SweepResult, shown: Sequence[TrialResult]) -> Iterator[str]:
    """Yield the sweep's notes that are no warnings, and those on what the tables show."""
    yield from (note.text for note in result.notes if not note.casts_doubt)
    if left_out := len(result.trials) - len(shown):
        yield f"report.html has {count(left_out, 'more trial')}."
    if any(one.undecided for one in shown) and not result.tuning:
        yield _UNDECIDED
    reasons = dict.fromkeys(one.bandwidth_missing for one in shown if _expects_traffic(one))
    yield from (f"Memory traffic was not counted: {reason}." for reason in reasons if reason)


def _expects_traffic(result: TrialResult) -> bool:
    """Return whether a reader would look for counted memory traffic in this trial."""
    asked = result.trial.config.bandwidth
    return bool("modelled_gb_per_s" in result.metrics or asked.read or asked.write)
