"""What each change gained, and where a whole job's time goes."""

from statistics import geometric_mean
from typing import NamedTuple

from expt.analysis.decision import effects
from expt.analysis.inference.statistics import Interval
from expt.analysis.scheduling import schedule
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.report.blocks import Picture
from expt.report.pictures import canvas
from expt.report.words import clock_time
from expt.store.records import Status

_MOST_CHANGES, _MOST_JOBS = 12, 6
_NAMED_SHARE = 0.005
_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))
_COLOURS = ("#7b93b3", "#f2b25b", "#88c27a", "#d6a5c9", "#83bcb6", "#ff9d98", "#d8b5a5", "#c9ced6")


class _Gain(NamedTuple):
    name: str
    ratio: float | None
    interval: Interval | None = None
    is_clear: bool = False


def by_change(result: SweepResult) -> Picture | None:
    """Draw a grid's effects, or the changes of a search's winner. None if there are none."""
    found = _of_search(result) if result.tuning else _of_grid(result)
    if not (found := found[:_MOST_CHANGES]):
        return None
    sizes = (f"×{x.ratio:.2f}" if x.ratio else "not tried by itself" for x in found)
    plot = canvas.rows([f"{x.name}: {size}" for x, size in zip(found, sizes, strict=True)])
    for row, (_, ratio, interval, is_clear) in enumerate(found):
        if ratio:
            colour = (canvas.GOOD if ratio > 1 else canvas.BAD) if is_clear else canvas.PLAIN
            plot.barh(row, ratio - 1, canvas.BAR, left=1, color=colour)
        if interval:
            plot.hlines(row, *interval, color="black", lw=1)
    plot.axvline(1, color="black", lw=0.7, zorder=0)
    plot.set_xlabel("throughput with the change, over that without")
    caption = "The gain of each change."
    if result.tuning:
        caption += " A single one's is rough: it is from trials that differ in it alone."
    if any(gain.interval for gain in found):
        caption += " A line is a 95% interval, and grey is not a clear difference."
    return canvas.finished(plot, "gains", caption)


def _of_grid(result: SweepResult) -> list[_Gain]:
    return [
        _Gain(f"{x.key} from {x.base} to {x.value}", x.ratio, x.interval, x.significant)
        for x in effects.find(result)
    ]


def _of_search(result: SweepResult) -> list[_Gain]:
    tuning = result.tuning
    if not (tuning and tuning.winner and tuning.lead) or tuning.winner is tuning.stock:
        return []
    stock, winner = tuning.stock.trial.varied, tuning.winner.trial.varied
    ran = (one for one in result.trials if one.status != Status.FAILED)
    speeds = [(one.trial.varied, one.throughput) for one in ran if one.throughput]
    weighed = {key.removesuffix(".name"): ratio for key, ratio in tuning.contributions.items()}
    changes = []
    for key, value in (item for item in winner.items() if stock.get(item[0]) != item[1]):
        ratios = schedule.twin_ratios(speeds, {key: stock.get(key, "")}, {key: value})
        apart = geometric_mean(ratios) if ratios else None
        changes.append(_Gain(f"{key}={value}", weighed.get(key, apart)))
    name = changes.pop().name if len(changes) == 1 else "all together"
    together = _Gain(name, tuning.lead, tuning.interval, tuning.beats_stock)
    return [together, *sorted(changes, key=lambda gain: -(gain.ratio or 0))]


def job_parts(group: list[TrialResult], baseline: TrialResult, suffix: str) -> Picture | None:
    """Draw the job of the first trials and of the baseline, by part. None without a forecast."""
    later = (one for one in group[_MOST_JOBS:] if one.trial.index == baseline.trial.index)
    known = [(x.trial.name, x.job) for x in (*group[:_MOST_JOBS], *later) if x.job and x.job.parts]
    if not known:
        return None
    is_whole = any(job.seconds for _, job in known)
    jobs = {name: job.parts for name, job in known if bool(job.seconds) == is_whole}
    totals = [sum(parts.values()) for parts in jobs.values()]
    plot = canvas.rows([f"{x}: {clock_time(s)}" for x, s in zip(jobs, totals, strict=True)])
    unit, length = next(x for x in _UNITS if max(totals) >= 3 * x[1] or x[1] == 1)
    names = dict.fromkeys(name for parts in jobs.values() for name in parts)
    largest = {name: max(parts.get(name, 0.0) for parts in jobs.values()) for name in names}
    ends = [0.0] * len(jobs)
    for n, name in enumerate(sorted(names, key=lambda name: -largest[name])):
        widths = [parts.get(name, 0.0) / length for parts in jobs.values()]
        label = name if largest[name] >= _NAMED_SHARE * max(totals) else None
        colour = _COLOURS[min(n, len(_COLOURS) - 1) if label else -1]
        plot.barh(range(len(jobs)), widths, canvas.BAR, left=ends, color=colour, label=label)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    plot.set_xlabel(unit)
    canvas.legend(plot, columns=3)
    caption = f"The forecast time of {'the whole job' if is_whole else 'an epoch'}, by part."
    return canvas.finished(plot, f"job{suffix}", caption)
