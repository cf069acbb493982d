"""A stored explanation as a section of the sweep's report."""

from collections.abc import Sequence
from dataclasses import dataclass

from expt.analysis.summary.results import SweepResult
from expt.report import doubts, explanation
from expt.report.outline import TextTable
from expt.store.explanations import Explanation

TITLE = "Where the time goes"


@dataclass(frozen=True)
class Section:
    """What `expt explain` printed, less the findings, which the report lists with the others."""

    sentence: str
    legend: str
    """Which trials the tables call A and B."""
    tables: list[TextTable]
    remarks: list[str]
    notes: list[str]


def sections(result: SweepResult, explanations: Sequence[Explanation]) -> list[Section]:
    rows = doubts.row_numbers(result)
    return [_section(found, rows) for found in explanations]


def _section(found: Explanation, rows: dict[int, int]) -> Section:
    legend, remarks, traces = [], [], []
    for label, trial in zip("AB", found.trials, strict=False):
        row = f" (#{rows[trial.index]})" if trial.index in rows else ""
        legend.append(f"{label} is {trial.name}{row}")
        tried = [x for x in found.advice if x.trial == trial.name and x.verdict != "untried"]
        said = (*explanation.remarks(trial), *map(explanation.verdict, tried))
        remarks += [f"{label}: {sentence}" for sentence in said]
        traces += [f"Trace of {label}, in the sweep's folder: {path}" for path in trial.traces]
    tables = explanation.tables(found)
    return Section(
        found.sentence, f"{'; '.join(legend)}.", tables, remarks, [*found.notes, *traces]
    )
