"""A sweep's conclusion in words, with which every form of the report opens."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from expt.analysis.decision import choosing, conclusion
from expt.analysis.decision.conclusion import Conclusion, Outcome
from expt.analysis.inference.statistics import Interval
from expt.analysis.scheduling import eligibility
from expt.analysis.summary.notes import ROUNDING_ADVICE
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult, missed_limits
from expt.analysis.summary.tuning import Tuning
from expt.report import changes, doubts, job_time
from expt.report.words import count, number, ratio_span, span
from expt.store.explanations import Explanation
from expt.store.records import Status, Sweep

_LONGEST_NAME = 40
_WHEN_IDLE = "Tune again when the machine is idle."
_FEWEST_TO_SETTLE = 3
_MOST_CAUSES = 2
_TIMES_FROM = 1.5
"""The gain from which it is said as a factor, and no longer as a percentage."""


@dataclass(frozen=True)
class Statement:
    """One ranking's conclusion in words."""

    facts: Conclusion
    sentence: str
    reason: str | None
    command: str | None
    """The command that runs a real job with the settings to use."""


@dataclass(frozen=True)
class Answer:
    statements: list[Statement]
    """The sweep's conclusion, and then those of its other workloads."""
    warnings: list[str]

    @property
    def lead(self) -> Statement:
        return self.statements[0]


def build(
    result: SweepResult, explanations: Sequence[Explanation] = (), folder: str | None = None
) -> Answer:
    """Return what a sweep comes to. Its commands name `folder`, or where the sweep was created."""
    sweep = shlex.quote(folder or _as_created(result.sweep))
    statements = [
        Statement(
            facts,
            " ".join(filter(None, [*_opening(facts, result), _sentence(facts, result, sweep)]))
            + _drift(facts),
            " ".join(_reason(facts, result, explanations, sweep)) or None,
            _command(facts, result, sweep),
        )
        for facts in conclusion.conclude(result)
    ]
    return Answer(statements, doubts.warnings(result))


def figure(one: TrialResult) -> str:
    """Return a trial's throughput with its unit."""
    return f"{number(one.throughput)} {one.unit}"


def tuning_sentence(result: SweepResult) -> str:
    """Return a search's outcome in words."""
    tuning = result.tuning
    assert tuning
    tried = f"Tried {tuning.tried} of {tuning.space - tuning.dropped} settings."
    if tuning.winner is None or tuning.chosen is None:
        return f"{tried} There is no winner: {_why_no_winner(tuning, result)}."
    if tuning.tried == 1 and tuning.space - tuning.dropped > 1:
        return f"{tried} That was only the default settings: raise tune.budget."
    if not tuning.is_stock_usable:
        limit = "memory" if tuning.stock.over_memory_limit else "latency"
        return f"{tried} The default settings fail, or miss the {limit} limit."
    if tuning.beats_stock:
        return f"{tried} The best of them and the defaults were then measured in fresh launches."
    if tuning.is_undecided and tuning.winner is tuning.stock:
        return tried
    if tuning.is_undecided:
        why = "were too few or too noisy" if tuning.gain else "did not fit in tune.budget"
        return f"{tried} The fresh launches that would confirm the best of them {why}."
    sentence = f"{tried} Nothing beat the defaults."
    if tuning.winner is not tuning.stock:
        sentence += f" The best was {tuning.winner.trial.changes_from(tuning.stock.trial)}."
    if tuning.gain and tuning.interval:
        size = _ratio(tuning.gain, tuning.interval, "their throughput")
        sentence += f" In fresh launches it ran at {size}."
    if tuning.gain_within_rounding:
        sentence += f" Rounding in the program's output could explain that gain. {ROUNDING_ADVICE}"
    return sentence


def undecided_search(result: SweepResult, sweep: str) -> str:
    """Return the lead that a search could not confirm, and the command that settles it."""
    tuning = result.tuning
    assert tuning and tuning.winner and tuning.lead
    if tuning.winner is tuning.stock:
        go_on = f"Go on with `expt resume {sweep}`." if tuning.tried == 1 else _WHEN_IDLE
        return f"Undecided: nothing could be raced against the default settings. {go_on}"
    size = _ratio(tuning.lead, tuning.interval, "the default settings' throughput")
    repeats = max(result.sweep.repeats, 2 * tuning.rounds, _FEWEST_TO_SETTLE)
    row = doubts.row_numbers(result)[tuning.winner.trial.index]
    settle = f"resume {sweep}"
    if not tuning.is_raced:
        settle = f"extend {sweep} measure.repeats={repeats}"
    return (
        f"Undecided: {result.sweep.short_name(tuning.winner.trial.index)} ran at {size}, "
        f"which is not confirmed. Settle it with `expt {settle}`. "
        f"Until then `expt exec` runs the default settings, or that trial with `--trial {row}`."
    )


def _why_no_winner(tuning: Tuning, result: SweepResult) -> str:
    if not tuning.is_over:
        return "the search is unfinished"
    ran = [one for one in result.trials if one.values]
    if ran and all(one.over_latency_limit for one in ran):
        if not (p99s := [p99 for one in ran if (p99 := eligibility.p99_ms(one.counted))]):
            return "no p99 was measured, so none met tune.max_latency_ms"
        limit, lowest = result.sweep.settings.tune.max_latency_ms, number(min(p99s))
        return f"those missed tune.max_latency_ms={limit:g}; the lowest p99 was {lowest} ms"
    if tuning.stock.over_memory_limit:
        return "none both ran and met tune.max_memory"
    if tuning.winner:
        return "in fresh launches, its best and the defaults failed or missed a limit"
    return "those all failed, so see that the command runs without expt"


def _as_created(sweep: Sweep) -> str:
    """Return how a command names the sweep in the folder where it was started."""
    outputs = sweep.settings.outputs
    return sweep.id if outputs == "outputs" else str(PurePath(outputs, sweep.id))


def _opening(facts: Conclusion, result: SweepResult) -> list[str | None]:
    return [job_time.sentence(facts), changes.largest_effect(facts, result)]


def _sentence(facts: Conclusion, result: SweepResult, sweep: str) -> str:
    if result.tuning and result.tuning.is_undecided:
        return undecided_search(result, sweep)
    if not facts.best:
        return tuning_sentence(result) if result.tuning else _nothing_to_use(facts, result)
    best, name = facts.best, result.sweep.short_name(facts.best.trial.index)
    baseline = "the default settings" if result.tuning else f"the baseline, {_baseline_name(facts)}"
    if facts.outcome == Outcome.GAIN:
        assert facts.gain and facts.interval
        return f"Use {name}: {figure(best)}, {_gain(facts.gain, facts.interval, baseline)}."
    if facts.outcome == Outcome.BASELINE_UNUSABLE:
        return f"Use {name}: {figure(best)}. {_without_baseline(facts, baseline)}"
    if facts.outcome == Outcome.BASELINE_IS_BEST:
        return _baseline_is_best(facts, result, baseline)
    assert facts.gain
    size = _ratio(facts.gain, facts.interval, "the baseline's throughput")
    if facts.outcome == Outcome.TIE:
        return (
            f"Keep {baseline}: {figure(facts.baseline)}, and nothing was clearly faster. "
            f"The nearest, {name}, ran at {size}."
        )
    return (
        f"Undecided: these launches cannot tell whether anything beats {baseline}. "
        f"The best guess is {name}: {figure(best)}, or {size}."
    )


def _drift(facts: Conclusion) -> str:
    """Return what a lower precision costs the best trial's outputs, if that was measured."""
    drift = facts.best.metrics.get("output_drift") if facts.best else None
    if drift is None or facts.best is not facts.use:
        return ""
    return f" Its outputs are {number(100 * drift)}% away from float32's."


def _baseline_name(facts: Conclusion) -> str:
    """Return the baseline's name. A long one keeps only what differs from the trial to use."""
    own, name = facts.baseline.trial.varied, facts.baseline.trial.name
    if facts.outcome != Outcome.GAIN or not facts.best or len(name) <= _LONGEST_NAME:
        return name
    others = facts.best.trial.varied
    differing = [f"{key}={value}" for key, value in own.items() if others.get(key) != value]
    return f"which has {' '.join(differing)}" if differing else name


def _nothing_to_use(facts: Conclusion, result: SweepResult) -> str:
    if missed := missed_limits(facts.ranking):
        why = f"none that ran met {missed}"
    elif all(one.status == Status.FAILED for one in facts.ranking):
        why = "every trial failed"
    else:
        why = "no trial has run without failing yet"
    is_one_of_several = len(facts.ranking) < len(result.trials)
    subject = f" for {facts.baseline.trial.config.workload.name}" if is_one_of_several else ""
    return f"There are no settings to use{subject}: {why}."


def _baseline_is_best(facts: Conclusion, result: SweepResult, baseline: str) -> str:
    best = facts.baseline
    if len(facts.ranking) == 1 and not result.tuning:
        interval = f" (95% interval {span(best.interval)})" if best.interval else ""
        return f"{best.trial.name} ran at {figure(best)}{interval}, with nothing to compare it to."
    rivals = [one for one in facts.ranking if one is not best and one.values]
    if not rivals:
        return f"Keep {baseline}: {figure(best)}, and no other trial has a figure."
    missed = missed_limits(rivals)
    within = f" that met {missed}" if "training" in missed else missed and f" within {missed}"
    return f"Keep {baseline}: {figure(best)}, and nothing{within} was clearly faster."


def _without_baseline(facts: Conclusion, baseline: str) -> str:
    """Return why the baseline will not do, with what the best comes to beside it if it ran."""
    if facts.gain:
        size = _ratio(facts.gain, facts.interval, f"the throughput of {baseline}")
        return f"That is {size}, which did not meet {missed_limits([facts.baseline])}."
    if facts.baseline.status == Status.FAILED:
        what = "failed"
    else:
        what = "had another unit" if facts.baseline.values else "did not run"
    return f"There is no gain to state over {baseline}, which {what}."


def _gain(gain: float, interval: Interval, baseline: str) -> str:
    """Return a gain that is real, such as `12% faster (95% interval 8–16%) than stock`."""
    if gain >= _TIMES_FROM:
        return f"{gain:,.2f} times as fast (95% interval {ratio_span(interval)}) as {baseline}"
    # Two significant digits, so that a small gain's interval does not seem to begin at 0.
    size, low, high = (
        f"{share:.0f}" if share >= 10 else f"{share:.2g}"
        for share in (100 * (ratio - 1) for ratio in (gain, *interval))
    )
    return f"{size}% faster (95% interval {low}–{high}%) than {baseline}"


def _ratio(ratio: float, interval: Interval | None, of: str) -> str:
    """Return a ratio that may be no gain, in words that claim none."""
    bounds = f" (95% interval {ratio_span(interval)})" if interval else ""
    return f"×{ratio:.2f}{bounds} of {of}"


def _reason(
    facts: Conclusion, result: SweepResult, explanations: Sequence[Explanation], sweep: str
) -> Iterator[str]:
    """Yield sentences on why the trial to use is ahead, and on what was measured to help it."""
    if not facts.use:
        return
    yield from changes.sentences(result, facts.use, facts.baseline)
    profile = facts.profile(explanations)
    if facts.slower:
        yield from _why_ahead(facts, result, profile, sweep)
    elif profile:
        yield profile.sentence
    tried = (piece for found in reversed(explanations) for piece in found.advice if piece.ratio)
    latest = {piece.overrides: piece for piece in tried if piece.trial == facts.use.trial.name}
    for piece in latest.values():
        if piece.verdict == "helped" and piece.ratio and piece.interval:
            gain = _gain(piece.ratio, piece.interval, "without")
            yield f"With {piece.overrides} it was {gain}."


def _why_ahead(
    facts: Conclusion, result: SweepResult, profile: Explanation | None, sweep: str
) -> Iterator[str]:
    """Yield what a profile says of the gap, else the findings, else how to find out."""
    assert facts.use and facts.slower
    use, slower, rows = facts.use, facts.slower, doubts.row_numbers(result)
    other = "the default trial" if result.tuning else "the baseline"
    if slower is not facts.baseline:
        other = f"#{rows[slower.trial.index]}"
        lead, interval = conclusion.lead_over(slower)
        assert interval
        yield f"It is {_gain(lead, interval, f'{other}, {slower.trial.name}')}."
    if profile and not profile.differences:
        yield profile.sentence
    elif profile:
        is_second_slower = sum(difference.ms for difference in profile.differences) > 0
        if is_second_slower == (profile.trials[1].index == slower.trial.index):
            yield profile.sentence
            return
        yield f"Under the profiler, {other} was not the slower one."
    if causes := facts.causes()[:_MOST_CAUSES]:
        yield f"The likely reason: in {other}, {'; and '.join(x.message for x in causes)}."
        return
    if len({own := _layout(use), theirs := _layout(slower)} - {None}) == 2:
        yield f"It runs as {own}, and {other} as {theirs}."
    if not profile:
        explain = f"expt explain {sweep}"
        if use is not result.best() or slower is not facts.baseline:
            explain += f" --trial {rows[use.trial.index]} --against {rows[slower.trial.index]}"
        yield f"No finding explains the gap; `{explain}` profiles both."


def _layout(one: TrialResult) -> str | None:
    if len(one.observed_intra_op) != 1:
        return None
    ranks, threads = one.resolved["world_size"], one.observed_intra_op[0]
    return f"{count(ranks, 'rank')} of {count(threads, 'thread')}"


def _command(facts: Conclusion, result: SweepResult, sweep: str) -> str | None:
    if not facts.use:
        return None
    command = f"expt exec {sweep}"
    if facts.use is not result.best():
        is_baseline = facts.use is choosing.baseline(result)
        row = doubts.row_numbers(result)[facts.use.trial.index]
        command += f" --trial {choosing.BASELINE if is_baseline else row}"
    return command if facts.use.trial.config.workload.program() else f"{command} -- YOUR_COMMAND"
