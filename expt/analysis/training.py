"""The training check: whether a trial trains as the script as typed does.

Every launch of a script starts from the same seeds, and notes its first batches, losses and
weights. A trial's are compared with those of a plain launch, beside the gap between two plain ones.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from expt.analysis.scheduling.schedule import History
from expt.config.schema import Config, Trial
from expt.hook._expt_hook.protocol import Sketch, Training, Update
from expt.store.records import LaunchRecord, Sweep

Verdict = Literal["same", "rounding", "other_draws", "precision", "differs", "unchecked"]

NO_FLOOR = "it takes a second launch as typed to judge the gap"

_ALLOWED = {
    "same": {"same"},
    "rounding": {"same", "rounding", "other_draws"},
    "precision": {"same", "rounding", "other_draws", "precision"},
}
_ROUNDED_LOSS, _ROUNDED_WEIGHTS = 2e-3, 0.05
"""The gaps that rounding may open within a few updates. GPUs convolve in TF32 by default."""
_FLOORS = 3
_REDRAWN_LOSS, _REDRAWN_STEP = 0.1, 1.5
_EXACT_DATA, _COMPUTED_DATA = 1e-6, 0.05
"""What reaches a model may be another model's output, which is rounded too."""
_FLOAT32_ROUNDING = 2.4e-7
_OF_THE_LOADER = ("script.workers", "script.persistent_workers")
_LATER = "later "


@dataclass(frozen=True)
class TrainingCheck:
    verdict: Verdict
    error: float | None = None
    """The largest relative gap between its losses and those of a plain launch."""
    floor: float | None = None
    """The same between two plain launches."""
    reason: str | None = None
    """What differs, or why it could not be checked."""


@dataclass(frozen=True)
class _Gap:
    """How two launches differ."""

    data: str | None
    later_data: bool
    loss: float
    first_loss: float
    weights: float
    """The typical weight's gap, as a share of how far it has moved."""
    stride: float
    """By what factor one's weights have moved further than the other's."""


def inside_values(config: Config) -> dict[str, object]:
    """Return the keys that are set to change a script from inside."""
    return {x.KEY: x.value for x in config.knobs() if x.IS_INSIDE and x.is_set and x.is_script}


def reference_of(sweep: Sweep, trial: Trial, baseline: int) -> int:
    """Return the trial that another is checked against: itself without its `script.*` keys if a
    sweep has that, and else the baseline."""
    plain = replace(trial.config, script=type(trial.config.script)())
    if sweep.is_search or plain == trial.config:
        return baseline
    return next((other.index for other in sweep.trials if other.config == plain), baseline)


def check(sweep: Sweep, history: History, index: int, reference: int) -> TrainingCheck | None:
    """Return a script's verdict, or None for a trial with no launch that looked at its training."""
    config, plain_config = sweep.trials[index].config, sweep.trials[reference].config
    own, plain = ([x for x in history.get(n, ()) if x.throughput] for n in (index, reference))
    if not any(launch.is_probed for launch in own):
        return None
    if plain_config.script != type(config.script)() and not sweep.is_search:
        return TrainingCheck("unchecked", reason="no trial runs the script as typed")
    if index != reference and (sizes := _other_batch(own[0], plain[0]) if plain else None):
        return TrainingCheck("differs", reason=sizes)
    runs, plain_runs = (_fullest(records) for records in (own, plain))
    floor = _gap(*plain_runs[:2]) if len(plain_runs) > 1 else None
    least = floor.loss if floor else None
    if index == reference:
        return TrainingCheck("same", least, least)
    if not (runs and plain_runs and (gap := _gap(runs[0], plain_runs[0]))):
        return TrainingCheck("unchecked", reason="its losses and weights could not be seen")
    pair = _Pair(config, plain_config, own[0], plain[0], runs[0], plain_runs[0])
    verdict, reason = pair.judge(gap, floor)
    return TrainingCheck(verdict, gap.loss, least, reason)


def may_win(sweep: Sweep, index: int, reference: int, found: TrainingCheck | None) -> bool:
    """A search is held to `tune.allow`. A sweep compares what the user listed, so there only a
    `script.*` key that is seen to change the training is barred."""
    config, plain = sweep.trials[index].config, sweep.trials[reference].config
    if found is None or index == reference:
        return True
    if not sweep.is_search:
        is_by_edit = replace(config, script=plain.script) == plain
        return not (is_by_edit and found.verdict == "differs")
    if found.verdict == "unchecked":
        is_strict = sweep.settings.tune.allow == "same"
        return not is_strict and inside_values(config) == inside_values(plain)
    is_listed = {"precision", "precision.tf32"} & sweep.trials[reference].varied.keys()
    return found.verdict in _ALLOWED["precision" if is_listed else sweep.settings.tune.allow]


def _fullest(records: Iterable[LaunchRecord]) -> list[Training]:
    """Return the launches' samples, first those that reach the second epoch."""
    found = [record.training for record in records if record.training]
    return sorted(found, key=lambda training: not training.has_crossed_epoch)


def _other_batch(own: LaunchRecord, plain: LaunchRecord) -> str | None:
    """Return how the samples of an update differ, going by the first where both show it."""
    rows = [x.training and x.training.updates[-1].inputs for x in (own, plain)]
    sizes = [record.samples_per_step for record in (own, plain)]
    if rows[0] and rows[1] and len(own.ranks) == len(plain.ranks):
        sizes, slack = [rows[0].rows, rows[1].rows], 0.0
    else:
        slack = 0.3  # an epoch's last batch may be in one window and not in the other
    if sizes[0] and sizes[1] and not math.isclose(sizes[0], sizes[1], rel_tol=slack):
        return f"an update has {sizes[0]:,.0f} samples, and as typed {sizes[1]:,.0f}"
    return None


@dataclass(frozen=True)
class _Pair:
    config: Config
    plain_config: Config
    launch: LaunchRecord
    plain_launch: LaunchRecord
    run: Training
    plain: Training

    def judge(self, gap: _Gap, floor: _Gap | None) -> tuple[Verdict, str | None]:
        if self.run.callback_period != self.plain.callback_period:
            return "differs", "its batch callbacks, or its epochs' ends, come at other steps"
        if floor and (floor.data or floor.loss > _REDRAWN_LOSS):
            return "unchecked", "two launches as typed do not train alike, even from one seed"
        verdict, reason = self._of_first_updates(gap, floor)
        if verdict != "differs" and self._changes_loader() and self.run.batches:
            verdict, reason = self._of_next_epoch(gap, floor) or (verdict, reason)
        if verdict == "differs" and floor is None:
            return "unchecked", NO_FLOOR
        if verdict in ("same", "rounding") and self._redraws_input():
            return "other_draws", "its workers draw other random numbers for the same samples"
        return verdict, reason

    def _of_first_updates(self, gap: _Gap, floor: _Gap | None) -> tuple[Verdict, str | None]:
        loss, weights = (floor.loss, floor.weights) if floor else (0.0, 0.0)
        if gap.data:
            return "differs", gap.data
        if self._changes_precision() and gap.loss <= _REDRAWN_LOSS:
            return "precision", None
        if gap.loss <= loss and gap.weights <= weights:
            return "same", None
        is_close = gap.loss <= max(_FLOORS * loss, _ROUNDED_LOSS)
        if is_close and gap.weights <= max(_FLOORS * weights, _ROUNDED_WEIGHTS):
            return "rounding", None
        is_alike = gap.loss <= _REDRAWN_LOSS and gap.stride <= _REDRAWN_STEP
        if is_alike and gap.first_loss > _EXACT_DATA and self._may_redraw():
            return "other_draws", "its dropout draws other random numbers"
        return "differs", "its weights move differently" if is_close else "its losses differ"

    def _of_next_epoch(self, gap: _Gap, floor: _Gap | None) -> tuple[Verdict, str] | None:
        if floor and floor.later_data:
            return "unchecked", "two launches as typed read other data in their second epoch"
        if gap.later_data:
            return "differs", "its second epoch has other samples"
        if self.run.repeats_draws and not self.plain.repeats_draws:
            return "differs", "its workers draw the same random numbers in every epoch"
        crossed = self.run.has_crossed_epoch, self.plain.has_crossed_epoch
        has_one_pass = not any(crossed) and self.launch.forecast and self.launch.forecast.seconds
        return None if all(crossed) or has_one_pass else ("unchecked", "no epoch's end was reached")

    def _changed(self) -> set[str]:
        knobs = zip(self.config.knobs(), self.plain_config.knobs(), strict=True)
        return {own.KEY for own, plain in knobs if own.value != plain.value}

    def _changes_precision(self) -> bool:
        seen = (launch.ranks[0].observation for launch in (self.launch, self.plain_launch))
        dtypes = {one.compute_dtype for one in seen if one and one.compute_dtype}
        return len(dtypes) > 1 or bool(self._changed() & {"precision.name", "precision.tf32"})

    def _may_redraw(self) -> bool:
        is_split = self.run.updates[-1].passes != self.plain.updates[-1].passes
        redrawing = {knob.KEY for knob in self.config.knobs() if knob.MAY_REDRAW}
        return self.plain.model_draws and (is_split or bool(self._changed() & redrawing))

    def _redraws_input(self) -> bool:
        draws = self.run.input_draws or self.plain.input_draws
        return draws and self._changes_loader()

    def _changes_loader(self) -> bool:
        has_other_workers = self.run.workers != self.plain.workers  # as by the script's own flag
        return has_other_workers or bool(self._changed() & set(_OF_THE_LOADER))


def _gap(first: Training, second: Training) -> _Gap | None:
    """Return None if they show no update in common."""
    others = {update.number: update for update in second.updates}
    pairs = [(update, others[update.number]) for update in first.updates if update.number in others]
    losses = [_apart(a.loss, b.loss) for a, b in pairs if a.loss is not None and b.loss is not None]
    if not losses:
        return None
    passes = sorted(first.batches.keys() & second.batches.keys())
    unlike = [name for name in passes if _batches_differ(first.batches[name], second.batches[name])]
    data = None
    if any(not name.startswith(_LATER) for name in unlike):
        data = "its loader gives other samples, or gives them in another order"
    elif any(
        a.inputs and b.inputs and _differ(a.inputs, b.inputs, _COMPUTED_DATA) for a, b in pairs
    ):
        data = "other data reaches its model"
    later_data = any(name.startswith(_LATER) for name in unlike)
    return _Gap(data, later_data, max(losses), losses[0], *_weights_gap(pairs[0], pairs[-1]))


def _apart(first: float, second: float) -> float:
    return abs(first - second) / (max(abs(first), abs(second)) or 1.0)


def _batches_differ(first: Sequence[Sketch], second: Sequence[Sketch]) -> bool:
    pairs = itertools.product(first, second)
    return any(a.rows == b.rows and _differ(a, b, _EXACT_DATA) for a, b in pairs)


def _differ(first: Sketch, second: Sketch, tolerance: float) -> bool:
    scale = max(first.scale, second.scale)
    return first.rows != second.rows or abs(first.value - second.value) > tolerance * scale


def _weights_gap(start: tuple[Update, Update], end: tuple[Update, Update]) -> tuple[float, float]:
    """Medians, since Adam gives a weight whose gradient is only rounding a full step either way."""
    if len({len(update.weights) for update in (*start, *end)}) > 1:
        return math.inf, math.inf
    gaps, strides = [], []
    for a0, b0, a, b in zip(*(update.weights for update in (*start, *end)), strict=True):
        if moved := max(abs(a - a0), abs(b - b0)):
            gaps.append(max(abs(a - b) - _FLOAT32_ROUNDING * abs(a), 0.0) / moved)
            strides.append(abs(a - a0) / (abs(b - b0) or math.ulp(moved)))
    stride = median(strides or [1.0]) or math.inf
    return median(gaps or [0.0]), max(stride, 1 / stride)
