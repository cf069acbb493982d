"""Confirming a gain: fresh rounds beside the default settings, until the outcome is known."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from expt.analysis.inference import sequential
from expt.analysis.scheduling import eligibility, load
from expt.analysis.scheduling.schedule import rounds_of
from expt.analysis.summary.trial import allows_gain
from expt.search.budget import FEWEST_ROUNDS, USEFUL_ROUNDS, Budget
from expt.store.records import LaunchKey, Race

_LEAD_TO_CHASE = 1.025
_LEAD_WORTH_OVERTIME = 1.05
_MOST_ROUNDS_FACTOR = 6
_MOST_DISTURBED_ROUNDS = 3


def judged(budget: Budget, race: Race) -> Race:
    """Return the race with the gain that its rounds show, and with a verdict if they give one."""
    sweep, history = budget.sweep, budget.history
    rounds = rounds_of(history, [race.trial, sweep.stock or 0], race.rounds)
    fresh = [x for x in history.get(race.trial, ()) if x.key.phase == "confirm"]
    if any(x.error for x in fresh) or (fresh and not eligibility.is_eligible(sweep, fresh)):
        return replace(race, verdict="no_faster")
    if fresh and not budget.passes_check(race.trial):
        return replace(race, verdict="no_faster")
    may_be_by_load = load.changes_use_of_cores(sweep, race.trial)
    # Load on one side alone is noise, and on both it may favour fewer threads.
    loads = [set(map(load.is_disturbed, pair)) for pair in rounds]
    sound = [x == {False} or (x == {True} and not may_be_by_load) for x in loads]
    if may_be_by_load and sound.count(False) >= _MOST_DISTURBED_ROUNDS * budget.attempts:
        return Race(race.trial, race.rounds, "disturbed")
    rounds = list(itertools.compress(rounds, sound))
    if not rounds:
        return race
    gain, margin = sequential.estimate(rounds)
    ratio, (low, high) = math.exp(gain.value), gain.bounds(margin)
    if race.verdict == "faster":  # every look's interval holds, and so does what they all share
        low = min(max(low, race.interval[0] if race.interval else low), ratio)
    race = replace(race, gain=ratio, interval=(low, high) if margin < math.inf else None)
    if low > 1:
        return replace(race, verdict="faster")
    if gain.value > margin:
        return replace(race, verdict="rounding")
    is_too_small = ratio < _LEAD_TO_CHASE or len(rounds) >= 3 * sweep.repeats
    return replace(race, verdict="no_faster") if is_too_small and not allows_gain(high) else race


def next_round(budget: Budget, race: Race, sides: Sequence[int]) -> list[LaunchKey]:
    """Return a round of these trials, or none if the race has had all that it may."""
    sweep, seconds = budget.sweep, budget.round_seconds(sides)
    # A first round is worth nothing without a second.
    needed = seconds * max(FEWEST_ROUNDS - len(race.rounds), 1)
    is_promising = len(race.rounds) < USEFUL_ROUNDS or (race.gain or 0) > _LEAD_WORTH_OVERTIME
    overtime = budget.total if sweep.settings.tune.budget == "auto" and is_promising else 0.0
    most = _MOST_ROUNDS_FACTOR * max(sweep.repeats, FEWEST_ROUNDS) * budget.attempts
    if needed > budget.left + overtime or len(race.rounds) >= most:
        return []
    return [LaunchKey(n, budget.next_round(), "confirm") for n in dict.fromkeys(sides)]
