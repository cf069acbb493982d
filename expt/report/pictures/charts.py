"""Throughput, scaling, two keys together, step times and K-FAC's sizes."""

import itertools
import math
from statistics import geometric_mean

from expt.analysis.decision import effects
from expt.analysis.scheduling import eligibility
from expt.analysis.summary.trial import TrialResult
from expt.hardware.topology import grouped
from expt.report.blocks import Picture
from expt.report.pictures import canvas
from expt.report.pictures.canvas import label
from expt.report.words import number
from expt.store.records import Status

_MOST_BARS, _MOST_BOXES, _MOST_LINES, _MOST_CELLS = 60, 30, 10, 10


def _error_bars(group: list[TrialResult]) -> list[list[float]]:
    """Return how far each trial's interval reaches below its mean, and how far above."""
    bounds = [(one.throughput or 0, one.interval) for one in group]
    return [[abs(mean - ends[side]) if ends else 0 for mean, ends in bounds] for side in (0, 1)]


def _note_if_cut(shown: list[TrialResult], group: list[TrialResult]) -> str:
    return f" The {len(shown)} fastest of {len(group)} trials." if len(shown) < len(group) else ""


def _colour(result: TrialResult) -> str:
    if result.status == Status.FAILED:
        return canvas.BAD
    is_tied = result.tied_with_best and not result.undecided
    return canvas.GOOD if result.is_best or is_tied else canvas.PLAIN


def throughput(group: list[TrialResult], suffix: str) -> Picture:
    """Draw a bar for each trial, with its interval and its launches."""
    shown = group[:_MOST_BARS]
    plot = canvas.rows([f"{one.trial.name}: {number(one.throughput)}" for one in shown])
    colours, rows = [_colour(one) for one in shown], range(len(shown))
    plot.barh(rows, [one.throughput for one in shown], canvas.BAR, color=colours)
    for row, one in enumerate(shown):
        if one.interval:
            plot.hlines(row, *one.interval, color="black", lw=1)
    dots = [(value, row) for row, one in enumerate(shown) for value in one.values]
    plot.scatter(
        *zip(*dots, strict=True), s=9, color="white", edgecolor="#1c2430", lw=0.5, zorder=3
    )
    plot.set(xlabel=label(group[0].unit), xlim=(0, None))
    caption = "Throughput. Dots are launches."
    if with_interval := sum(bool(one.interval) for one in shown):
        where = "" if with_interval == len(shown) else ", where a trial has the launches for one"
        caption += f" A line is the 95% interval{where}."
    caption += " Green is the best or tied with it." * (canvas.GOOD in colours)
    return canvas.finished(plot, f"throughput{suffix}", caption + _note_if_cut(shown, group))


def _sizes(result: TrialResult) -> dict[str, int]:
    """Return a trial's sizes by the label of their axis, with 0 for one that is unknown."""
    observed = result.observed_intra_op
    return {
        "intra-op threads a rank": observed[0] if len(observed) == 1 else 0,
        "intra-op threads a rank, as asked for": result.trial.config.threading.intra_op,
        "ranks": result.resolved.get("world_size", 0),
        "CPUs a rank": result.resolved.get("cpus_per_rank", 0),
    }


def scaling(group: list[TrialResult], suffix: str) -> Picture | None:
    """Draw throughput against the size that varies most, with a line for each other setting."""
    known = {one.trial.index: _sizes(one) for one in group}
    size = max(_sizes(group[0]), key=lambda name: len({x[name] for x in known.values()} - {0}))

    def size_of(result: TrialResult) -> int:
        return known[result.trial.index][size]

    group = sorted(filter(size_of, group), key=size_of)
    ticks = sorted(set(map(size_of, group)))
    if len(ticks) < 2:
        return None
    keys = list(dict.fromkeys(key for one in group for key in one.trial.varied))

    def lines_by(names: tuple[str, ...]) -> list[list[TrialResult]]:
        return grouped(group, lambda one: tuple(one.trial.varied.get(name) for name in names))

    # Of the sets of keys that leave one point a size on every line, take that with fewest lines.
    choices = (c for n in range(len(keys) + 1) for c in itertools.combinations(keys[:8], n))
    apart = (c for c in choices if all(len(set(map(size_of, x))) == len(x) for x in lines_by(c)))
    names = min(apart, key=lambda names: len(lines_by(names)), default=None)
    if names is None or max(map(len, lines_by(names))) < 2:
        return None  # a line would join trials that differ in more than their size
    lines = sorted(lines_by(names), key=lambda line: -max(one.throughput or 0 for one in line))
    plot = canvas.axes(canvas.WIDTH, 3.2)
    for line in lines[:_MOST_LINES]:
        name = " ".join(f"{key}={line[0].trial.varied.get(key)}" for key in names)
        sizes, means = list(map(size_of, line)), [one.throughput for one in line]
        plot.errorbar(sizes, means, _error_bars(line), marker="o", capsize=3, label=label(name))
    plot.set_xscale("log", base=2)
    plot.set_xticks(ticks[:: len(ticks) // 12 + 1], ticks[:: len(ticks) // 12 + 1])
    plot.set(xlabel=size, ylabel=label(group[0].unit), ylim=(0, None))
    plot.minorticks_off()
    if names:
        canvas.legend(plot)
    return canvas.finished(plot, f"scaling{suffix}", f"Throughput against {size}.")


def heat_map(group: list[TrialResult], suffix: str) -> Picture | None:
    """Draw throughput by the two keys that matter most, with the others as in the first trial.

    Each cell is one trial. None without two rows and columns, or if most cells lack a figure.
    """
    first = group[0]
    group = sorted((x for x in group if x.status != Status.FAILED), key=lambda x: x.trial.index)
    columns = effects.factors(group)
    if len(columns) < 2:
        return None

    def spread_over(key: str) -> float:
        levels = grouped(zip(columns[key], group, strict=True), lambda pair: pair[0])
        means = [geometric_mean(one.throughput or 1 for _, one in level) for level in levels]
        return max(means) / min(means)

    across, down, *others = sorted(columns, key=spread_over, reverse=True)
    fixed = {key: columns[key][group.index(first)] for key in others}
    cells = {
        (columns[across][n], columns[down][n]): one.throughput or 0
        for n, one in enumerate(group)
        if all(columns[key][n] == value for key, value in fixed.items())
    }
    xs, ys = (list(dict.fromkeys(cell[side] for cell in cells))[:_MOST_CELLS] for side in (0, 1))
    if min(len(xs), len(ys)) < 2 or 2 * len(cells) <= len(xs) * len(ys):
        return None
    plot = canvas.axes(min(2.2 + 0.9 * len(xs), canvas.WIDTH + 1), 1.2 + 0.4 * len(ys))
    grid = [[cells.get((x, y), math.nan) for x in xs] for y in ys]
    plot.imshow(grid, cmap="Greens", vmin=0, aspect="auto")
    for (row, y), (column, x) in itertools.product(enumerate(ys), enumerate(xs)):
        colour = "white" if cells.get((x, y), 0) > 0.6 * max(cells.values()) else "black"
        plot.text(column, row, number(cells.get((x, y))), ha="center", va="center", color=colour)
    rotation = 30 if max(map(len, xs)) * len(xs) > 40 else 0
    plot.set_xticks(range(len(xs)), list(map(label, xs)), rotation=rotation)
    plot.set_yticks(range(len(ys)), list(map(label, ys)))
    plot.set(xlabel=label(across), ylabel=label(down), title=label(first.unit))
    rest = f", with {' '.join(f'{key}={value}' for key, value in fixed.items())}" if fixed else ""
    return canvas.finished(plot, f"heat_map{suffix}", f"Throughput by {across} and {down}{rest}.")


def step_times(group: list[TrialResult], suffix: str) -> Picture | None:
    """Draw a box plot of each trial's step times. None unless all trials have some."""
    shown = group[:_MOST_BOXES]
    samples = [
        sorted(ms for x in one.counted for rank in x.ranks for ms in rank.step_ms) for one in shown
    ]
    if not all(samples):
        return None
    medians = [one.metrics.get("step_ms_median") for one in shown]  # as the table has them
    plot = canvas.rows(
        [
            f"{one.trial.name}: {number(median)}" if median else one.trial.name
            for one, median in zip(shown, medians, strict=True)
        ]
    )
    for row, (sample, median) in enumerate(zip(samples, medians, strict=True)):
        low, first, third, high = (
            sample[int(q * (len(sample) - 1))] for q in (0.01, 0.25, 0.75, 0.99)
        )
        plot.hlines([row, row], [low, first], [high, third], color=canvas.PLAIN, lw=[1, 8])
        if median:
            plot.plot(median, row, "|", color="black", markersize=10)
    plot.set(xlabel="ms a step", xlim=(0, None))
    caption = "A sample of the step times: the middle half, and 1% to 99%."
    caption += " The mark and the figure are the median." * any(medians)
    return canvas.finished(plot, f"step_times{suffix}", caption + _note_if_cut(shown, group))


def throughput_against_p99(group: list[TrialResult], suffix: str) -> Picture | None:
    """Draw each trial's throughput against its p99 step. None without a latency limit."""
    limit = group[0].trial.config.tune.max_latency_ms
    points = [
        (p99, one.throughput or 0, one)
        for one in group
        if one.status != Status.FAILED and (p99 := eligibility.p99_ms(one.counted))
    ]
    if not (limit and points):
        return None
    front: list[tuple[float, float]] = []
    for p99, mean, _ in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or mean > front[-1][1]:
            front.append((p99, mean))
    plot = canvas.axes(canvas.WIDTH, 3.2)
    plot.step(*zip(*front, strict=True), where="post", color=canvas.PLAIN, lw=1)
    p99s, means, shown = zip(*points, strict=True)
    colours = [canvas.PLAIN if one.is_over_limit else canvas.GOOD for one in shown]
    plot.scatter(p99s, means, s=20, color=colours, zorder=3)
    plot.axvline(limit, color=canvas.BAD, linestyle="--", lw=1)
    p99, mean, first = points[0]
    plot.scatter(
        p99, mean, s=110, facecolor="none", edgecolor="#1c2430", label=label(first.trial.name)
    )
    canvas.legend(plot)
    if max(*p99s, limit) > 20 * min(*p99s, limit):
        plot.set_xscale("log")
        plot.xaxis.set_major_formatter(lambda value, _: number(value))
    plot.set(xlabel="step ms, p99", ylabel=label(group[0].unit), ylim=(0, 1.1 * max(means)))
    caption = (
        "Throughput against the 99th-percentile step. Green is within the limits, and "
        f"{limit:g} ms is dashed. The solid line is the most throughput measured at each latency."
    )
    return canvas.finished(plot, f"throughput_against_p99{suffix}", caption)


def factor_sizes(results: list[TrialResult]) -> Picture | None:
    """Draw how many of K-FAC's factors have each size. None for other workloads."""
    networks = {
        one.trial.config.workload.subject(): one.tables["factor_sizes"]
        for one in results
        if "factor_sizes" in one.tables
    }
    if not networks:
        return None
    plot = canvas.axes(canvas.WIDTH, 3.2)
    for (name, table), marker in zip(networks.items(), itertools.cycle("os^Dv"), strict=False):
        sizes, counts = ([row[column] for row in table] for column in ("elements", "count"))
        plot.plot(sizes, counts, marker, fillstyle="none", label=label(name))
    plot.set(xscale="log", xlabel="elements that a factor sends", ylabel="factors", ylim=(0, None))
    plot.xaxis.set_major_formatter(lambda value, _: number(value))
    plot.legend(frameon=False)
    return canvas.finished(plot, "factor_sizes", "How many of a network's factors have each size.")


OF_A_SEARCH = (throughput, throughput_against_p99, step_times)
OF_A_GRID = (throughput, throughput_against_p99, scaling, heat_map, step_times)
