"""The report in a terminal."""

import textwrap

from expt.analysis.results import SweepResult
from expt.report import outline
from expt.report.console import explain, say, show
from expt.report.outline import Grid

_STYLES = {"best": "bold green", "tied": "green", "failed": "red", "cancelled": "yellow"}
_FEW = 6
_TUNING_ROWS = 6


def report(result: SweepResult) -> None:
    content = outline.of(result, _TUNING_ROWS if result.tuning else None)
    say(content.title, "bold")
    for ranking in content.rankings:
        say(f"\n{ranking.table.title}", "bold")
        show(ranking.table, [_STYLES.get(outline.standing(one), "") for one in ranking.results])
        if ranking.details.rows:
            show(_turned(ranking.details) if len(ranking.details.rows) <= _FEW else ranking.details)
        for extra in ranking.extras if len(ranking.extras) <= _FEW else ():
            say(extra.title, "bold")
            show(extra)
        for problem in ranking.problems:
            say(textwrap.indent(problem, "    ").lstrip(), "red")
    for sentence in content.effects[: 2 * _FEW]:
        explain(sentence)
    for finding, trials in content.findings:
        explain(f"{finding.code} ({trials}): {finding.message}. Try {finding.advice}", "yellow")
    for note in content.notes:
        explain(note, "dim")
    if content.tuning:
        explain(f"\n{content.tuning}", "bold")


def _turned(grid: Grid) -> Grid:
    """With a column for each trial."""
    header, *rows = map(list, zip(grid.header, *grid.rows, strict=True))
    return Grid(grid.title, ["", *(f"#{label}" for label in header[1:])], rows)
