"""The scheduling of turns, with launches that only talk."""

import threading
from collections import deque
from dataclasses import replace

import pytest

from expt.errors import FailureKind
from expt.execution.messages import Offer, Turn, Waiting
from expt.execution.turns import interleaving
from expt.execution.turns.interleaving import Interleaver
from expt.placement import lanes
from expt.placement import spec as specs
from expt.store.records import Failure, LaunchKey, Sweep
from tests.support import config_of, launch_of, machine_of, trials_of

TWO_NODES = ("launcher=slurm", "placement.nodes=2")
FORCED = "measure.interleave=true"
MACHINE = machine_of(sockets=2, cores=64, gpu_nodes=(0, 1))


def spec_of(config):
    ranks = lanes.plan_on(config, [MACHINE], lanes.split([config], MACHINE))
    return specs.build(config, ranks, ["n1"], scheduler_binds=False)


class Job:
    """Runs one round. A launch holds `sizes[trial]` of 100 units of memory."""

    def __init__(self, *arguments, sizes=None, restless=(), seconds=1e9):
        trials = trials_of(*arguments)
        sweep = Sweep("id", 0.0, (), ".", tuple(trials))
        self.interleaver = Interleaver(sweep, MACHINE, 1, spec_of, threading.Event())
        self.sizes, self.restless, self.seconds = sizes or [1] * len(trials), restless, seconds
        self.held, self.attempts, self.ways = 0, [], {}
        keys = deque(LaunchKey(trial.index, 0) for trial in trials)
        while keys:
            group = self.interleaver.group(keys, lambda _: True)
            keys = deque(key for key in keys if key not in group)
            if len(group) == 1:
                self.ways[group[0].trial] = self.interleaver.without_turns(group[0])
                continue
            _, left = self.interleaver.run(group, self.launch, self.fits)
            keys.extendleft(reversed(left))

    def fits(self, key, others, guess):
        return others + guess < self.seconds

    def launch(self, key, participant):
        size, failure, waits = self.sizes[key.trial], None, 0
        self.attempts.append(key.trial)
        self.held += size
        if self.held > 100:
            failure = Failure(FailureKind.OUT_OF_MEMORY, "")
        else:
            answer = participant.wait(
                [Offer(2.0, 0.0, {"memory": size}, {"memory": 100 - self.held})]
            )
            while isinstance(answer, Turn) and answer.is_one_of_several:
                waits += 1
                answer = participant.wait([Waiting(waits, waits * (key.trial in self.restless))])
        self.held -= size
        if participant.must_run_again(failure):
            return None
        assert key.trial not in self.ways
        self.ways[key.trial] = participant.outcome
        return launch_of(key.trial, 0, None if failure else 1.0)

    @property
    def group_sizes(self):
        return [self.ways[n].launches for n in range(len(self.sizes))]


def test_a_large_round_is_cut_into_tables_of_nearly_one_size():
    assert Job("workload.m=range(1,36)").group_sizes == [12] * 24 + [11] * 11


def test_auto_seats_together_only_launches_on_the_same_cpus():
    sweep = ("placement.ranks=1", "placement.cpus_per_rank=1,128", "workload.m=1,2")
    assert Job(*sweep).group_sizes == [2] * 4
    assert Job(*sweep, "measure.interleave=true").group_sizes == [4] * 4
    assert Job("threading=omp1,omp2,omp16").group_sizes == [3] * 3


def test_no_launch_starts_once_the_others_hold_over_a_third_of_the_memory():
    job = Job("workload.m=range(1,7)", sizes=[12] * 6)
    assert (job.group_sizes, job.attempts) == ([3] * 6, list(range(6)))


@pytest.mark.parametrize("size", [85, 95], ids=["crowds the others", "runs out"])
def test_a_launch_that_turns_out_too_large_runs_again_by_itself(size):
    job = Job("workload.m=1,2,3", sizes=[5, 5, size])
    assert job.group_sizes == [2, 2, 1]
    assert "memory" in job.ways[2].left_out


def test_a_table_takes_no_more_launches_than_the_job_has_time_for():
    assert Job("workload.m=range(1,7)", seconds=10).group_sizes == [3] * 6


def test_work_while_waiting_voids_the_turns_and_bars_that_trial():
    job = Job("workload.m=1,2,3", restless=[1])
    assert (job.group_sizes, job.attempts) == ([2, 1, 2], [0, 1, 2, 0, 2])
    assert "works while it waits" in job.ways[1].left_out


def test_a_forced_launch_that_works_while_it_waits_is_marked():
    job = Job("workload.m=1,2", "measure.interleave=true", restless=[1])
    assert [job.ways[n].worked_while_waiting for n in (0, 1)] == [False, True]


@pytest.mark.parametrize(
    ("overrides", "quota", "width", "words"),
    [
        (["measure.interleave=false"], None, 1, "is false"),
        (["measure.interleave=true", "--", "true"], None, 1, "its own loop"),
        (["measure.interleave=true", "placement.gpus_per_rank=1"], None, 1, "GPU"),
        (["measure.interleave=true"], None, 2, "side by side"),
        (["tune.max_latency_ms=5"], None, 1, "p99"),
        ([], 4.0, 1, "quota"),
        (
            ["workload=script", "workload.argv=[sh]", "workload.rendezvous=mpi", *TWO_NODES],
            *(None, 1, "MPI"),
        ),
    ],
)
def test_keys_that_rule_turns_out(overrides, quota, width, words):
    machine = replace(MACHINE, cpu_quota=quota)
    assert words in interleaving.reason_to_exclude(config_of(*overrides), machine, width)


@pytest.mark.parametrize(
    ("words", "groups"),
    [((), 1), (("workload=script", "--", "sh"), 2), (("workload=script", FORCED, "--", "sh"), 1)],
)
def test_scripts_take_turns_only_with_as_many_ranks(words, groups):
    configs = (config_of(f"placement.ranks={ranks}", *words) for ranks in (1, 2))
    assert len({interleaving.group_key(config, spec_of(config)) for config in configs}) == groups
