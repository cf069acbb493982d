"""Advice is offered only if it changes the plan, and never against a measurement."""

import pytest

from expt.analysis import findings
from expt.analysis.decision import advice
from expt.analysis.findings import overrides
from expt.hardware.machine import Machine
from expt.store.explanations import Advice
from tests.support import (
    config_of,
    followed,
    launch_of,
    machine_of,
    rank_of,
    result_of,
    trials_of,
)

FAULTING = {"user_seconds": 2.5, "system_seconds": 1.3, "minor_faults": 300_000}
TCMALLOC, HUGE_PAGES = "runtime.allocator=tcmalloc", "runtime.hugepages=true"


def only_finding(ranks, topology, *settings):
    machines = {("1", "n1"): Machine("n1", topology, {})}
    (found,) = findings.diagnose(config_of(*settings), [launch_of(0, 0, 1.0, ranks)], machines)
    return found


@pytest.mark.parametrize(
    ("topology", "expected"),
    [(machine_of(cores=2), ""), (machine_of(sockets=2, cores=2), "placement=spread")],
)
def test_spreading_is_advised_only_where_it_moves_a_rank(topology, expected):
    ranks = [rank_of(0, "0"), rank_of(1, "1", throughput=60.0)]
    found = only_finding(ranks, topology, "placement.ranks=2", "placement.cpus_per_rank=1")
    assert (found.code, found.advice) == ("straggler", expected)
    assert ("Try" in found.sentence) == bool(expected)


def test_fewer_threads_are_not_advised_to_a_program_that_sizes_its_own_pool():
    rank, settings = rank_of(cpus="0", seen={"intra_op": 2}), ("placement.cpus_per_rank=1", "--")
    found = only_finding([rank], machine_of(cores=2), *settings, "true")
    assert (found.code, found.advice) == ("oversubscribed", "placement.cpus_per_rank=2")
    assert only_finding([rank], machine_of(cores=1), *settings, "true").advice == ""


def test_nobody_is_told_to_stop_processes_when_it_was_the_hypervisor():
    stolen, shared = (
        only_finding([rank_of(seen=seen)], machine_of(cores=2))
        for seen in ({"stolen_cores": 0.3}, {"user_seconds": 2.4})
    )
    assert "hypervisor" in stolen.message and "stop them" not in stolen.sentence
    assert "hypervisor" not in shared.message and "stop them" in shared.sentence


@pytest.mark.parametrize(
    "piece", ["placement=spread", "precision=float32", TCMALLOC, "placement.socket=null"]
)
def test_advice_is_tried_as_a_user_would_type_it(piece):
    before = ("placement=shared", "precision=mixed", "placement.socket=0")
    assert overrides.applied(config_of(*before), piece) == config_of(*followed(before, piece))


def stock_advice(*axes, speed, tried=()):
    """What the first trial is told of its page faults. It runs at 100, and `speed` has the rest."""
    trials = trials_of("placement.ranks=1", "measure.repeats=1", *axes)
    result = result_of(
        trials,
        lambda trial: [speed(trial.config) if trial.index else 100.0],
        machine_of(cores=2),
        [rank_of(seen=FAULTING)],
    )
    tried = [Advice(piece, trials[0].name, "page_faults", ratio) for piece, ratio in tried]
    return advice.checked(result, tried).trials[0].findings[0]


@pytest.mark.parametrize(
    ("speed", "expected"), [(150, TCMALLOC), (90, HUGE_PAGES), (None, HUGE_PAGES)]
)
def test_advice_that_another_trial_followed_in_vain_gives_way(speed, expected):
    found = stock_advice("runtime.allocator=system,tcmalloc", speed=lambda _: speed)
    assert found.advice == expected


def test_a_finding_stays_when_all_its_advice_was_in_vain():
    axes = ("runtime.allocator=system,tcmalloc", "runtime.hugepages=false,true")
    found = stock_advice(*axes, speed=lambda _: 90)
    assert (found.code, found.advice) == ("page_faults", "")
    assert f"{TCMALLOC} was measured, and was no faster" in found.message


def test_a_trial_of_other_work_does_not_speak_against_advice():
    def speed(config):
        return 150 if config.workload.m == 64 else 10

    axes = ("runtime.allocator=system,tcmalloc", "workload.m=64,640")
    assert stock_advice(*axes, speed=speed).advice == TCMALLOC


@pytest.mark.parametrize(("ratios", "expected"), [([0.9], HUGE_PAGES), ([0.9, 1.5], TCMALLOC)])
def test_the_latest_try_of_a_piece_of_advice_decides(ratios, expected):
    assert stock_advice(speed=None, tried=[(TCMALLOC, x) for x in ratios]).advice == expected
