"""What a profile shows of the program itself. No layout cures these, so the advice is in words."""

from expt.analysis.findings.evidence import Finding
from expt.store.explanations import ExplainedTrial

_INPUT_SHARE, _PYTHON_SHARE, _COMMUNICATION_SHARE = 0.15, 0.25, 0.2
_LAUNCH_SHARE, _TRANSFER_SHARE = 0.25, 0.15

_STAGE_ADVICE = (
    (("Parallel", "MapAndBatch"), "less work in its function, or cache() after it"),
    (("Map",), "num_parallel_calls=tf.data.AUTOTUNE in that map, or cache() after it"),
    (("Generator",), "loading in parallel: a PyDataset with workers, or tf.data's own readers"),
    (("TFRecord", "TextLine", "Interleave"), "reading files in parallel, or from a faster disk"),
    (("Shuffle",), "a smaller shuffle buffer, with the files shuffled first"),
)


def diagnose(trial: ExplainedTrial) -> list[Finding]:
    """Return the findings of a trial's profile, the costliest first."""
    found = [finding for rule in RULES if (finding := rule(trial))] if trial.parts else []
    return sorted(found, key=lambda finding: -finding.evidence["ms"])


def _measure(trial: ExplainedTrial, part: str, less: float = 0.0) -> tuple[float, float]:
    """Return a part's milliseconds and its share of the step, after taking `less` from both."""
    ms = (trial.parts or {}).get(part, 0.0) - less
    return ms, ms / (trial.step_ms - less)


def input_bound(trial: ExplainedTrial) -> Finding | None:
    ms, share = _measure(trial, "input")
    if share < _INPUT_SHARE:
        return None
    message = f"a step waits {ms:,.1f} ms for its input, {share:.0%} of its time"
    advice = "loading the next batch while this one is computed, as prefetch() does"
    if stage := trial.slowest_stage:
        message += f"; the slowest stage is {stage.name}, at {stage.ms:,.1f} ms a step"
        fitting = (text for names, text in _STAGE_ADVICE if stage.name.startswith(names))
        advice = next((f"{text}, and prefetch() at the end" for text in fitting), advice)
        if stage.name == "DataLoader":
            advice = "a larger num_workers with CPUs to match, or less work in the data set"
    return Finding("input_bound", message, advice, {"ms": ms, "share": share})


def python_bound(trial: ExplainedTrial) -> Finding | None:
    # The profiler's own cost may all be in this part.
    cost = min(
        max((trial.profiler_ms or 0.0) - trial.left_out_ms, 0.0), (trial.parts or {})["python"]
    )
    if cost >= trial.step_ms or _measure(trial, "python", cost)[1] < _PYTHON_SHARE:
        return None
    ms, share = _measure(trial, "python")
    message = f"a step spends {ms:,.1f} ms in Python with no operation running, {share:.0%} of it"
    if line := trial.slowest_line:
        message += f"; {line.ms:,.1f} ms are at {line.name}"
    advice = (
        "moving that code into a compiled function or out of the loop, or more work in a step: "
        "a larger batch, or Keras's steps_per_execution"
    )
    return Finding("python_bound", message, advice, {"ms": ms, "share": share})


def communication_bound(trial: ExplainedTrial) -> Finding | None:
    ms, share = _measure(trial, "communication")
    if share < _COMMUNICATION_SHARE:
        return None
    message = f"a step spends {ms:,.1f} ms communicating or waiting for ranks, {share:.0%} of it"
    advice = (
        "fewer or smaller exchanges: a larger batch on each rank, accumulated gradients, "
        "or one fused all-reduce"
    )
    if (late := trial.late_rank) and late.ms >= ms / 2:
        message += f"; rank {late.rank} on {late.host} is {late.ms:,.1f} ms late, in {late.where}"
        advice = f"evening out the ranks' work: rank {late.rank} has too much in {late.where}"
    return Finding("communication_bound", message, advice, {"ms": ms, "share": share})


def launch_bound(trial: ExplainedTrial) -> Finding | None:
    ms, share = _measure(trial, "launch")
    if share < _LAUNCH_SHARE:
        return None
    message = f"the GPU is idle for {ms:,.1f} ms while kernels are launched, {share:.0%} of a step"
    advice = "fewer and larger kernels: a larger batch, compiling, a fused optimizer or CUDA graphs"
    return Finding("launch_bound", message, advice, {"ms": ms, "share": share})


def transfer_bound(trial: ExplainedTrial) -> Finding | None:
    ms, share = _measure(trial, "transfer")
    if share < _TRANSFER_SHARE:
        return None
    message = f"the GPU only copies to or from the host for {ms:,.1f} ms, {share:.0%} of a step"
    advice = "pinned memory, copying the next batch during this step, or converting it on the GPU"
    return Finding("transfer_bound", message, advice, {"ms": ms, "share": share})


RULES = (input_bound, python_bound, communication_bound, launch_bound, transfer_bound)
CODES = frozenset(rule.__name__ for rule in RULES)
"""The findings that only a profiled trial can have."""
