"""A sweep's real jobs, each beside its forecast."""

from collections.abc import Iterator, Sequence

from expt.analysis.runs import FAILED, OK, RUNNING, Run
from expt.report.blocks import Block, Heading, Paragraph
from expt.report.words import clock_time, number


def blocks(runs: Sequence[Run]) -> Iterator[Block]:
    if runs:
        yield Heading("Real jobs")
    for run in runs:
        yield Paragraph(f"{_state(run)}{_pace(run)}{_verdict(run)}", label=f"{run.id}:")
        for found in run.findings:
            advice = f" Try to {found.advice}." if found.advice else ""
            yield Paragraph(f"{found.message}.{advice}", "warning", f"{found.code}:")


def _state(run: Run) -> str:
    taken = clock_time(run.seconds)
    share = "" if run.progress is None else f", {run.progress:.0%} done"
    if run.status == OK:
        return f"{run.trial} finished in {taken}."
    if run.status == FAILED:
        how = f"failed with status {run.exit_status}" if run.exit_status else "was killed"
        return f"{run.trial} {how} after {taken}{share}."
    if run.status != RUNNING:
        return f"{run.trial} was last heard of after {taken}{share}."
    left = "" if run.seconds_left is None else f", about {clock_time(run.seconds_left)} to go"
    if run.limit_seconds:
        left += f"; its time limit comes in {clock_time(max(run.limit_seconds - run.seconds, 0))}"
    return f"{run.trial} has run for {taken}{share}{left}."


def _pace(run: Run) -> str:
    if not run.throughput:
        return " No step has been seen."
    forecast = number(run.forecast_throughput)
    return f" {run.steps:,} steps at {number(run.throughput)} {run.unit} (forecast: {forecast})."


def _verdict(run: Run) -> str:
    ratio, forecast = run.ratio_to_forecast, run.forecast_seconds
    if not (ratio and run.status == OK and forecast):
        return f" The whole job was forecast to take {clock_time(forecast)}." if forecast else ""
    said = f" It took {ratio:.2f} times the {clock_time(forecast)} forecast"
    if not run.forecast_interval:
        return f"{said} for that much work."
    low, high = run.forecast_interval
    place = "within" if low <= run.seconds <= high else "outside"
    return f"{said}, {place} the interval of {clock_time(low)} to {clock_time(high)}."
