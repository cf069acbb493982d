"""What has become of a sweep, from any shell. Reading writes nothing."""

from expt import schedulers
from expt.analysis.decision import advice
from expt.analysis.profile import explanation
from expt.analysis.scheduling import schedule
from expt.analysis.summary import results
from expt.analysis.summary.results import SweepResult
from expt.driver import beyond_trials
from expt.schedulers import jobs
from expt.store import explanations
from expt.store.folder import SweepStore
from expt.store.records import JobState, SearchState, Status


def job_states(store: SweepStore) -> dict[str, JobState]:
    """Return the state of each of the sweep's jobs by id, oldest first."""
    return jobs.states(store, schedulers.find(store.sweep.settings.launcher).poll)


def search_state(store: SweepStore, history: schedule.History) -> SearchState | None:
    """Return a search's decisions, or None if the sweep is no search."""
    if not store.sweep.is_search:
        return None
    if stored := store.search_state():
        return stored
    from expt.search import course

    return course.recover(store.sweep, history)


def store_search(store: SweepStore) -> None:
    """Store a search's decisions if they were derived from its launches, before those change."""
    if search := search_state(store, schedule.by_trial(store.launches())):
        store.set_search_state(search)


def result_of(store: SweepStore, *, with_runs: bool = True) -> SweepResult:
    """Return the sweep's results so far, with each unfinished trial in its job's state.

    Its findings include what `expt explain` found, and their advice agrees with what was measured.
    """
    found = explanations.read_all(store)
    tried = [piece for one in reversed(found) for piece in one.advice]
    result = explanation.with_findings(advice.checked(_summary(store), tried), found)
    result = beyond_trials.with_scaling(store, result)
    return beyond_trials.with_runs(store, result) if with_runs else result


def _summary(store: SweepStore) -> SweepResult:
    states, under_way, launches = job_states(store), store.under_way(), store.launches()
    history = schedule.by_trial(launches)
    by_trial: dict[int, JobState] = {}
    for job in sorted(store.jobs(), key=lambda job: _precedence(states.get(job.id))):
        for trial in store.sweep.trials_of_job(job.trials) if job.id in states else ():
            has_begun = trial in history or (job.id, trial) in under_way
            waits = states[job.id].status == Status.RUNNING and not has_begun
            by_trial[trial] = JobState(Status.PENDING) if waits else states[job.id]
    search = search_state(store, history)
    return results.summarize(store.sweep, launches, store.machines(), by_trial, search)


def _precedence(state: JobState | None) -> int:
    """Return a sort key that puts last the job whose state a trial shows: running, else waiting."""
    return {Status.RUNNING: 2, Status.PENDING: 1}.get(state.status, 0) if state else 0
