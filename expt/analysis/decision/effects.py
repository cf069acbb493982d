"""Which setting mattered: each key's effect, from trials that differ in that key alone.

An effect is a contrast of log throughputs in a factorial design: the mean log ratio over all such
pairs of trials, taken within rounds. Each is tested by `Estimate.is_nonzero`, with Bonferroni's
correction for the number of effects.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from expt.analysis.inference.rounds import Sample, contrast, mean_difference, mean_terms
from expt.analysis.inference.statistics import ALPHA, Estimate, Interval
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.hardware.topology import grouped

_NOTICEABLE = 0.05
_MOST_LEVELS = 24


@dataclass(frozen=True)
class Effect:
    """What changing one key from `base` to `value` does to throughput."""

    key: str
    base: str
    value: str
    ratio: float
    """Throughput at `value` over throughput at `base`, averaged over the other keys."""
    interval: Interval
    significant: bool
    sentence: str
    depends_on: str | None = None


@dataclass(frozen=True)
class _Cell:
    """One trial of the factorial design: its value of each key, and its launches."""

    levels: dict[str, str]
    sample: Sample


_Pair = tuple[dict[str, str], Sample, Sample]
"""The other keys' values, and the two trials that have them: with the value, and with the base."""


def find(result: SweepResult) -> list[Effect]:
    """Return the effects, largest first. A search has none: it repeats only promising trials."""
    if result.tuning:
        return []
    effects = [effect for group in result.rankings() for effect in _effects_in_ranking(group)]
    return sorted(effects, key=lambda effect: -max(effect.ratio, 1 / effect.ratio))


def factors(results: Sequence[TrialResult]) -> dict[str, list[str]]:
    """Return each varying key's value in each trial. Keys that always change together are one."""
    keys = dict.fromkeys(key for result in results for key in result.trial.varied)
    columns = {key: [result.trial.varied.get(key, "") for result in results] for key in keys}
    varying = [key for key, column in columns.items() if len(set(column)) > 1]

    def pattern(key: str) -> tuple[int, ...]:
        """Return which trials share a value of the key, whatever the values are."""
        firsts: dict[str, int] = {}
        return tuple(firsts.setdefault(value, len(firsts)) for value in columns[key])

    merged = {}
    for names in grouped(varying, pattern):
        rows = zip(*(columns[name] for name in names), strict=True)
        merged["/".join(names)] = ["/".join(row) for row in rows]
    return merged


def _effects_in_ranking(group: list[TrialResult]) -> list[Effect]:
    results = sorted((r for r in group if r.estimate), key=lambda result: result.trial.index)
    columns = factors(results)
    if len(columns) < 2:
        return []
    cells = [
        _Cell({key: column[n] for key, column in columns.items()}, result.sample)
        for n, result in enumerate(results)
    ]
    contrasts = []
    for key, column in columns.items():
        base, *values = dict.fromkeys(column)
        if len(values) >= _MOST_LEVELS:
            continue
        for value in values:
            if pairs := _pairs(cells, key, base, value):
                contrasts.append((key, base, value, pairs))
    return [_effect(*one, ALPHA / len(contrasts)) for one in contrasts]


def _pairs(cells: list[_Cell], key: str, base: str, value: str) -> list[_Pair]:
    """Return each two trials that differ only in `key`, being `value` and `base`."""

    def rest(cell: _Cell) -> tuple[tuple[str, str], ...]:
        return tuple(item for item in cell.levels.items() if item[0] != key)

    bases = {rest(cell): cell.sample for cell in cells if cell.levels[key] == base}
    return [
        (dict(rest(cell)), cell.sample, bases[rest(cell)])
        for cell in cells
        if cell.levels[key] == value and rest(cell) in bases
    ]


def _samples(pairs: list[_Pair]) -> list[tuple[Sample, Sample]]:
    return [(value, base) for _, value, base in pairs]


def _effect(key: str, base: str, value: str, pairs: list[_Pair], alpha: float) -> Effect:
    overall = mean_difference(_samples(pairs))
    ratio, (low, high) = overall.ratio()
    significant, size = overall.is_nonzero(alpha), f"×{ratio:.2f} ({low:.2f}–{high:.2f})"
    change = f"{'raises' if ratio > 1 else 'lowers'} throughput, {size}"
    sentence = f"{key} from {base} to {value} "
    if significant:
        sentence += change
    elif overall.is_hidden_by_rounding(alpha):
        sentence += f"makes no clear difference, {size}, "
        sentence += "as rounding in the program's output could explain it"
    elif low > 1 or high < 1:
        sentence += f"may {'raise' if ratio > 1 else 'lower'} throughput, {size}, "
        sentence += "but among so many comparisons that could be chance"
    else:
        sentence += f"makes no clear difference, {size}"
    depends_on = None
    if interaction := _interaction(pairs, alpha):
        depends_on, first, second = interaction
        parts = " and ".join(
            f"×{side.ratio()[0]:.2f} at {level}" for level, side in (first, second)
        )
        sentence += f"; it depends on {depends_on}: {parts}"
    return Effect(key, base, value, ratio, (low, high), significant, f"{sentence}.", depends_on)


def _interaction(
    pairs: list[_Pair], alpha: float
) -> tuple[str, tuple[str, Estimate], tuple[str, Estimate]] | None:
    """Return the other key on which the effect depends most, or None if it clearly has none.

    With it come the two of its values between which the effect differs most, each with the effect
    there.
    """
    candidates = []
    for name in pairs[0][0]:
        levels = list(dict.fromkeys(pair[0][name] for pair in pairs))[:_MOST_LEVELS]
        at = {
            level: _samples([pair for pair in pairs if pair[0][name] == level]) for level in levels
        }
        sides = [(level, contrast(mean_terms(some)), some) for level, some in at.items()]
        candidates += [(name, *two) for two in itertools.combinations(sides, 2)]
    # The widest gap first, since testing one means going through all of its launches.
    for name, first, second in sorted(
        candidates, key=lambda x: -abs(x[1][1].value - x[2][1].value)
    ):
        if abs(first[1].value - second[1].value) <= _NOTICEABLE:
            break
        gap = contrast(mean_terms(first[2]) + mean_terms(second[2], -1))
        if gap.is_nonzero(alpha / len(candidates)):
            return name, first[:2], second[:2]
    return None
