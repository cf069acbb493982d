"""The report as CSV: a row for each trial."""

import csv
import io

from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.report.words import printable


def render(result: SweepResult) -> str:
    rows = [row_of(one) for group in result.rankings() for one in group]
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({name: _without_formula(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def row_of(result: TrialResult) -> dict[str, object]:
    """Return a trial's cells by column name."""
    low, high = result.interval or (None, None)
    least, most = result.ratio_interval or (None, None)
    own = {
        "name": result.trial.name,
        "status": result.status,
        "unit": result.unit,
        "throughput": result.throughput,
        "throughput_low": low,
        "throughput_high": high,
        "ratio_to_best": result.ratio_to_best,
        "tied_with_best": result.tied_with_best,
        "launches": len(result.values),
        "affinity": result.verdict,
        "findings": " ".join(finding.code for finding in result.findings),
        "notes": " ".join(map(str, result.notes)),
        "error": result.error,
        "ratio_low": least,
        "ratio_high": most,
        "undecided": result.undecided,
    }
    resolved = {f"resolved.{name}": value for name, value in result.resolved.items()}
    metrics = {f"metrics.{name}": value for name, value in result.metrics.items()}
    return {**own, **result.trial.varied, **resolved, **metrics}


def _without_formula(value: object) -> object:
    """Return a cell, with a quote before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    is_number = value.removeprefix("-").replace(".", "", 1).isdigit()
    is_formula = value.lstrip().startswith(("=", "+", "-", "@")) and not is_number
    return f"'{printable(value)}" if is_formula else printable(value)
