"""How a job scales: the size to ask for, the table that justifies it, and why efficiency falls."""

import csv as csv_module
import io
from collections.abc import Callable, Iterator, Sequence

from expt.analysis.scaling import LEAST_EFFICIENCY
from expt.analysis.scaling_causes import COMMUNICATION, LATE_RANK
from expt.report.blocks import Block, Command, Group, Paragraph, Table
from expt.report.words import MISSING, clock_time, count, number
from expt.store.scaling import Scaling, Size

_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "throughput": ("", number),
    "job_seconds": ("time to finish", clock_time),
    "speedup": ("speed-up", "{:.2f}".format),
    "efficiency": ("efficiency", "{:.0%}".format),
    "node_hours": ("node-hours", number),
}
_COUNTS = ("nodes", "ranks", "cpus_per_rank", "gpus", "measured", "samples_per_step")
_NOTABLE_LOSS = 0.03


def blocks(scaling: Scaling, warnings: Sequence[str]) -> list[Block]:
    """Return the opening of the report, or nothing if no size has been measured."""
    if not (best := scaling.recommended):
        return []
    said: list[Block] = [Paragraph(_recommendation(scaling, best), "strong")]
    said += map(Paragraph, filter(None, [_kind(scaling)]))
    said += [Paragraph(text, "warning", "Warning:") for text in warnings]
    report: list[Block] = [Group(said, "conclusion"), _table(scaling)]
    explained = [*map(Paragraph, _causes(scaling)), *map(Paragraph, _model(scaling))]
    report += [Group(explained)] if explained else []
    if scaling.sbatch:
        script = Command("The script for sbatch:", f"\n{scaling.sbatch.rstrip()}")
        report.append(Group([script]))
    return report


def csv(scaling: Scaling) -> str:
    """Return a row for each size, smallest first."""
    text = io.StringIO()
    writer = csv_module.writer(text, lineterminator="\n")
    figures = [name + end for name in _FIGURES for end in ("", "_low", "_high")]
    writer.writerow([*_COUNTS, *figures, "recommended", "main_cause", "collective_gb_per_s"])
    for size in scaling.sizes:
        row = [getattr(size, name) for name in _COUNTS]
        for name in _FIGURES:
            row += [getattr(size, name), *(size.intervals.get(name) or (None, None))]
        cause = next(iter(size.causes), None)
        writer.writerow([*row, size == scaling.recommended, cause, size.collective_gb_per_s])
    return text.getvalue()


def name_of(size: Size, scaling: Scaling) -> str:
    nodes = f" on {size.nodes} nodes" if size.nodes > 1 else ""
    if scaling.counts == "cores" and size.ranks > 1:
        return f"{size.ranks} ranks of {count(size.cpus_per_rank, 'core')}{nodes}"
    return count(size.units, scaling.counts.removesuffix("s")) + nodes


def _recommendation(scaling: Scaling, best: Size) -> str:
    base, said = scaling.sizes[0], f"Ask for {name_of(best, scaling)}"
    if best.job_seconds:
        said += f": the job takes {clock_time(best.job_seconds)}"
        said += f" and {number(best.node_hours)} node-hours"
    if best != base:
        return (
            f"{said}, at {best.speedup:.2f} times the pace of {name_of(base, scaling)} "
            f"({best.efficiency:.0%} efficient)."
        )
    if not scaling.sizes[1:]:
        return f"{said}. No other size has been measured."
    return f"{said}. No larger size is both faster and {LEAST_EFFICIENCY:.0%} efficient."


def _kind(scaling: Scaling) -> str | None:
    first, *_, last = [size for size in scaling.sizes if size.measured] * 2
    if first == last:
        return None
    if scaling.kind == "strong":
        return "This is strong scaling: a step is the same work at every size."
    if scaling.kind == "unknown":
        return "The batch cannot be seen, so a step is taken to be the same work at every size."
    batches = f"from {number(first.samples_per_step)} to {number(last.samples_per_step)} samples"
    kind = "weak scaling" if scaling.kind == "weak" else "neither weak nor strong scaling"
    if first.samples_per_step == last.samples_per_step:
        return f"This is {kind}: each rank is a copy of the whole job."
    return (
        f"This is {kind}: more ranks change the global batch, {batches}, and so the training. "
        "The speed-up is that of samples a second, not of reaching a loss."
    )


def _table(scaling: Scaling) -> Table:
    def cell(size: Size, name: str) -> str:
        value, ends, show = getattr(size, name), size.intervals.get(name), _FIGURES[name][1]
        if value is None:
            return MISSING
        return f"{show(value)} ({show(ends[0])}–{show(ends[1])})" if ends else show(value)

    names = [name for name in _FIGURES if any(getattr(x, name) for x in scaling.sizes)]
    rows = [
        [name_of(size, scaling) + ("" if size.measured else " (model)")]
        + [cell(size, name) for name in names]
        for size in scaling.sizes
    ]
    marks = ["best" if size == scaling.recommended else "" for size in scaling.sizes]
    header = ["size", *(_FIGURES[name][0] or scaling.unit for name in names)]
    return Table("Scaling", header, rows, marks=marks)


def _causes(scaling: Scaling) -> Iterator[str]:
    for size in scaling.sizes:
        details = {LATE_RANK: f" (rank {size.late_rank})"}
        if speed := size.collective_gb_per_s:
            details[COMMUNICATION] = f" (its collectives move {number(speed)} GB/s)"
        if size.causes and 1 - size.efficiency >= _NOTABLE_LOSS:
            parts = (f"{x} {share:.0%}{details.get(x, '')}" for x, share in size.causes.items())
            loss = f"{1 - size.efficiency:.0%} of the time is lost"
            yield f"With {name_of(size, scaling)}, {loss}: {', '.join(parts)}."


def _model(scaling: Scaling) -> Iterator[str]:
    if model := scaling.model:
        largest = [size for size in scaling.sizes if size.measured][-1]
        yield (
            f"A model fits {model.serial:.1%} of the work as undivided, and {model.growth:.2%} "
            f"more for each further {name_of(scaling.sizes[0], scaling).removeprefix('1 ')}. "
            f"Fitted without {name_of(largest, scaling)}, it missed that speed-up by "
            f"{model.error:+.0%}."
        )
