"""What each of a leader's changes contributes, so that one which contributes nothing is left out.

The leader takes turns with itself without each change, and with itself in each lower precision and
with each likely change that it lacks: the search's own launches are too noisy for a small gain.
"""

from collections.abc import Collection

from expt.analysis.scheduling.schedule import ratio_in, weighed
from expt.search import variants
from expt.search.budget import Budget
from expt.store.records import Sweep, Weighing

_LEAST_CONTRIBUTION = 1.02
_MOST_ADDITIONS = 3


def plan(
    budget: Budget,
    leader: int,
    keys: Collection[str],
    offers: variants.Proposals,
    likely: variants.Proposals,
) -> tuple[Sweep, Weighing]:
    """Return the round for the changes of these keys, and a sweep that has its trials."""
    sweep, trial = budget.sweep, budget.sweep.trials[leader]
    without, offered, added = {}, [], []
    for key, value in as_typed(sweep, keys).items():
        sweep, without[key] = variants.added(sweep, variants.changed(sweep, trial, {key: value}))
    for key, value in offers:
        sweep, index = variants.added(sweep, variants.changed(sweep, trial, {key: value}))
        offered.append(index)
    for key, value in sorted(likely, key=lambda change: -likely[change])[:_MOST_ADDITIONS]:
        sweep, index = variants.added(sweep, variants.changed(sweep, trial, {key: value}))
        added += [index] * (index != leader)
    return sweep, Weighing(leader, budget.next_round(), without, tuple(offered), tuple(added))


def useful_additions(budget: Budget, weighing: Weighing) -> dict[str, object]:
    """Return the changes that the leader lacks, and that gained and passed the training check."""
    sweep, found = budget.sweep, dict[str, object]()
    own = variants.edits_of(sweep, sweep.trials[weighing.trial])
    for index in weighing.additions:
        ratio = ratio_in(budget.history, [index, weighing.trial], [weighing.round]) or 0
        if ratio >= _LEAST_CONTRIBUTION and budget.passes_check(index):
            found |= dict(variants.edits_of(sweep, sweep.trials[index]).items() - own.items())
    return found


def as_typed(sweep: Sweep, keys: Collection[str]) -> dict[str, object]:
    """Return the default trial's values of the knobs among these keys."""
    knobs = sweep.trials[0].config.knobs()
    return {x.KEY: x.value for x in knobs if x.KEY in keys or variants.label(x.KEY) in keys}


def least_useful(budget: Budget, weighing: Weighing) -> list[str]:
    """Return the keys that contribute nothing, the worst first."""
    found = weighed(budget.sweep, budget.history, weighing)
    return sorted((key for key in found if found[key] < _LEAST_CONTRIBUTION), key=found.__getitem__)
