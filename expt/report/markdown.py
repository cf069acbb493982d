"""The report as Markdown."""

import re
import textwrap
from collections.abc import Sequence

from expt.analysis.summary.results import SweepResult
from expt.report import doubts, explained, outline
from expt.report.answer import Answer
from expt.report.outline import TextTable
from expt.report.words import printable
from expt.store.explanations import Explanation


def render(result: SweepResult, explanations: Sequence[Explanation] = ()) -> str:
    content = outline.build(result, explanations)
    blocks = [f"# {escaped(content.title)}", *answer_blocks(content.answer)]
    blocks += [escaped(content.tuning)] if content.tuning else []
    for ranking in content.rankings:
        blocks += [f"## {ranking.table.title}", _table(ranking.table), _table(ranking.details)]
        blocks.append(escaped(ranking.shared))
        blocks += [f"{escaped(extra.title)}\n\n{_table(extra)}" for extra in ranking.extras]
        blocks.append(_list(ranking.problems))
    for section in explained.sections(result, explanations):
        blocks += [f"## {explained.TITLE}", escaped(section.sentence), escaped(section.legend)]
        blocks += [*map(_table, section.tables), _list([*section.remarks, *section.notes])]
    findings = [doubts.finding_sentence(*pair) for pair in content.findings]
    for title, items in (
        ("Effects", content.effects),
        ("Findings", findings),
        ("Notes", content.notes),
    ):
        if items:
            blocks += [f"## {title}", _list(items)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def answer_blocks(answer: Answer) -> list[str]:
    """Return the paragraphs of a conclusion, which is also the sweep's description in MLflow."""
    blocks = []
    for statement in answer.statements:
        blocks.append(f"**{escaped(statement.sentence)}**")
        if statement.reason:
            blocks.append(escaped(statement.reason))
        if statement.command:
            blocks += ["Apply it:", textwrap.indent(printable(statement.command), "    ")]
        if statement is answer.lead:
            blocks += [f"**Warning:** {escaped(warning)}" for warning in answer.first_warnings]
    return blocks


def escaped(content: str) -> str:
    """Return text that Markdown shows as it is, on one line.

    Every dialect takes a backslash before its own marks. The rest become character references.
    """
    safe = printable(content).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    safe = re.sub(r"[\\`*\[\]|]|^#|(?<!\w)_|_(?!\w)", r"\\\g<0>", safe)
    # These begin a formula, struck text, a mention and an emoji.
    safe = re.sub(r"[$~@]|:(?=[\w+-]+:)", lambda mark: f"&#{ord(mark[0])};", safe)
    return safe.replace("\n", " / ")


def _list(items: list[str]) -> str:
    return "\n".join(f"- {escaped(item)}" for item in items)


def _table(grid: TextTable) -> str:
    sides = [":--" if n < grid.labels else "--:" for n in range(len(grid.header))]
    rows = [list(map(escaped, grid.header)), sides, *(list(map(escaped, row)) for row in grid.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if grid.rows else ""
