"""Running one launch: from a trial to its LaunchSpec, its ranks and its record."""

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from expt import redaction
from expt.config import schema
from expt.config.schema import Config, Launcher, Tracking
from expt.errors import BadInput, FailureKind, LaunchError
from expt.execution import estimate
from expt.execution.allocation import Allocation, SchedulerDown
from expt.execution.job.rehearsals import Rehearsals
from expt.execution.launch import attribution, outcome
from expt.execution.launch.coordinator import Coordinator, LaunchLog
from expt.execution.messages import RankSpec
from expt.execution.rank import logs
from expt.execution.start import processes
from expt.execution.start.processes import ForkServers
from expt.execution.start.scripts import ScriptStarts
from expt.execution.turns.scheduler import Participant
from expt.placement import lanes
from expt.placement import spec as specs
from expt.placement.lanes import Lane
from expt.placement.spec import LaunchSpec
from expt.sandbox.scratch import Scratch
from expt.store import profiles
from expt.store.folder import SweepStore
from expt.store.records import Failure, LaunchKey, LaunchRecord, Status

# How often a launch is started again while the scheduler seems well between its failures.
_MOST_RESTARTS = 10
_log = logging.getLogger(__name__)


@dataclass
class LaunchRunner:
    """Runs a job's launches, several at once if it is called from several threads."""

    store: SweepStore
    job: str
    allocation: Allocation
    fork_servers: ForkServers
    stop: threading.Event
    """Set to end the job."""
    has_node_to_itself: bool
    shares_cores: bool
    _has_whole_job: bool = True
    """Whether no launch and no outage has taken any of the job's time yet."""
    _stored_specs: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._scripts = ScriptStarts(self.store, self.allocation, self.fork_servers)
        self._rehearsals = Rehearsals(self.store, self.job)

    def spec_for(self, config: Config, held: Sequence[Lane]) -> LaunchSpec:
        """The launch of a trial on these lanes of the job's machines."""
        machines = self.allocation.machines[: config.placement.nodes]
        return specs.build(
            config,
            lanes.plan_on(config, [machine.topology for machine in machines], held),
            [machine.host for machine in machines],
            find_library=self.allocation.allocator,
            inherited=os.environ,
            scheduler_binds=self.allocation.binds_ranks,
        )

    def run(
        self,
        key: LaunchKey,
        held: Sequence[Lane],
        config: Config | None = None,
        participant: Participant | None = None,
    ) -> LaunchRecord | None:
        """Run a launch. None if the job was stopped under it, or its turns were ended and it must
        run again: it is then missing, not failed.

        Ranks that do not start are started again, until it is clear that the trial is at fault:
        it has failed twice in a row while the scheduler was well. `config` replaces the trial's.
        """
        is_suspect = False
        for _ in range(_MOST_RESTARTS):
            record = self._attempt(key, held, config, participant)
            if not (record and record.failure and self._may_be_the_schedulers(record.failure)):
                return record
            cause = record.failure.cause
            was_in_trouble = self.allocation.wait_for_scheduler(cause, self.stop)
            if self.stop.is_set():
                return None
            if is_suspect and not was_in_trouble:
                return record
            is_suspect = not was_in_trouble
            self._has_whole_job &= not was_in_trouble
        raise SchedulerDown(f"the scheduler failed {_MOST_RESTARTS} times to start ranks: {cause}")

    def _may_be_the_schedulers(self, failure: Failure) -> bool:
        is_no_ranks = failure.kind == FailureKind.NOT_STARTED and failure.rank is None
        return is_no_ranks and self.allocation.address is not None

    def _attempt(
        self,
        key: LaunchKey,
        held: Sequence[Lane],
        config: Config | None,
        participant: Participant | None,
    ) -> LaunchRecord | None:
        config = config or self.store.sweep.trials[key.trial].config
        launch_id, start = self.store.open_launch(key, self.job), time.monotonic()
        record = LaunchRecord(
            key,
            Status.FAILED,
            launch_id,
            self.job,
            started=time.time(),
            unit=config.workload.throughput_unit(),
            shares_cores=self.shares_cores,
        )
        try:
            record = self._launch(record, config, self.spec_for(config, held), participant)
        except (LaunchError, BadInput) as error:
            _log.debug("%s could not be started", launch_id, exc_info=True)
            record = replace(record, failure=Failure(FailureKind.NOT_STARTED, str(error)))
        finally:
            record = self._rehearsals.close(record)
            self.store.close_launch(key, self.job, launch_id)
        was_false_start = self._scripts.must_repeat(launch_id)  # which no other launch has caused
        if participant and not was_false_start and participant.must_run_again(record.failure):
            return None
        if was_false_start or self._rehearsals.must_repeat(record):
            return None if self.stop.is_set() else self._attempt(key, held, config, participant)
        # Whatever stops a job may reach its ranks a moment before it reaches the job.
        if record.failure and (not self.allocation.is_held() or self.stop.wait(0.05)):
            self.stop.set()
            return None
        if not (record.failure and record.failure.kind == FailureKind.NOT_STARTED):
            self._has_whole_job = False
        _log.debug("%s ended: %s", launch_id, record.failure or record.throughput)
        seconds = time.monotonic() - start - (participant.waited_seconds if participant else 0)
        return replace(_with_error(record), seconds=seconds)

    def _launch(
        self,
        record: LaunchRecord,
        config: Config,
        spec: LaunchSpec,
        participant: Participant | None,
    ) -> LaunchRecord:
        log_folder, size = self.store.logs(record.id), len(spec.ranks)
        warm_server = self.fork_servers.get(spec.fork_server) if spec.fork_server else None
        warm_server = warm_server or self._scripts.server(record.id, config, spec)
        starter = None if warm_server else self.allocation.rank_starter(config, spec)
        _log.debug("%s: %s, started by %s", record.id, spec, starter.argv if starter else "a fork")
        timeout, scratch = estimate.timeout(config), self._rehearsals.open(record, config)
        self._has_whole_job &= not (participant and participant.is_in_group)
        with contextlib.ExitStack() as stack:
            pacing_ranks = config.workload.pacing_ranks(size)
            coordinator = Coordinator(
                self.allocation.address, size, pacing_ranks, self.allocation.ports, participant
            )
            if starter:
                process = processes.start_supervisors(starter, coordinator.endpoint, log_folder)
                stack.callback(process.close, 3)
            stack.callback(coordinator.close)
            if not starter:
                process = server = warm_server or self.fork_servers.plain()
                asked = time.monotonic()
                server.wait_until_ready(self.stop)
                record = replace(record, import_seconds=time.monotonic() - asked)
                server.fork_supervisors(coordinator.endpoint, size)
            coordinator.run(
                partial(self._rank_specs, record, config, spec, bool(participant), scratch),
                process.failure,
                timeout and min(timeout, self._most_seconds()),
                self.stop,
            )
        _require_whole_logs(coordinator.log)
        ends = (state.exited for state in coordinator.log.ranks.values())
        if self.allocation.address and any(end and end.interrupted for end in ends):
            self.stop.set()  # a scheduler signals the ranks of a job that it is about to preempt
        record = replace(record, start="warm" if warm_server else "cold")
        record = outcome.conclude(record, config, spec, coordinator.log)
        if record.failure:
            return replace(record, failure=attribution.with_last_lines(record.failure, log_folder))
        if record.key.trial not in self._stored_specs:
            self._stored_specs.add(record.key.trial)
            self.store.set_spec(record.key.trial, spec)
        return record

    def _most_seconds(self) -> float:
        """Return a launch's limit. One that outlasts a whole job fails, or no job would end it."""
        left = self.allocation.seconds_left()
        return max(round(left - 3), 1) if self._has_whole_job and left < math.inf else math.inf

    def _rank_specs(
        self,
        record: LaunchRecord,
        config: Config,
        spec: LaunchSpec,
        may_take_turns: bool,
        scratch: Scratch | None,
        addresses: list[str],
    ) -> list[RankSpec]:
        launch_id = record.id
        tags = {
            "expt.sweep": self.store.sweep.id,
            "expt.trial": str(record.key.trial),
            "expt.launch": launch_id,
        }
        # A rank has no use for these two, and their secrets may not be set any more.
        tree = schema.to_tree(replace(config, tracking=Tracking(), launcher=Launcher()))
        masters = [plan for plan in spec.ranks if plan.is_master and plan.bound]
        taken = {(plan.machine, cpu) for plan in masters for cpu in plan.cpus}
        spare_cpus = [
            tuple(c.cpus[0] for c in machine.topology.cores if (n, c.cpus[0]) not in taken)
            for n, machine in enumerate(self.allocation.machines[: len(spec.hosts)])
        ]
        is_profiled = record.key.trial in profiles.requested(self.store)
        return [
            RankSpec(
                config=tree,
                plan=plan,
                world_size=len(spec.ranks),
                variables=spec.variables_of(plan, addresses) | self._scripts.variables(launch_id),
                program=spec.program,
                launch={"id": launch_id, "dir": str(self.store.work(launch_id))},
                directory=self.store.sweep.directory,
                log=str(logs.path_of(self.store.logs(launch_id), plan.rank)),
                spare_cpus=spare_cpus[plan.machine],
                has_node_to_itself=self.has_node_to_itself,
                tags=tags,
                trace=str(profiles.trace_folder(self.store, launch_id, plan.rank))
                if is_profiled
                else None,
                may_take_turns=may_take_turns,
                scratch=scratch,
            )
            for plan in spec.ranks
        ]


def _with_error(record: LaunchRecord) -> LaunchRecord:
    """`record` with its failure free of secrets, and spelled out in `error`."""
    if not record.failure:
        return record
    cause = redaction.redact(record.failure.cause, redaction.known(os.environ))
    failure = replace(record.failure, cause=cause)
    return replace(record, failure=failure, error=failure.describe())


def _require_whole_logs(log: LaunchLog) -> None:
    """End the job if output could not be written: the next launch would fare no better."""
    for state in log.ranks.values():
        if state.exited and state.exited.log_errno:
            raise OSError(state.exited.log_errno, os.strerror(state.exited.log_errno))
