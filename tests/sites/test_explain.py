"""`expt explain` on the kinds of workload that take too long for `make test`."""

import json

import pytest

from tests.schedulers.slurm.conftest import cluster, daemons  # noqa: F401
from tests.support import FIRST, PROGRAMS, PYTHON, advice_for, codes, findings_of_program, followed

BRIEF = ("measure.repeats=1", "measure.seconds=0.6", "measure.warmup=0.2")
BRIEF_KEYS = {"repeats": 1, "seconds": 0.6, "warmup": 0.2}
MPI = "workload.rendezvous=mpi"
LEAST_MS = 0.8 * 100
"""Of a planted sleep, which a busy machine lengthens. The benchmark `planted` has its real size."""


def explain_delay(shell, script, *overrides):
    """The script with no delay, against the same with one of 100 ms."""
    command = ("--", PYTHON, PROGRAMS / "scripts" / script, "${vars.delay}")
    shell.run("workload=script", "+vars.delay=0,0.1", *BRIEF, *overrides, *command)
    found = shell.json("explain", "--against", "vars.delay=0.1")
    assert findings_of_program(found["trials"][0]) == set()
    return found["differences"][0], found["trials"][1]


@pytest.mark.alone
def test_a_slow_map_under_keras_is_named_with_its_stage(shell):
    first, trial = explain_delay(shell, "fit_slow_map.py")
    assert first["name"] == "input" and LEAST_MS <= first["ms"] <= trial["step_ms"]
    assert findings_of_program(trial) == {"input_bound"}
    assert "Map" in trial["slowest_stage"]["name"]
    assert trial["slowest_stage"]["ms"] >= LEAST_MS


@pytest.mark.alone
def test_a_late_rank_is_named_with_its_cause(shell):
    first, trial = explain_delay(shell, "late_rank.py", "placement.ranks=2", MPI)
    assert first["name"] == "communication" and LEAST_MS <= first["ms"] <= trial["step_ms"]
    assert findings_of_program(trial) == {"communication_bound"}
    late = trial["late_rank"]
    assert (late["rank"], late["where"]) == (1, "input") and late["ms"] >= LEAST_MS


@pytest.mark.alone
def test_ranks_on_two_slurm_nodes_are_profiled_there(shell, cluster):  # noqa: F811
    job = ("launcher=slurm", "placement.nodes=2", "workload=script", MPI)
    rehearsed = shell.trial(*job, *BRIEF, "--", PYTHON, PROGRAMS / "scripts/late_rank.py", "0.1")
    assert "unreached_part" not in rehearsed["note_codes"]  # no rank stopped short of the others
    (trial,) = shell.json("explain")["trials"]
    late = trial["late_rank"]
    assert late.pop("ms") >= LEAST_MS and late == {"rank": 1, "host": "n2", "where": "input"}
    assert len(trial["traces"]) == 2


@pytest.mark.alone
def test_a_built_in_workload_is_set_against_what_its_placement_can_reach(shell):
    shell.run("workload=matmul", "threading=omp1", *BRIEF)
    (trial,) = shell.json("explain")["trials"]
    assert findings_of_program(trial) == set()
    assert trial["work"] == pytest.approx(64)
    assert trial["operations"][0]["name"] == "BatchMatMulV2"
    assert trial["operations"][0]["ms"] > 0.8 * trial["step_ms"]
    assert trial["reach"]["limit"] == "compute"


def test_advice_on_a_frameworks_settings_removes_its_finding(shell):
    cases = {
        "oversubscribed": ["placement.ranks=1", "threading.intra_op=4"],
        "no_effect": ["placement.ranks=1", "threading.omp=1", "workload.batch=4"],
        "emulated_precision": ["precision=mixed", "workload.batch=2"],
    }

    def run():
        rows = [dict(word.split("=") for word in case) for case in cases.values()]
        shell.write("cases.yaml", json.dumps({"measure": BRIEF_KEYS, "cases": rows}))
        return dict(zip(cases, shell.json("study=cases.yaml")["trials"], strict=True))

    for code, trial in run().items():
        assert advice_for(trial, code), code
        cases[code] = followed(cases[code], advice_for(trial, code))
    assert [code for code, trial in run().items() if code in codes(trial)] == []


@pytest.mark.alone
def test_balancing_the_factors_removes_a_straggler(shell):
    shell.write("shapes.log", "torch.Size([8, 900])\ntorch.Size([8, 512])\n" * 2)
    # On one core, since a virtual machine's cores can differ by more than the finding's threshold.
    one_core = ("placement=explicit", f"placement.cpus=[{FIRST},{FIRST}]")
    case = ("workload=kfac_bcast", "workload.log=shapes.log", *one_core, *BRIEF)
    advice = advice_for(shell.trial(*case), "straggler")
    assert "straggler" not in codes(shell.trial(*followed(case, advice)))
