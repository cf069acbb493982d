import subprocess

import pytest

from expt.analysis import affinity, findings
from expt.errors import FailureKind
from expt.hardware.machine import Machine
from expt.hardware.topology import Gpu
from expt.store.records import Failure, ThreadRecord
from tests.support import (
    BRIEF,
    FIRST,
    PYTHON,
    cgroup,
    codes,
    config_of,
    launch_of,
    machine_of,
    need_idle_cores,
    rank_of,
    trials_of,
)

# Two NUMA nodes of four cores; CPUs 8-15 are the siblings.
MACHINES = {("1", "n1"): Machine("n1", machine_of(2, 1, 1, 4, 2), {}, ("bfloat16",))}
QUEUED = (ThreadRecord(1, 1, "python", "0-1", 1.9, 3.0, 0, 900),)
IDLE = {"user_seconds": 2.0, "peak_cores": 1.0, "busy_cores": 1.0}


def diagnose(ranks, *overrides):
    return findings.diagnose(config_of(*overrides), [launch_of(0, 0, 1.0, ranks)], MACHINES)


# The code, ranks that provoke it, ranks that come close and must not, and the trial's overrides.
CASES = [
    ("oversubscribed", [rank_of(seen={"intra_op": 3})], [rank_of(seen={"inter_op": 8})], []),
    (
        "starved",
        [rank_of(seen={"threads": QUEUED, "idle_cores_elsewhere": 5})],
        [rank_of(seen={"threads": QUEUED, "idle_cores_elsewhere": 0.1})],
        [],
    ),
    (
        "idle_cores",
        [rank_of(cpus="0-3", seen=IDLE)],
        [rank_of(cpus="0-3", seen=IDLE, gpus=(Gpu("0", node=0),))],
        [],
    ),
    (
        "shared_cores",
        [rank_of(0, "0"), rank_of(1, "8")],
        [rank_of(0, "0,8"), rank_of(1, "1,9")],
        [],
    ),
    (
        "binding_lost",
        [rank_of(seen={"cpus": "0-2"})],
        [rank_of(cpus="0-2", seen={"cpus": "0-1", "intra_op": 2})],
        [],
    ),
    (
        "remote_memory",
        [rank_of(seen={"bytes_by_node": {0: 1 << 30, 1: 1 << 29}})],
        [rank_of(seen={"bytes_by_node": {0: 1 << 30, 1: 1 << 24}})],
        [],
    ),
    ("far_gpu", [rank_of(gpus=(Gpu("0", node=1),))], [rank_of(gpus=(Gpu("0"),))], []),
    (
        "page_faults",
        [rank_of(seen={"user_seconds": 2.5, "system_seconds": 1.3, "minor_faults": 300_000})],
        [rank_of(seen={"system_seconds": 0.1, "minor_faults": 300_000})],
        [],
    ),
    (
        "throttled",
        [rank_of(seen={"quota_cores": 1.0, "throttled_seconds": 0.9})],
        [rank_of(seen={"quota_cores": 4.0, "throttled_seconds": 0.0})],
        [],
    ),
    (
        "busy_machine",
        [rank_of(seen={"user_seconds": 2.4})],
        [rank_of(seen={"busy_cores": 2.0})],
        [],
    ),
    (
        "busy_machine",
        [rank_of(seen={"stolen_cores": 0.3})],
        [rank_of(seen={"stolen_cores": 0.02})],
        [],
    ),
    (
        "straggler",
        [rank_of(0, "0"), rank_of(1, "1", throughput=60.0)],
        [rank_of(0, "0"), rank_of(1, "1", throughput=90.0)],
        [],
    ),
    (
        "unsteady",
        [rank_of(step_ms=(10.0,) * 20 + (14.0,) * 20)],
        [rank_of(step_ms=(10.0, 14.0) * 20)],
        [],
    ),
    (
        "no_effect",
        [rank_of()],
        [rank_of(gpus=(Gpu("0"),), seen={"gpu_capability": 9})],
        ["precision.tf32=false"],
    ),
    ("no_effect", [rank_of()], [rank_of(seen={"xla": True})], ["precision.xla=true"]),
    ("no_effect", [rank_of()], [rank_of(seen={"onednn": True})], ["runtime.onednn=true"]),
    (
        "no_effect",
        [rank_of()],
        [rank_of(seen={"allocator": "jemalloc"})],
        ["runtime.allocator=jemalloc"],
    ),
    ("no_effect", [rank_of()], [rank_of(seen={"inter_op": 1})], ["threading=interop1"]),
    ("no_effect", [rank_of(memory_binding_error="Operation not permitted")], [rank_of()], []),
    ("emulated_precision", [rank_of()], [rank_of(gpus=(Gpu("0"),))], ["precision=mixed"]),
    (
        "emulated_precision",
        [rank_of(gpus=(Gpu("0"),), seen={"gpu_capability": 7})],
        [rank_of()],
        ["precision=bfloat16"],
    ),
]


@pytest.mark.parametrize(
    ("code", "ill", "well", "overrides"), CASES, ids=[case[0] for case in CASES]
)
def test_a_finding_fires_on_its_evidence_and_not_beside_it(code, ill, well, overrides):
    (finding,) = diagnose(ill, *overrides)
    assert finding.code == code
    assert finding.evidence
    assert trials_of(
        *finding.advice.split()[:1], *(["workload=kfac_bcast"] * ("workload" in finding.advice))
    )
    assert diagnose(well, *overrides) == ()


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [([], "placement=gpu"), (["placement.numa_node=0"], "placement.numa_node=1")],
)
def test_a_far_gpu_is_advised_what_can_bring_it_near(overrides, advice):
    (finding,) = diagnose([rank_of(gpus=(Gpu("MIG-cc33", node=1),))], *overrides)
    assert finding.advice == advice


def after_failure(kind, rank, *overrides):
    launch = launch_of(0, 0, None, [rank], failure=Failure(kind, "rank 0 was killed", 0))
    return findings.diagnose(config_of(*overrides), [launch], MACHINES)


def test_a_rank_that_filled_its_numa_node_is_told_of_the_others():
    (finding,) = after_failure(FailureKind.OUT_OF_MEMORY, rank_of())
    assert (finding.code, finding.advice) == ("memory_confined", "placement.memory=none")
    assert "NUMA node 0, with 68.7 of the machine's 137.4 GB" in finding.message
    (finding,) = after_failure(FailureKind.OUT_OF_MEMORY, rank_of(), "placement.socket=0")
    assert finding.advice == "placement.memory=none placement.socket=null"


@pytest.mark.parametrize(
    ("kind", "rank"),
    [
        (FailureKind.SIGNAL, rank_of()),
        (FailureKind.OUT_OF_MEMORY, rank_of(memory_nodes="")),
        (FailureKind.OUT_OF_MEMORY, rank_of(memory_nodes="0-1")),
        (FailureKind.OUT_OF_MEMORY, rank_of(memory_binding_error="Operation not permitted")),
    ],
)
def test_binding_is_not_blamed_where_it_cannot_be_the_cause(kind, rank):
    assert after_failure(kind, rank) == ()


def test_one_odd_launch_among_several_is_no_finding():
    odd = launch_of(0, 0, 1.0, [rank_of(seen={"stolen_cores": 1.0})])
    assert (
        findings.diagnose(config_of(), [odd, launch_of(0, 1, 1.0), launch_of(0, 2, 1.0)], MACHINES)
        == ()
    )


@pytest.mark.parametrize(
    ("rank", "verdict"),
    [
        (rank_of(), "match"),
        (rank_of(bound=False), "inherited"),
        (rank_of(seen={"cpus": "0"}), "narrowed"),
        (rank_of(seen={"cpus": "1-2"}), "escaped"),
        (rank_of(seen={"bytes_by_node": {1: 1 << 30}}), "remote_memory"),
        (rank_of(seen={"cpus": ""}), "unobserved"),
    ],
)
def test_the_verdict_compares_observation_with_plan(rank, verdict):
    assert affinity.verdict(rank) == verdict


SPIN = "import time\nend = time.time() + 1.5\nwhile time.time() < end: pass"
ONE_CPU = ("placement.cpus_per_rank=1", *BRIEF, "--")


@pytest.mark.alone
def test_three_busy_processes_on_one_of_two_cores_starve(shell):
    need_idle_cores()
    trial = shell.trial(*ONE_CPU, "sh", "-c", '"$@" & "$@" & "$@"; wait', "sh", PYTHON, "-c", SPIN)
    assert {"starved", "oversubscribed"} <= codes(trial)


@pytest.mark.alone
def test_one_busy_process_on_two_cores_leaves_one_idle(shell):
    need_idle_cores()
    assert "idle_cores" in codes(shell.trial(*BRIEF, "--", PYTHON, "-c", SPIN))


@pytest.mark.alone
def test_mapping_fresh_memory_again_and_again_shows_as_page_faults(shell):
    code = SPIN.replace("pass", "bytearray(64 << 20)")
    trial = shell.trial(*ONE_CPU, PYTHON, "-c", code)
    if trial["launches"][0]["ranks"][0]["observed"]["huge_page_bytes"]:
        pytest.skip("needs small pages, and this kernel gives huge ones unasked")
    assert "page_faults" in codes(trial)


def test_another_process_on_the_ranks_core_is_noticed(shell):
    with subprocess.Popen(["taskset", "-c", FIRST, "sh", "-c", "while :; do :; done"]) as other:
        try:
            assert "busy_machine" in codes(shell.trial(*ONE_CPU, PYTHON, "-c", SPIN))
        finally:
            other.kill()


@pytest.mark.alone
def test_a_cpu_quota_is_noticed(shell):
    with cgroup("cpu", {"cpu.cfs_quota_us": 50_000}, {"cpu.max": "50000 100000"}) as enter:
        trial = shell.trial(*ONE_CPU, PYTHON, "-c", SPIN, prefix=enter)
    assert "throttled" in codes(trial)
    assert trial["launches"][0]["ranks"][0]["observed"]["quota_cores"] == 0.5


def test_a_script_is_not_blamed_for_the_compiling_that_a_key_asked_for():
    ranks, script = (
        [rank_of(seen={"xla": True, "framework": "tensorflow"})],
        ("--", "python", "t.py"),
    )

    def idle(*keys):
        return {x.subject for x in diagnose(ranks, "workload=script", *keys, *script)}

    assert "precision.xla=false" in idle() - idle("script.compile=true")
