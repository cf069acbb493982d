"""An explanation's tables: the job, a step, and its layers, lines, operations and kernels."""

from collections.abc import Iterator, Mapping, Sequence

from expt.analysis.profile import breakdown
from expt.report.blocks import Table
from expt.report.words import MISSING, clock_time, number, shortened
from expt.store.explanations import Explanation

Costs = Sequence[Mapping[str, float]]
"""Milliseconds by name, for each trial."""

_MOST_ROWS, _LONGEST_NAME = 6, 64
_LEAST_MS = 0.005


def labels(found: Explanation) -> list[str]:
    """Return what the trials are called in the tables. One alone needs no name."""
    if len(found.trials) == 1:
        return [""]
    return [trial.label or letter for trial, letter in zip(found.trials, "AB", strict=True)]


def tables(found: Explanation) -> Iterator[Table]:
    trials = found.trials
    if all(one.job for one in trials) and len({one.job_is_epoch for one in trials}) == 1:
        yield _job(found)
    parts = [one.parts or one.outside or {} for one in trials]
    has_phases = all(one.phases for one in trials)
    yield _step(found, list(map(breakdown.by_phase, trials)) if has_phases else parts)
    if has_phases and any(one.kernels for one in trials):
        yield Table("ms by part", *_grid(found, "ms by part", parts, _notable(parts)))
    operations = [
        {name: ms for name, ms in breakdown.costs(one).items() if name not in own}
        for one, own in zip(trials, parts, strict=True)
    ]
    for title, costs, fewest in (
        ("ms in layers", [one.layers for one in trials], 2),
        ("ms at lines", [one.lines for one in trials], 2),
        ("ms in operations", operations, 1),
        ("ms in kernels", [one.kernels for one in trials], 1),
    ):
        more = _more(found, costs)
        names = sorted(_notable(costs), key=lambda x: -max(one.get(x, 0) for one in costs))
        names.sort(key=lambda name: -abs(more.get(name, 0)))
        if len(names) >= fewest:
            yield Table(title, *_grid(found, title, costs, names[:_MOST_ROWS]))


def _job(found: Explanation) -> Table:
    jobs = [one.job | {"all": sum(one.job.values())} for one in found.trials]
    names = sorted(_notable(jobs), key=lambda x: (x == "all", -max(j.get(x, 0) for j in jobs)))
    rows = [[x, *(clock_time(job[x]) if x in job else MISSING for job in jobs)] for x in names]
    title = "an epoch" if found.trials[0].job_is_epoch else "the whole job"
    return Table(title, [title, *labels(found)], rows)


def _step(found: Explanation, splits: Costs) -> Table:
    """Return a step's parts and their sum, and what is needed to judge them."""
    trials, title = found.trials, "ms a step"
    with_sums = [{**split, "all": one.step_ms} for split, one in zip(splits, trials, strict=True)]
    header, rows = _grid(found, title, with_sums, [*_notable(splits), "all"])
    if any(one.parts for one in trials):
        plain = [{"without the profiler": one.unprofiled_step_ms or one.step_ms} for one in trials]
        rows += _grid(found, title, plain, list(plain[0]))[1]
    if any(one.left_out_ms for one in trials):
        rows.append(["profiler's cost left out", *(_ms(one.left_out_ms) for one in trials)])
    work = f"work, in {trials[0].unit.removesuffix('/s')}"
    rows.append([work, *(number(round(one.work, 3)) for one in trials)])
    rows.append(["cores used", *(_ms(one.cores_used) for one in trials)])
    return Table(title, header, [row + [""] * (len(header) - len(row)) for row in rows])


def _notable(costs: Costs) -> list[str]:
    return list(dict.fromkeys(x for one in costs for x, ms in one.items() if ms >= _LEAST_MS))


def _more(found: Explanation, costs: Costs) -> dict[str, float]:
    """Return what the second trial takes more, if there is a difference to explain."""
    return breakdown.excess(found.trials, costs) if found.differences and all(costs) else {}


def _grid(
    found: Explanation, title: str, costs: Costs, names: Sequence[str]
) -> tuple[list[str], list[list[str]]]:
    """Return a header, and a row for each name."""
    more = _more(found, costs)
    header = [title, *labels(found)]
    rows = [[shortened(x, _LONGEST_NAME), *(_ms(one.get(x)) for one in costs)] for x in names]
    if more:
        is_same = round(found.trials[0].work / found.trials[1].work, 2) == 1
        header.append("difference" if is_same else "difference, same work")
        rows = [[*row, _ms(more[name], "+")] for row, name in zip(rows, names, strict=True)]
    return header, rows


def _ms(value: float | None, sign: str = "") -> str:
    return MISSING if value is None else f"{round(value, 2) + 0.0:{sign},.2f}"
