"""A job's main loop: it starts launches until none is missing, and writes their records."""

import contextlib
import errno
import logging
import os
import resource
import tempfile
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

from expt import signals, verbose
from expt.analysis.scheduling import schedule
from expt.config.schema import Config
from expt.errors import BadInput, FailureKind, LaunchError
from expt.execution.allocation import Allocation, SchedulerDown
from expt.execution.job import rehearsals
from expt.execution.job.runner import LaunchRunner
from expt.execution.job.screening import Screening
from expt.execution.start.processes import ForkServers
from expt.execution.turns.interleaving import Interleaver
from expt.execution.turns.scheduler import Participant
from expt.hardware import proc, syscalls
from expt.placement import lanes
from expt.placement.lanes import Lane
from expt.placement.spec import LaunchSpec
from expt.search.budget import Budget
from expt.store import profiles
from expt.store.folder import SweepStore
from expt.store.records import JobState, LaunchKey, LaunchRecord, Status

OUT_OF_TIME = JobState(Status.FAILED, "its job reached the time limit")

_RESERVE_BYTES = 1 << 20
_HANDOVER_SECONDS = 10
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assignment:
    """What a job is to do."""

    store: SweepStore
    job: str
    trials: tuple[int, ...]
    cpus: tuple[int, ...] = ()
    """The CPUs that the sweep has leased, if it runs under leases."""
    hold: Path | None = None
    """No launch starts while this file exists."""


def run(
    assignment: Assignment, allocate: Callable[[], Allocation], is_abandoned: Callable[[], bool]
) -> JobState | None:
    """Run the job. Return how it ended, or None if it was stopped from outside."""
    verbose.enable_if_inherited()
    for name in [name for name in os.environ if name.startswith("SUBMITIT_")]:
        del os.environ[name]
    os.environ.setdefault("PYTHONHASHSEED", "0")  # or a set of words gives each launch other data
    syscalls.adopt_orphans()
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))  # a socket for each rank
    stop = threading.Event()
    signals.catch(signals.ENDING, lambda *_: stop.set())
    try:
        os.chdir(assignment.store.sweep.directory)  # a trial's paths are relative to it
        return _Job(assignment, allocate(), stop, is_abandoned).run()
    except (LaunchError, BadInput, SchedulerDown) as error:
        _log.debug("the job cannot go on", exc_info=True)
        return None if stop.is_set() else JobState(Status.FAILED, str(error))
    except OSError as error:
        _log.debug("the job cannot go on", exc_info=True)
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return JobState(Status.FAILED, "results cannot be written: the disk or quota is full")
        return JobState(Status.FAILED, f"its job could not go on: {error}")
    finally:
        proc.kill_children()


class _Job:
    def __init__(
        self,
        assignment: Assignment,
        allocation: Allocation,
        stop: threading.Event,
        is_abandoned: Callable[[], bool],
    ) -> None:
        self.store, self.sweep = assignment.store, assignment.store.sweep
        self.assignment, self.allocation = assignment, allocation
        self.stop, self.is_abandoned = stop, is_abandoned
        trials = self.sweep.trials_of_job(assignment.trials)
        self.configs = {index: self.sweep.trials[index].config for index in trials}
        launcher, self.topology = self.sweep.settings.launcher, allocation.machines[0].topology
        self.free_lanes = lanes.split(list(self.configs.values()), self.topology)
        self.lane_order = {lane: position for position, lane in enumerate(self.free_lanes)}
        self.width = min(launcher.parallel or len(self.free_lanes), len(self.free_lanes))
        """How many launches run at once."""
        log = self.store.path / f"jobs/{assignment.job}.fork_servers.log"
        configs = self.configs.values()
        has_rehearsals = any(rehearsals.is_rehearsed(config, self.store) for config in configs)
        self.fork_servers = ForkServers(allocation, log, assignment.cpus, configs, has_rehearsals)
        self.runner = LaunchRunner(
            self.store,
            assignment.job,
            allocation,
            self.fork_servers,
            stop,
            has_node_to_itself=self.width == 1 and launcher.exclusive,
            shares_cores=self.width > 1 and len(self.free_lanes) > len(self.topology.cores),
        )
        self.interleaver = Interleaver(self.sweep, self.topology, self.width, self._spec, stop)
        for index in profiles.requested(self.store):
            if self.sweep.trials[index].config.workload.program():
                self.interleaver.barred[index] = "it is profiled"
        self.screenings: dict[LaunchKey, Screening] = {}
        """How a search's next launches are to be run."""
        self.history = schedule.by_trial(())
        self.succeeded: set[int] = set()
        self.longest_by_trial: dict[int, float] = {}
        for record in self.store.launches():
            self._remember(record)
        self.running: dict[Future[LaunchRecord | None], list[Lane]] = {}
        self.longest = 0.0
        """The longest launch of this job so far, in seconds."""
        self.is_out_of_time = False

    def run(self) -> JobState | None:
        with contextlib.ExitStack() as stack:
            # Given up when the disk fills, so that the launch in hand and the cause can be written.
            # It has no name, so the kernel frees it however the job dies.
            self.reserve = stack.enter_context(tempfile.TemporaryFile(dir=self.store.path / "jobs"))
            stack.callback(rehearsals.clear, self.store, self.assignment.job)
            stack.callback(self.fork_servers.close)
            pool = stack.enter_context(ThreadPoolExecutor(self.width))
            stack.callback(self.stop.set)
            self.reserve.write(os.urandom(_RESERVE_BYTES))
            self.reserve.flush()
            os.fsync(self.reserve.fileno())
            for machine in self.allocation.machines:
                self.store.add_machine(self.assignment.job, machine)
            threading.Thread(target=self._stop_when_due, daemon=True).start()
            self._start_fork_servers()
            hold = self.assignment.hold
            while hold and hold.exists() and not self.stop.wait(0.02):
                pass
            while not self.stop.is_set():
                if not (keys := self._next_launches()):
                    return JobState(Status.OK)
                if not self._dispatch(deque(keys), pool):
                    return OUT_OF_TIME
            return OUT_OF_TIME if self.is_out_of_time else None

    def _next_launches(self) -> list[LaunchKey]:
        """Return the launches to run next. A search's choice is stored before it is acted on."""
        if not self.sweep.is_search or self.sweep.extensions:  # an extended search is over
            search = self.store.search_state()
            due = schedule.due_launches(self.sweep, self.history, search, self.configs)
            return schedule.without_later_rounds(self.sweep, due)
        import threadpoolctl  # only now, as the KMP_ variable that it sets is not the shell's

        from expt.search import course

        with threadpoolctl.threadpool_limits(1):  # or BLAS threads spin on into the launch
            state = self.store.search_state() or course.recover(self.sweep, self.history)
            sweep, state = course.advance(self.sweep, self.history, state, self.width)
        if sweep is not self.sweep:
            self.store.set_sweep(sweep)
            self.sweep = self.interleaver.sweep = sweep
            self.configs = {trial.index: trial.config for trial in sweep.trials}
        self.store.set_search_state(state)
        keys = schedule.unfinished(state, self.history)
        search_budget = Budget(self.sweep, self.history, self.width, state.attempts)
        searching = (key for key in keys if key.phase == "search")
        self.screenings = {key: Screening.plan(search_budget, key.trial) for key in searching}
        return keys

    def _stop_when_due(self) -> None:
        """A launch that overruns is left to the next job, which must be submitted in time."""
        while not self.stop.wait(0.2):
            if self.longest and self.allocation.seconds_left() < _HANDOVER_SECONDS:
                self.is_out_of_time = True
            if self.is_out_of_time or self.is_abandoned():
                self.stop.set()

    def _start_fork_servers(self) -> None:
        """Do all imports before any window. A serial search starts each server as it needs it."""
        if self.sweep.is_search and self.width == 1:
            return
        keys: dict[str | None, None] = {}
        lacking = schedule.due_launches(self.sweep, self.history, trials=self.configs)
        due = {key.trial for key in lacking}
        for index, config in self.configs.items():
            if index in due and not config.workload.program():
                with contextlib.suppress(LaunchError, BadInput):  # its launch will report it
                    keys[self._spec(config).fork_server] = None
        for server in [self.fork_servers.get(key) for key in keys if key]:
            with contextlib.suppress(LaunchError):
                if server:
                    server.wait_until_ready(self.stop)

    def _spec(self, config: Config) -> LaunchSpec:
        """Return the spec that a trial's launch has while no other is running."""
        return self.runner.spec_for(config, self.free_lanes[: lanes.needed(config, self.topology)])

    def _dispatch(self, keys: deque[LaunchKey], pool: ThreadPoolExecutor) -> bool:
        """Start each launch the moment that its lanes are free. False if time ran out."""
        in_time = True
        while keys and in_time and not self.stop.is_set():
            trial = keys[0].trial
            count = lanes.needed(self.configs[trial], self.topology)
            if not self._is_due(trial):
                keys.popleft()
            elif len(self.running) >= self.width or len(self.free_lanes) < count:
                self._collect()
            elif in_time := self._fits_in_time(keys[0]):
                if len(group := self.interleaver.group(keys, self._is_due)) > 1:
                    self._interleave(group, keys)
                    continue
                held, self.free_lanes = self.free_lanes[:count], self.free_lanes[count:]
                self.running[pool.submit(self._launch, keys.popleft(), held)] = held
        while self.running:
            self._collect()
        return in_time

    def _is_due(self, trial: int) -> bool:
        return trial in self.succeeded or not schedule.is_hopeless(self.history[trial])

    def _interleave(self, group: list[LaunchKey], keys: deque[LaunchKey]) -> None:
        """Run a group of `keys` in turns, and leave in `keys` those that are still to run."""
        for key in group:
            keys.remove(key)
        records, left = self.interleaver.run(
            group,
            lambda key, participant: self._launch(key, self.free_lanes, participant),
            self._fits_in_time,
        )
        keys.extendleft(reversed(left))
        lost = [record for record in records if self._take_in(record)]
        if lost:
            proc.kill_children(sparing=self.fork_servers.pids())

    def _fits_in_time(self, key: LaunchKey, others: float = 0.0, guess: float = 0.0) -> bool:
        """Return whether a launch fits after `others` seconds. `guess` is a length to go by.

        A job always tries one launch, so that a chain of jobs cannot go on for ever.
        """
        expected = self.longest_by_trial.get(key.trial, max(self.longest, guess))
        is_first = not (self.longest or others)
        return (
            is_first
            or 1.2 * (others + expected) + _HANDOVER_SECONDS < self.allocation.seconds_left()
        )

    def _launch(
        self, key: LaunchKey, held: list[Lane], participant: Participant | None = None
    ) -> LaunchRecord | None:
        screening = self.screenings.get(key)
        record = self.runner.run(key, held, screening.config if screening else None, participant)
        if record:
            way = participant.outcome if participant else self.interleaver.without_turns(key)
            record = replace(record, interleaving=way)
            record = screening.conclude(record) if screening else record
            try:
                self.store.add_launch(record)
            except OSError:
                self.reserve.close()
                self.store.add_launch(record)
                raise
        return record

    def _remember(self, record: LaunchRecord) -> None:
        """Keep running figures, so that starting a launch need not go through the earlier ones."""
        trial = record.key.trial
        self.history[trial].append(record)
        self.longest_by_trial[trial] = max(self.longest_by_trial.get(trial, 0.0), record.seconds)
        if record.throughput:
            self.succeeded.add(trial)

    def _take_in(self, record: LaunchRecord) -> bool:
        """Remember a launch that has just ended. Return whether it lost a supervisor."""
        self._remember(record)
        self.longest = max(self.longest, record.seconds)
        return bool(record.failure and record.failure.kind == FailureKind.LOST)

    def _collect(self) -> None:
        """Wait for a launch to end, and take its lanes back."""
        is_lost = False
        for finished in wait(self.running, return_when=FIRST_COMPLETED).done:
            freed = self.free_lanes + self.running.pop(finished)
            self.free_lanes = sorted(freed, key=self.lane_order.__getitem__)
            if record := finished.result():
                is_lost |= self._take_in(record)
        if is_lost:
            # A supervisor that was killed has left its rank's children to us, perhaps on a GPU.
            while self.running:
                self._collect()
            proc.kill_children(sparing=self.fork_servers.pids())
