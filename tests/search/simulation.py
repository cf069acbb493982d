"""Runs a search as a job does, on launches that are made up."""

import threadpoolctl

from expt.analysis.scheduling import schedule
from expt.analysis.summary import results
from expt.execution.job.screening import Screening
from expt.search import course
from expt.search.budget import Budget
from expt.store.records import SearchState, Sweep


def search_of(trials):
    return Sweep("s", 0, (), ".", trials, stock=0)


@threadpoolctl.threadpool_limits.wrap(1)
def run_search(sweep, launch, width=1):
    """`launch(key, config)` gives a record. Returns the result, and the records in order."""
    records, history, state = [], schedule.by_trial(()), SearchState()
    while True:
        sweep, state = course.advance(sweep, history, state, width)
        if state.is_over:
            break
        budget, keys = Budget(sweep, history, width), schedule.unfinished(state, history)
        done = []
        for key in keys:
            if key.phase == "search":
                screening = Screening.plan(budget, key.trial)
                done.append(screening.conclude(launch(key, screening.config)))
            else:
                done.append(launch(key, sweep.trials[key.trial].config))
        for record in done:
            records.append(record)
            history[record.key.trial].append(record)
    return results.summarize(sweep, records, {}, {}, state), records
