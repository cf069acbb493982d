"""The report in a terminal."""

import textwrap
from collections.abc import Sequence

from expt.analysis.summary.results import SweepResult
from expt.report import doubts, outline
from expt.report.answer import Answer
from expt.report.console import console, print_line, print_wrapped, show
from expt.report.outline import Ranking, TextTable
from expt.store.explanations import Explanation

_STYLES = {"best": "bold green", "tied": "green", "failed": "red", "cancelled": "yellow"}
_FEW = 6
_TUNING_ROWS = 6


def report(
    result: SweepResult, explanations: Sequence[Explanation] = (), folder: str | None = None
) -> None:
    """Print the report. `folder` is how its commands name the sweep."""
    content = outline.build(result, explanations, _TUNING_ROWS if result.tuning else None, folder)
    _print_answer(content.answer)
    print_line(content.title, "bold")
    if content.tuning:
        print_wrapped(content.tuning)
    for ranking in content.rankings:
        print_line(f"\n{ranking.table.title}", "bold")
        styles = [_STYLES.get(outline.standing(one), "") for one in ranking.results]
        show(_verdict_in_view(ranking), styles)
        if details := ranking.details.rows:
            show(ranking.details.transposed() if len(details) <= _FEW else ranking.details)
        if ranking.shared:
            print_wrapped(f"{ranking.shared}\n", "dim")
        if len(ranking.extras) <= _FEW:
            for extra in ranking.extras:
                print_line(extra.title, "bold")
                show(extra)
        for problem in ranking.problems:
            print_line(textwrap.indent(problem, "    ").lstrip(), "red")
    for sentence in content.effects[: 2 * _FEW]:
        print_wrapped(sentence)
    for finding, trials in content.findings:
        print_wrapped(doubts.finding_sentence(finding, trials), "yellow")
    for note in content.notes:
        print_wrapped(note, "dim")


def _verdict_in_view(ranking: Ranking) -> TextTable:
    """Return the table. If the screen will split it, its figure and verdict follow the names."""
    table = ranking.table
    if sum(table.widths()) <= console().width:
        return table
    figures = range(table.labels, len(table.header))
    first = [n for n in figures if table.header[n] in (ranking.results[0].unit, "")]
    return table.with_columns([*range(table.labels), *dict.fromkeys([*first, *figures])])


def _print_answer(answer: Answer) -> None:
    """Print the conclusion with the reasons to distrust it, then those of other workloads."""
    for statement in answer.statements:
        print_wrapped(statement.sentence, "bold")
        if statement.reason:
            print_wrapped(statement.reason)
        if statement.command:
            print_line(f"Apply it: {statement.command}")
        for warning in answer.first_warnings if statement is answer.lead else ():
            print_wrapped(f"Warning: {warning}", "yellow")
        print_line()
