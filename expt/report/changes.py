"""What a winner changes, what each change contributes, and what that does to the training."""

from collections.abc import Iterator

from expt.analysis.decision import effects
from expt.analysis.decision.conclusion import Conclusion, casts_doubt
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.report import doubts

_WORTH_NAMING, _LARGE = 1.05, 1.25
_VERDICTS = {
    "same": "Its first losses and weights were exactly those of the script as typed.",
    "rounding": "Its first losses and weights were those of the script as typed, to rounding.",
    "other_draws": "It trains as typed, but {reason}.",
    "precision": "It computes in another precision, which moved its first losses by {drift}.",
    "differs": "It changes the training: {reason}.",
    "unchecked": "Its training was not checked: {reason}.",
}


def sentences(result: SweepResult, use: TrialResult, baseline: TrialResult) -> Iterator[str]:
    """Yield what a reader must know before using a trial, and what else is on offer."""
    tuning = result.tuning
    if tuning and tuning.beats_stock and len(tuning.contributions) > 1:
        largest = sorted(tuning.contributions.items(), key=lambda item: -item[1])
        each = ", ".join(f"{key.removesuffix('.name')} ×{ratio:.2f}" for key, ratio in largest)
        yield f"Each change beside the others, roughly: {each}."
    if use is not baseline and use.training_check:
        yield verdict(use)
    rows, offers = doubts.row_numbers(result), tuning.offers if tuning else {}
    for one, ratio in _faster_but_barred(result, use, offers):
        name, row = one.trial.changes_from(use.trial), rows[one.trial.index]
        is_precision = one.training_check and one.training_check.verdict == "precision"
        remedy = "tune.allow=precision lets it win, and " if is_precision else ""
        yield (
            f"With {name} it ran at ×{ratio:.2f} of that. {verdict(one)} "
            f"It was not chosen: {remedy}`--trial {row}` runs it."
        )


def largest_effect(facts: Conclusion, result: SweepResult) -> str | None:
    """Return a sweep's largest clear effect with its reason, unless the gain is about as large."""
    if len(result.rankings()) > 1:
        return None
    effect = next((found for found in effects.find(result) if found.significant), None)
    if not effect or (size := max(effect.ratio, 1 / effect.ratio)) < _LARGE * (facts.gain or 1):
        return None
    slow, fast = (effect.base, effect.value) if effect.ratio > 1 else (effect.value, effect.base)
    levels = list(zip(effects.factors(facts.ranking)[effect.key], facts.ranking, strict=True))
    harmless = {x.code for level, one in levels if level == fast for x in one.findings}
    found = (x for level, one in levels if level == slow for x in one.findings)
    causes = (x for x in found if x.code not in harmless and not casts_doubt(x, of_the_best=True))
    reason = next((f", where {cause.message}" for cause in causes), "")
    return f"{effect.key} matters most: {fast} is {size:.2f} times as fast as {slow}{reason}."


def verdict(one: TrialResult) -> str:
    found = one.training_check
    assert found
    drift = f"{100 * (found.error or 0):.2g}%"
    return _VERDICTS[found.verdict].format(reason=found.reason, drift=drift)


def _faster_but_barred(
    result: SweepResult, use: TrialResult, offers: dict[int, float]
) -> list[tuple[TrialResult, float]]:
    """Return the lower precisions that gain, and the fastest other trial that may not win."""
    barred = [one for one in result.trials if one.is_barred and one.values]
    found = [(one, offers[one.trial.index]) for one in barred if one.trial.index in offers]
    others = (one for one in barred if one.trial.index not in offers)
    ratios = ((one, ratio.value) for one in others if (ratio := one.ratio_to(use)))
    found += sorted(ratios, key=lambda pair: -pair[1])[:1]
    return [(one, ratio) for one, ratio in found if ratio >= _WORTH_NAMING]
