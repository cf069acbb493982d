"""The course of `expt tune`: search, bank a large gain at once, weigh the leader's changes, and
race it against the default settings. Each decision follows from the launches and earlier ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from expt.analysis.scheduling import schedule
from expt.analysis.scheduling.schedule import History, is_hopeless, phase
from expt.search import pruning, racing, variants, weighing
from expt.search.budget import FEWEST_ROUNDS, Budget
from expt.search.sampler import LARGE_LEAD, Search
from expt.store.records import LaunchKey, Race, SearchState, Sweep, Weighing

_EARLY_ROUNDS, _MOST_RACES = 3, 3
_LOST = ("no_faster", "disturbed")
_LEAD_TO_RACE_AGAIN = 1.11
_LEAD_OVER_BANKED = 1.03
_SAME_SPEED = 0.97


class Decision(NamedTuple):
    sweep: Sweep
    """It may have gained trials, which are to be stored before the state is."""
    state: SearchState


def advance(sweep: Sweep, history: History, state: SearchState, width: int = 1) -> Decision:
    """Return the search's next launches, or its end. `width` launches can run at once.

    It decides nothing while launches that it has asked for are missing.
    """
    if schedule.unfinished(state, history):
        return Decision(sweep, replace(state, is_over=False))
    if state.is_over:
        return Decision(sweep, state)
    course = _Course(Budget(sweep, history, width, state.attempts), state)
    keys = [key for key in course.next_launches() if not is_hopeless(history.get(key.trial, ()))]
    keys = schedule.in_rounds(keys, sweep.settings.measure.seed)
    state = replace(course.state, launches=(*state.launches, *keys), is_over=not keys)
    return Decision(course.budget.sweep, state)


def recover(sweep: Sweep, history: History) -> SearchState:
    """Return the state of a search whose stored decisions are lost or damaged."""
    launches = sorted((x.key for records in history.values() for x in records), key=_repeat)
    confirmed = [key.trial for key in launches if key.phase == "confirm" and key.trial]
    lost = SearchState(tuple(launches), confirmed[-1] if confirmed else None)
    decision = advance(sweep, history, lost)
    return decision.state if decision.sweep is sweep else lost


def reopened(state: SearchState) -> SearchState:
    """Return an undecided search with another budget: for its last race, or to find a rival."""
    races = tuple(replace(x, verdict="open") if x.trial == state.winner else x for x in state.races)
    winner, attempts = state.winner or None, state.attempts + 1
    return replace(state, is_over=False, races=races, winner=winner, attempts=attempts)


def _repeat(key: LaunchKey) -> int:
    return key.repeat


class _Course:
    def __init__(self, budget: Budget, state: SearchState) -> None:
        self.budget, self.history = budget, budget.history
        self.state = replace(state, budget=budget.total)

    def next_launches(self) -> list[LaunchKey]:
        if not self.history.get(0):
            return [LaunchKey(0, 0, "search")]
        keys = self._go_on_racing() if self.state.races else []
        if not keys and self.state.winner is None:
            keys = self._search()
            if not keys and self.state.winner:  # also one whose early race was left unsettled
                keys = self._start_race(self.state.winner)
        while not keys and (winner := self.state.winner) is not None:
            if winner and all(race.trial != winner for race in self.state.races[-1:]):
                keys = self._start_race(winner)
            elif not self._take_next_leader():
                return self._top_up()
        return keys

    def _look(self) -> Search:
        idle = pruning.idle_keys(self.budget.sweep, self.budget.searched)
        return Search(self.budget, idle, [x.trial for x in self.state.races if x.verdict in _LOST])

    def _take_next_leader(self) -> bool:
        """After a lost race, return whether another setting still leads, and so is the winner."""
        races = self.state.races
        if self.state.banked or not 0 < len(races) < _MOST_RACES or races[-1].verdict not in _LOST:
            return False
        search = self._look()
        if not (other := search.runner_up):
            return False
        if races[-1].verdict == "no_faster" and search.lead(other, 0) < _LEAD_TO_RACE_AGAIN:
            return False
        self.state = replace(self.state, winner=other)
        return True

    def _search(self) -> list[LaunchKey]:
        """Return the search's or the weighing's next launches. With none, the winner is set."""
        budget, state = self.budget, self.state
        search = self._look()
        dropped = int(search.is_dropped[: len(budget.sweep.trials)].sum())
        self.state, best = replace(state, idle_keys=search.idle, dropped=dropped), search.best
        if best and self._is_worth_banking(search, best) and (keys := self._start_race(best)):
            return keys
        if not state.weighings and (picks := search.picks()):
            indexes = [self._add(search, pick) for pick in picks]
            return [LaunchKey(n, self._next_repeat(n), "search") for n in indexes]
        self.state = replace(self.state, untried=search.untried(), was_busy=search.is_busy)
        if best is None:
            return []
        banked = self.state.banked
        if banked in search.eligible and banked and search.lead(best, banked) < _LEAD_OVER_BANKED:
            best = banked
        if keys := self._weigh(search, best):
            return keys
        # "Keep the defaults" is said only once the best alternative has been raced.
        self.state = replace(self.state, winner=self._lean(search, best) or search.runner_up or 0)
        return []

    def _is_worth_banking(self, search: Search, best: int) -> bool:
        """Return whether the leader is raced at once: the first, and one far ahead of that."""
        races, banked = self.state.races, self.state.banked
        if not races:
            return 0 in search.eligible and search.lead(best, 0) >= search.lead_to_race
        is_second = len(races) == 1 and banked in search.eligible and search.is_of_script
        return bool(is_second and banked and search.lead(best, banked) >= LARGE_LEAD)

    def _add(self, search: Search, pick: int) -> int:
        if pick < len(search.budget.sweep.trials):
            return pick
        sweep, index = variants.added(self.budget.sweep, search.sweep.trials[pick])
        self.budget = replace(self.budget, sweep=sweep)
        return index

    def _next_repeat(self, trial: int) -> int:
        return max((record.key.repeat for record in self.history.get(trial, ())), default=-1) + 1

    # Weighing.

    def _weigh(self, search: Search, leader: int) -> list[LaunchKey]:
        """Return a script's round without each change, and then one without all that were idle."""
        budget, launches = self.budget, search.searched[leader]
        done = [one for one in self.state.weighings if one.trial == leader]
        if not any(launch.is_probed for launch in launches) or len(done) > 1:
            return []
        if not done:
            keys = [x.key for x in search.axes if x.labels[leader] != x.labels[0]]
            proposed = variants.proposals(budget.sweep, budget.sweep.trials[leader], launches)
            offers = {x: y for x, y in proposed.items() if x[0] in variants.PRECISIONS}
            offers = {} if budget.sweep.settings.tune.allow == "precision" else offers
            likely = {x: y for x, y in proposed.items() if y > 0 and search.may_add(leader, x[0])}
            keys = keys if len(keys) > 1 else []
            sweep, planned = weighing.plan(budget, leader, keys, offers, likely)
        elif len(idle := self._idle_changes(done[0])) > 1:
            sweep, lean = self._without(leader, idle, {})
            planned = Weighing(leader, budget.next_round(), {" ".join(idle): lean})
        else:
            return []
        others = (*planned.without.values(), *planned.offers, *planned.additions)
        sides = list(dict.fromkeys([leader, *others]))
        wider = replace(budget, sweep=sweep)
        spare = wider.left - (0 if self.state.banked == leader else wider.reserve(leader, 3))
        is_affordable = sweep.settings.tune.budget == "auto" or wider.round_seconds(sides) <= spare
        if len(sides) < 2 or not is_affordable:
            return []
        self.budget, weighings = wider, (*self.state.weighings, planned)
        self.state = replace(self.state, weighings=weighings)
        return [LaunchKey(n, planned.round, "weigh") for n in sides]

    def _idle_changes(self, weighed: Weighing) -> list[str]:
        """The most useful change stays, whatever it contributes: the race will judge it."""
        return weighing.least_useful(self.budget, weighed)[: len(weighed.without) - 1]

    def _lean(self, search: Search, leader: int) -> int:
        """Return the leader without the changes that contribute nothing, and with any that do."""
        done = [one for one in self.state.weighings if one.trial == leader]
        idle = self._idle_changes(done[0]) if done else []
        # Two changes may each stand in for the other, so only a second round drops several.
        if not any(weighing.least_useful(self.budget, later) for later in done[1:]):
            idle = idle[:1]
        idle += [key for key in search.idle if done]
        more = weighing.useful_additions(self.budget, done[0]) if done else {}
        if not (idle or more):
            return leader
        sweep, lean = self._without(leader, idle, more)
        wider, race = replace(self.budget, sweep=sweep), Race(lean)
        if not (self.history.get(lean) or racing.next_round(wider, race, self._sides(race))):
            return leader  # there is no time left to run it at all
        self.budget = wider
        return lean

    def _without(
        self, leader: int, keys: Sequence[str], more: variants.Changes
    ) -> tuple[Sweep, int]:
        sweep = self.budget.sweep
        changes = {**weighing.as_typed(sweep, keys), **more}
        plain = variants.changed(sweep, sweep.trials[leader], changes)
        return variants.added(sweep, plain)

    # Racing.

    def _start_race(self, trial: int) -> list[LaunchKey]:
        """The first alternative was chosen blind, so it and the first launch are a round."""
        earlier = next((race for race in self.state.races if race.trial == trial), None)
        if earlier is None:
            confirming = phase(self.history, "confirm").get(trial, ())
            is_opening = self.state.launches[1:2] == (LaunchKey(trial, 0, "search"),)
            numbers = [0] * is_opening + sorted(record.key.repeat for record in confirming)
            earlier = Race(trial, tuple(numbers))
        others = [race for race in self.state.races if race is not earlier]
        race = replace(earlier, verdict="open") if earlier.verdict == "unsettled" else earlier
        self.state = replace(self.state, races=(*others, race))
        return self._go_on_racing()

    def _go_on_racing(self) -> list[LaunchKey]:
        race = self.state.races[-1]
        if race.verdict in ("open", "faster"):
            race = racing.judged(self.budget, race)
        keys = []
        if race.verdict == "open":
            is_early = self.state.winner is None
            # Where the default settings cannot run, there is only the figure to take.
            if (
                is_hopeless(self.history[0])
                or (is_early and len(race.rounds) >= _EARLY_ROUNDS)
                or not (keys := racing.next_round(self.budget, race, self._sides(race)))
            ):
                race = replace(race, verdict="unsettled")
        self._record(race, keys)
        return keys

    def _sides(self, race: Race) -> list[int]:
        """A banked trial that the search has left far behind need not run again, unless the gains
        say otherwise. Those are from different times, so only a shared round can settle it."""
        searched = (self.budget.searched.get(n, ()) for n in (race.trial, self.state.banked or 0))
        own, banked = map(schedule.throughputs, searched)
        is_behind = own and banked and min(own) >= LARGE_LEAD * max(banked)
        if race.gain and self.state.banked:
            is_behind = is_behind and self._ratio_to(race, self.state.banked) >= 1
        sides = (0, race.trial, 0 if is_behind else self.state.banked or 0)
        return [n for n in sides if not is_hopeless(self.history.get(n, ()))]

    def _record(self, race: Race, keys: Sequence[LaunchKey]) -> None:
        """Store the last race with its next round, and bank it if it is the best that has won."""
        race = replace(race, rounds=(*race.rounds, *map(_repeat, keys[:1])))
        banked = self.state.banked
        if race.verdict == "faster":
            ratio = self._ratio_to(race, banked) if banked else 1.0
            own, others = (len(self._changes(n)) for n in (race.trial, banked or 0))
            is_leaner = own < others and any(x.trial == banked for x in self.state.weighings)
            banked = race.trial if ratio >= (_SAME_SPEED if is_leaner else 1) else banked
        elif race.trial == banked:
            banked = None  # it has failed since
        self.state = replace(self.state, races=(*self.state.races[:-1], race), banked=banked)

    def _ratio_to(self, race: Race, banked: int) -> float:
        """Return a race's trial over the banked one: in its rounds, or else by their gains."""
        earlier = next(x.gain for x in self.state.races if x.trial == banked)
        by_gains = race.gain / earlier if race.gain and earlier else 0.0
        return schedule.ratio_in(self.history, [race.trial, banked], race.rounds) or by_gains

    def _changes(self, trial: int) -> list[str]:
        return self.budget.sweep.short_name(trial).split()

    def _top_up(self) -> list[LaunchKey]:
        """Return a round for a winner with too few fresh launches to have an interval."""
        race = next((x for x in self.state.races[-1:] if x.trial == self.state.winner), Race(0))
        sides = [
            n for n in dict.fromkeys([0, race.trial]) if not is_hopeless(self.history.get(n, ()))
        ]
        fresh = phase(self.history, "confirm").get(race.trial, ())
        if len(fresh) >= FEWEST_ROUNDS or race.verdict in _LOST or race.trial not in sides:
            return []
        keys = racing.next_round(self.budget, Race(race.trial, (0,) * len(fresh)), sides)
        if race.trial:
            self._record(race, keys)
        return keys
