"""Runs a search as a job does, on launches that are made up."""

import threadpoolctl

from expt.analysis.scheduling import schedule
from expt.analysis.summary import results
from expt.execution.job.screening import Screening
from expt.search import course
from expt.search.budget import Budget
from expt.store.records import SearchState, Sweep

_BLAS = threadpoolctl.ThreadpoolController()


def search_of(trials):
    return Sweep("s", 0, (), ".", trials, stock=0)


def decisions(sweep, launch, width=1, state=None, records=()):
    """`launch(key, config)` gives a record. Yields the sweep, the state and the records so far."""
    records, history, state = list(records), schedule.by_trial(records), state or SearchState()
    while True:
        with _BLAS.limit(limits=1):
            sweep, state = course.advance(sweep, history, state, width)
        yield sweep, state, records
        if state.is_over:
            return
        budget, done = Budget(sweep, history, width, state.attempts), []
        for key in schedule.unfinished(state, history):
            if key.phase == "search":
                screening = Screening.plan(budget, key.trial)
                done.append(screening.conclude(launch(key, screening.config)))
            else:
                done.append(launch(key, sweep.trials[key.trial].config))
        for record in done:
            records.append(record)
            history[record.key.trial].append(record)


def run_search(sweep, launch, width=1):
    """Returns the result, and the records in order."""
    *_, (sweep, state, records) = decisions(sweep, launch, width)
    return results.summarize(sweep, records, {}, {}, state), records
