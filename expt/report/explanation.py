"""An explanation in words, and as a report's blocks."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from expt.analysis.profile import breakdown
from expt.report.blocks import Block, Command, Group, Paragraph, Table, Tone
from expt.report.words import MISSING, number
from expt.store.explanations import Advice, Difference, ExplainedTrial, Explanation

_MOST_NAMED, _MOST_ROWS, _LONGEST_NAME = 3, 8, 80
_NOTABLE_SHARE = 0.1
_SAME_SHARE = 0.03
_NOTABLE_GAIN = 1.1
_PHRASES = {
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
    step = "a step" if first.parts else f"for one of its {_noun(first)}"
    if not differences:
        shares = _largest(breakdown.costs(first), first.step_ms)
        return f"Of the {number(first.step_ms)} ms that {first.name} takes {step}, {shares}."
    more, against = sum(one.ms for one in differences), trials[1]
    if abs(more) < _SAME_SHARE * first.step_ms:
        return (
            f"For the same work, {against.name} takes about as long as {first.name}: "
            f"{number(first.step_ms + more)} ms against {number(first.step_ms)}."
        )
    sign, word = (1, "more") if more > 0 else (-1, "less")
    costs = _net_of_replaced({one.name: sign * one.ms for one in differences}, trials)
    shares, offset = _largest(costs, abs(more)), min(costs, key=lambda name: costs[name])
    if -costs[offset] >= _NOTABLE_SHARE * abs(more):  # or the shares would exceed the whole
        verb = "saves" if more > 0 else "loses"
        shares += f"; it {verb} {number(-costs[offset])} in {_PHRASES.get(offset, offset)}"
    return (
        f"For the same work, {against.name} takes {number(first.step_ms + more)} ms where "
        f"{first.name} takes {number(first.step_ms)}. Of the {number(abs(more))} ms {word}"
        f"{' a step' if first.parts else ''}, {shares}."
    )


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
    return " and ".join(filter(None, [", ".join(said[:-1]), said[-1]]))


def _noun(trial: ExplainedTrial) -> str:
    return trial.unit.removesuffix("/s")


def _ms(value: float | None, sign: str = "") -> str:
    return MISSING if value is None else f"{round(value, 2) + 0.0:{sign},.2f}"


def _tables(explanation: Explanation) -> list[Table]:
    """Return the steps by part, and by operation. The trials are called A and B."""
    trials, labels = explanation.trials, list("AB"[: len(explanation.trials)])

    def table(title: str, rows: dict[str, list[str]], more: dict[str, float]) -> Table:
        header = [title, *labels, *(["B − A, same work"] if more else [])]
        extra = {name: [_ms(more[name], "+") if name in more else ""] for name in rows if more}
        return Table(title, header, [[x, *row, *extra.get(x, [])] for x, row in rows.items()])

    splits = [one.parts or one.outside or {} for one in trials]
    rows = {name: [_ms(split.get(name)) for split in splits] for one in splits for name in one}
    rows["all"] = [_ms(one.step_ms) for one in trials]
    if any(one.parts for one in trials):
        rows["without the profiler"] = [_ms(one.unprofiled_step_ms) for one in trials]
        rows["the profiler's cost"] = [_ms(one.profiler_ms, "+") for one in trials]
    if any(one.left_out_ms for one in trials):
        rows["of which left out"] = [_ms(one.left_out_ms) for one in trials]
    rows[f"work, in {_noun(trials[0])}"] = [number(round(one.work, 3)) for one in trials]
    rows["cores used"] = [_ms(one.cores_used) for one in trials]
    by_part = {one.name: one.ms for one in explanation.differences_by_part}
    found = [table("ms a step", rows, by_part and by_part | {"all": sum(by_part.values())})]

    costs = [breakdown.costs(one) if one.parts else {} for one in trials]
    names = {name for one in costs for name in one} - {name for one in splits for name in one}
    more = {one.name: one.ms for one in explanation.differences}
    order = sorted(names, key=lambda x: (-abs(more.get(x, 0)), -max(c.get(x, 0) for c in costs), x))
    if rows := {name: [_ms(one.get(name)) for one in costs] for name in order[:_MOST_ROWS]}:
        found.append(table("ms in operations", rows, more))
    kernels = [one.kernels for one in trials]
    order = sorted(set().union(*kernels), key=lambda x: -max(k.get(x, 0) for k in kernels))
    if rows := {x[:_LONGEST_NAME]: [_ms(k.get(x)) for k in kernels] for x in order[:_MOST_ROWS]}:
        found.append(table("ms in kernels", rows, {}))
    return found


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


def alone(found: Explanation, sweep_folder: str) -> Iterator[Block]:
    """Yield the blocks that `expt explain` prints."""
    names = Group([Command(f"{label}:", trial.name) for label, trial in _labelled(found)])
    yield from _blocks(found, names, with_findings=True)
    if any(piece.verdict == "untried" for piece in found.advice):
        yield Paragraph("Add --try to measure what that advice gains.")
    for label, trial in _labelled(found):
        for trace in trial.traces:
            path = shlex.quote(str(Path(sweep_folder, trace)))
            yield Command(f"Trace of {label}:", f"xprof --logdir {path}", "quiet")


def in_report(found: Explanation, numbers: dict[int, int]) -> Iterator[Block]:
    """Yield an explanation's blocks in its sweep's report, which lists the findings elsewhere."""
    names = (
        f"{label} is {trial.name}{f' (#{numbers[trial.index]})' if trial.index in numbers else ''}"
        for label, trial in _labelled(found)
    )
    yield from _blocks(found, Paragraph(f"{'; '.join(names)}.", "quiet"), with_findings=False)
    for label, trial in _labelled(found):
        for trace in trial.traces:
            yield Paragraph(f"Trace of {label}, in the sweep's folder: {trace}", "quiet")


def _labelled(found: Explanation) -> Iterator[tuple[str, ExplainedTrial]]:
    return zip("AB", found.trials, strict=False)


def _blocks(found: Explanation, legend: Block, *, with_findings: bool) -> Iterator[Block]:
    """Yield the sentence, the notes, the legend of A and B, the tables and each trial's remarks."""
    yield Group([Paragraph(found.sentence, "strong"), *(Paragraph(str(x)) for x in found.notes)])
    yield legend
    yield Group(_tables(found), "side-by-side")
    for label, trial in _labelled(found):
        yield from (Paragraph(f"{label}: {remark}") for remark in _remarks(trial))
        for finding in trial.findings if with_findings else ():
            advice = f" Try {finding.advice}" if finding.advice else ""
            yield Paragraph(f"{label}: {finding.code}: {finding.message}.{advice}", "advice")
        for piece in found.advice:
            if piece.trial == trial.name and piece.verdict != "untried":
                tone: Tone = "good" if piece.verdict == "helped" else "strong"
                yield Paragraph(f"{label}: {verdict(piece)}", tone)
