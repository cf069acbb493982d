"""An explanation in words, and as a report's blocks."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from expt.analysis.profile import breakdown, gap
from expt.hook._expt_hook.torch.device import TRACE_FILE
from expt.report.blocks import Block, Command, Group, Paragraph, Tone
from expt.report.explanation_tables import labels, tables
from expt.report.words import clock_time, number
from expt.store.explanations import Advice, Difference, ExplainedTrial, Explanation
from expt.store.records import Sweep

_MOST_NAMED = 3
_NOTABLE_SHARE = 0.1
_STEPS = "steps"
_NOTABLE_GAIN = 1.1
_PHRASES = {
    "forward": "the forward pass",
    "backward": "the backward pass",
    "update": "the update",
    "input": "the wait for input",
    "python": "Python",
    "cpu": "operations on the CPU",
    "launch": "launching kernels",
    "transfer": "copies to and from the GPU",
    "other": "the framework's own overhead",
    breakdown.PAGE_FAULTS: "the kernel's page faults",
    "running": "the program's own code",
    "kernel": "the kernel",
    "waiting": "waits with no thread running",
}


def sentence(trials: Sequence[ExplainedTrial], differences: Sequence[Difference]) -> str:
    """Return the difference between two trials, or else where the first one's step goes."""
    first = trials[0]
    if not differences:
        step = "a step" if first.parts else f"for one of its {first.unit.removesuffix('/s')}"
        costs = breakdown.by_phase(first) if first.phases else breakdown.costs(first)
        return (
            f"Of the {number(first.step_ms)} ms that {first.name} takes {step}, "
            f"{_largest(costs, first.step_ms)}.{_idle_gpu(first)}"
            f"{_places(first.layers, first.lines, first.step_ms, 'takes')}"
        )
    more, (ours, theirs) = sum(one.ms for one in differences), gap.unprofiled_ms(first, trials[1])
    sign, word = (1, "more") if more > 0 else (-1, "less")

    def excess(costs: Sequence[dict[str, float]]) -> dict[str, float]:
        found = breakdown.excess(trials, costs) if all(costs) else {}
        return {name: sign * ms for name, ms in found.items()}

    by_operation = _net_of_replaced({one.name: sign * one.ms for one in differences}, trials)
    shares = _shares(by_operation, more)
    places = _places(
        excess([x.layers for x in trials]), excess([x.lines for x in trials]), abs(more), "differs"
    )
    if all(one.phases for one in trials):
        places += f" By operation, {shares}."
        shares = _shares(excess(list(map(breakdown.by_phase, trials))), more)
    is_rough = abs(more / (theirs - ours) - 1) > _NOTABLE_SHARE
    return (
        f"{_both(trials)} Of the {number(abs(more))} ms {word}{' a step' if first.parts else ''}"
        f"{' that the profiles show' if is_rough else ''}, {shares}.{places}"
    )


def unexplained(trials: Sequence[ExplainedTrial], verdict: gap.Verdict) -> str:
    """Return why a difference between two trials is not explained."""
    if verdict == "no_difference":
        return f"{_both(trials)} The launches show no clear difference there to explain."
    return f"{_both(trials)} The profiler changed that gap too much to say where it lies."


def of_the_job(trials: Sequence[ExplainedTrial], *, jobs_differ: bool) -> str:
    """Return what matters in a script's job beside its steps; empty if nothing does."""
    first, last = trials[0], trials[-1]
    whole = "an epoch" if first.job_is_epoch else "the whole job"
    costs, subject = first.job, f"that {first.name} takes for {whole}"
    if jobs_differ and first.job and last.job and first.job_is_epoch == last.job_is_epoch:
        fast, slow = sorted((first, last), key=lambda one: sum(one.job.values()))
        costs = {x: slow.job.get(x, 0) - fast.job.get(x, 0) for x in slow.job | fast.job}
        subject = f"more that {slow.name} takes for {whole}"
    total = sum(costs.values())
    if total <= 0 or all(x == _STEPS or s < 2 * _NOTABLE_SHARE * total for x, s in costs.items()):
        return ""
    named = [
        x for x in sorted(costs, key=lambda x: -costs[x]) if costs[x] >= _NOTABLE_SHARE * total
    ]
    said = [f"{clock_time(costs[name])} in {name}" for name in named[:_MOST_NAMED]]
    return f"Of the {clock_time(total)} {subject}, it spends {_listed(said)}."


def _both(trials: Sequence[ExplainedTrial]) -> str:
    first, second = trials
    ours, theirs = map(number, gap.unprofiled_ms(first, second))
    return f"For the same work, {second.name} takes {theirs} ms where {first.name} takes {ours}."


def _shares(costs: dict[str, float], more: float) -> str:
    """Return the largest shares of a difference, and a saving that makes them exceed it."""
    shares, offset = _largest(costs, abs(more)), min(costs, key=lambda name: costs[name])
    if -costs[offset] >= _NOTABLE_SHARE * abs(more):
        verb = "saves" if more > 0 else "loses"
        shares += f"; it {verb} {number(-costs[offset])} in {_PHRASES.get(offset, offset)}"
    return shares


def _places(layers: dict[str, float], lines: dict[str, float], total: float, verb: str) -> str:
    """Return a sentence on the layer and the line with the largest share, if that is notable."""
    said: list[str] = []
    for kind, costs in ("layer", layers), ("line", lines):
        name = max(costs, key=costs.__getitem__, default="")
        if len(costs) > 1 and costs[name] >= _NOTABLE_SHARE * total:
            which = kind if said else f"{kind} that {verb} most is"
            said.append(f"{which} {name} ({number(costs[name])} ms)")
    return f" The {', and the '.join(said)}." if said else ""


def _idle_gpu(trial: ExplainedTrial) -> str:
    if not (trial.kernels and trial.parts):
        return ""
    return f" The GPU computes for {trial.parts['compute'] / trial.step_ms:.0%} of that time."


def _net_of_replaced(costs: dict[str, float], trials: Sequence[ExplainedTrial]) -> dict[str, float]:
    """Return the differences, with the operations that only one trial has as a single entry.

    Fused or compiled kernels do the same work under other names, so only their sum is a loss.
    """
    first, second = ({operation.name for operation in one.operations} for one in trials)
    if first <= second or second <= first:
        return costs
    replaced = sorted(first ^ second, key=lambda name: -costs[name])
    name = f"operations that differ, such as {replaced[0]} in place of {replaced[-1]}"
    shared = {name: ms for name, ms in costs.items() if name not in replaced}
    return shared | {name: sum(costs[x] for x in replaced)}


def _largest(costs: dict[str, float], total: float) -> str:
    first, *rest = sorted(costs, key=lambda name: -costs[name])[:_MOST_NAMED]
    said = [f"{number(costs[first])} are in {_PHRASES.get(first, first)}"]
    notable = (name for name in rest if costs[name] >= _NOTABLE_SHARE * total)
    said += [f"{number(costs[name])} in {_PHRASES.get(name, name)}" for name in notable]
    return _listed(said)


def _listed(said: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(said[:-1]), said[-1]]))


def _remarks(trial: ExplainedTrial) -> Iterator[str]:
    """Return what else is known of one trial: a late rank, and how much is left to gain."""
    if late := trial.late_rank:
        yield (
            f"Rank {late.rank} on {late.host} needs {number(late.ms)} ms more a step than the "
            f"others, most of it in {_PHRASES.get(late.where, late.where)}."
        )
    if not (reach := trial.reach):
        return
    rates = [
        f"{number(own)} of the {number(most)} {unit} that {probe} reaches"
        for own, most, unit, probe in (
            (reach.gflops, reach.matmul_gflops, "GFLOP/s", "matmul"),
            (reach.gb_per_s, reach.stream_gb_per_s, "GB/s", "stream"),
        )
        if own and most
    ]
    ceiling = "computing" if reach.limit == "compute" else "memory"
    left = f"×{reach.headroom:.2f} is left to gain" if reach.headroom > 1 else "it has reached that"
    yield f"It runs at {', and '.join(rates)}. Its ceiling is {ceiling}: {left}."


def verdict(piece: Advice) -> str:
    """Return what a piece of advice did when it was tried."""
    if piece.ratio is None or piece.interval is None:
        return f"{piece.overrides} could not be tried: {piece.error}"
    size = f"×{piece.ratio:.2f} (95% interval {piece.interval[0]:.2f}–{piece.interval[1]:.2f})"
    unclear = "made no clear difference" if piece.interval[1] > _NOTABLE_GAIN else "did not help"
    outcome = {"helped": "helped", "slower": "made it slower"}.get(piece.verdict, unclear)
    fates = {True: f" It removed {piece.code}.", False: f" {piece.code} remained.", None: ""}
    return f"{piece.overrides} {outcome}: {size}.{fates[piece.removes_finding]}"


def alone(found: Explanation, sweep: Sweep, sweep_folder: str) -> Iterator[Block]:
    """Yield the blocks that `expt explain` prints."""
    names = [
        Command(f"{x}:", name) for x, one in _labelled(found) if (name := _meaning(x, one, sweep))
    ]
    yield from _blocks(found, [Group(names)] if names else [], with_findings=True)
    if any(piece.verdict == "untried" for piece in found.advice):
        yield Paragraph("Add --try to measure what that advice gains.")
    for label, trial in _labelled(found):
        for trace in (Path(sweep_folder, name) for name in trial.traces):
            title = f"Trace of {label}" if label else "Trace"
            if (trace / TRACE_FILE).exists():
                yield Command(f"{title}, for Perfetto:", str(trace / TRACE_FILE), "quiet")
            else:
                yield Command(f"{title}:", f"xprof --logdir {shlex.quote(str(trace))}", "quiet")


def in_report(found: Explanation, sweep: Sweep, numbers: dict[int, int]) -> Iterator[Block]:
    """Yield an explanation's blocks in its sweep's report, which lists the findings elsewhere."""
    names = []
    for label, trial in _labelled(found):
        meaning = _meaning(label, trial, sweep)
        name = f"{label} is {meaning}" if meaning else label or sweep.short_name(trial.index)
        names.append(f"{name} (#{numbers[trial.index]})" if trial.index in numbers else name)
    yield from _blocks(found, [Paragraph(f"{'; '.join(names)}.", "quiet")], with_findings=False)
    for label, trial in _labelled(found):
        for trace in trial.traces:
            title = f"Trace of {label}" if label else "Trace"
            yield Paragraph(f"{title}, in the sweep's folder: {trace}", "quiet")


def _meaning(label: str, trial: ExplainedTrial, sweep: Sweep) -> str | None:
    """Return the settings that a label stands for, unless it says them itself."""
    name = sweep.short_name(trial.index)
    return None if label in ("", name) else name


def _labelled(found: Explanation) -> Iterator[tuple[str, ExplainedTrial]]:
    return zip(labels(found), found.trials, strict=True)


def _blocks(found: Explanation, legend: list[Block], *, with_findings: bool) -> Iterator[Block]:
    """Yield the sentence, the notes, the legend, the tables and each trial's remarks."""
    yield Group([Paragraph(found.sentence, "strong"), *(Paragraph(str(x)) for x in found.notes)])
    yield from legend
    yield Group(list(tables(found)), "side-by-side")
    for label, trial in _labelled(found):
        who = f"{label}: " if label else ""
        yield from (Paragraph(who + remark) for remark in _remarks(trial))
        for finding in trial.findings if with_findings else ():
            advice = f" Try {finding.advice}" if finding.advice else ""
            yield Paragraph(f"{who}{finding.code}: {finding.message}.{advice}", "advice")
        for piece in found.advice:
            if piece.trial == trial.name and piece.verdict != "untried":
                tone: Tone = "good" if piece.verdict == "helped" else "strong"
                yield Paragraph(who + verdict(piece), tone)
