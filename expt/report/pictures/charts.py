"""Throughput, scaling, two keys together, step times and K-FAC's sizes."""

import itertools
import math
from statistics import geometric_mean
from typing import Any

from expt.analysis.decision import effects
from expt.analysis.scheduling import eligibility
from expt.analysis.summary.trial import TrialResult
from expt.hardware.topology import grouped
from expt.report.blocks import Picture
from expt.report.pictures import canvas
from expt.report.pictures.canvas import label, name_of
from expt.report.words import number
from expt.store.records import Status

_MOST_BARS, _MOST_BOXES, _MOST_LINES, _MOST_CELLS = 100, 30, 10, 24


def _error_bars(group: list[TrialResult]) -> list[list[float]]:
    """Return how far each trial's interval reaches below its mean, and how far above."""
    bounds = [(one.throughput or 0, one.interval) for one in group]
    return [[abs(mean - ends[side]) if ends else 0 for mean, ends in bounds] for side in (0, 1)]


def _plot_with_rows(group: list[TrialResult]) -> Any:
    """Return an empty plot with a row for each trial, from the top down."""
    plot = canvas.axes(6, 0.7 + 0.24 * len(group))
    plot.set_ylim(len(group) - 0.4, -0.6)
    plot.grid(axis="x", alpha=0.25)
    plot.set_axisbelow(True)
    plot.tick_params(labeltop=len(group) > 25)
    return plot


def _note_if_cut(shown: list[TrialResult], group: list[TrialResult]) -> str:
    return f" The {len(shown)} fastest of {len(group)} trials." if len(shown) < len(group) else ""


def _colour(result: TrialResult) -> str:
    if result.status == Status.FAILED:
        return canvas.BAD
    return canvas.GOOD if result.tied_with_best and not result.undecided else canvas.PLAIN


def throughput(group: list[TrialResult], suffix: str) -> Picture:
    """Draw a bar for each trial, with its interval and its launches."""
    shown = group[:_MOST_BARS]
    plot, rows = _plot_with_rows(shown), range(len(shown))
    colours = [_colour(one) for one in shown]
    means = [one.throughput for one in shown]
    plot.barh(
        rows, means, 0.7, xerr=_error_bars(shown), color=colours, error_kw={"lw": 1, "capsize": 2}
    )
    dots = [(value, row) for row, one in enumerate(shown) for value in one.values]
    plot.scatter(
        *zip(*dots, strict=True), s=9, color="white", edgecolor="#1c2430", lw=0.5, zorder=3
    )
    plot.set_yticks(rows, [name_of(one) for one in shown])
    plot.set_xlabel(label(group[0].unit))
    caption = (
        "Throughput with its 95% interval. Dots are launches; green is the best or tied with it."
    )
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
    names = min(apart, key=lambda names: len(lines_by(names)), default=())
    lines = sorted(lines_by(names), key=lambda line: -max(one.throughput or 0 for one in line))
    plot = canvas.axes(6, 3.2)
    for line in lines[:_MOST_LINES]:
        name = " ".join(f"{key}={line[0].trial.varied.get(key)}" for key in names)
        sizes, means = list(map(size_of, line)), [one.throughput for one in line]
        plot.errorbar(sizes, means, _error_bars(line), marker="o", capsize=3, label=label(name))
    plot.set_xscale("log", base=2)
    plot.set_xticks(ticks[:: len(ticks) // 12 + 1], ticks[:: len(ticks) // 12 + 1])
    plot.set(xlabel=size, ylabel=label(group[0].unit), ylim=(0, None))
    plot.minorticks_off()
    if names:
        plot.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return canvas.finished(plot, f"scaling{suffix}", f"Throughput against {size}.")


def heat_map(group: list[TrialResult], suffix: str) -> Picture | None:
    """Draw throughput by the two keys that matter most. None if fewer than two vary."""
    group = sorted(group, key=lambda one: one.trial.index)
    columns = effects.factors(group)
    if len(columns) < 2:
        return None

    def spread_over(key: str) -> float:
        levels = grouped(zip(columns[key], group, strict=True), lambda pair: pair[0])
        means = [geometric_mean(one.throughput or 1 for _, one in level) for level in levels]
        return max(means) / min(means)

    across, down = sorted(columns, key=spread_over, reverse=True)[:2]
    xs, ys = (list(dict.fromkeys(columns[key]))[:_MOST_CELLS] for key in (across, down))
    cells = grouped(zip(columns[across], columns[down], group, strict=True), lambda cell: cell[:2])
    means = {cell[0][:2]: geometric_mean(one.throughput or 1 for *_, one in cell) for cell in cells}
    plot = canvas.axes(1.5 + 0.8 * len(xs), 0.8 + 0.4 * len(ys))
    grid = [[means.get((x, y), math.nan) for x in xs] for y in ys]
    image = plot.imshow(grid, cmap="Greens", vmin=0, aspect="auto")
    for (row, y), (column, x) in itertools.product(enumerate(ys), enumerate(xs)):
        if (x, y) in means:
            colour = "white" if means[x, y] > 0.6 * max(means.values()) else "black"
            plot.text(column, row, number(means[x, y]), ha="center", va="center", color=colour)
    rotation = 30 if max(map(len, xs)) > 9 else 0
    plot.set_xticks(range(len(xs)), list(map(label, xs)), rotation=rotation)
    plot.set_yticks(range(len(ys)), list(map(label, ys)))
    plot.set(xlabel=label(across), ylabel=label(down))
    plot.figure.colorbar(image, label=label(group[0].unit))
    rest = ", averaged over the other keys" if len(columns) > 2 else ""
    return canvas.finished(plot, f"heat_map{suffix}", f"Throughput by {across} and {down}{rest}.")


def step_times(group: list[TrialResult], suffix: str) -> Picture | None:
    """Draw a box plot of each trial's step times. None unless all trials have some."""
    shown = group[:_MOST_BOXES]
    samples = [
        [ms for x in one.launches for rank in x.ranks for ms in rank.step_ms] for one in shown
    ]
    if not all(samples):
        return None
    plot, rows = _plot_with_rows(shown), range(len(shown))
    for row, sample in zip(rows, map(sorted, samples), strict=True):
        low, first, median, third, high = (
            sample[int(q * (len(sample) - 1))] for q in (0.01, 0.25, 0.5, 0.75, 0.99)
        )
        plot.hlines([row, row], [low, first], [high, third], color=canvas.PLAIN, lw=[1, 8])
        plot.plot(median, row, "|", color="black", markersize=10)
    plot.set_yticks(rows, [name_of(one) for one in shown])
    plot.set(xlabel="ms a step", xlim=(0, None))
    caption = "A sample of the step times: the median, the middle half, and 1% to 99%."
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
    plot = canvas.axes(6, 3.2)
    plot.step(*zip(*front, strict=True), where="post", color=canvas.PLAIN, lw=1)
    p99s, means, shown = zip(*points, strict=True)
    colours = [canvas.PLAIN if one.is_over_limit else canvas.GOOD for one in shown]
    plot.scatter(p99s, means, s=20, color=colours, zorder=3)
    plot.axvline(limit, color=canvas.BAD, linestyle="--", lw=1)
    p99, mean, first = points[0]
    plot.scatter(p99, mean, s=110, facecolor="none", edgecolor="#1c2430", label=name_of(first))
    plot.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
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
    plot = canvas.axes(6, 3.2)
    for (name, table), marker in zip(networks.items(), itertools.cycle("os^Dv"), strict=False):
        sizes, counts = ([row[column] for row in table] for column in ("elements", "count"))
        plot.plot(sizes, counts, marker, fillstyle="none", label=label(name))
    plot.set(xscale="log", xlabel="elements that a factor sends", ylabel="factors", ylim=(0, None))
    plot.xaxis.set_major_formatter(lambda value, _: number(value))
    plot.legend(frameon=False)
    return canvas.finished(plot, "factor_sizes", "How many of a network's factors have each size.")


OF_A_RANKING = (throughput, throughput_against_p99, scaling, heat_map, step_times)
