"""`expt explain` on commands. tests/sites has the workloads that need TensorFlow."""

import pytest

from expt.store import explanations
from tests.support import advice_for, codes


@pytest.fixture
def sharing(shell):
    """Two ranks on shared cores, whose rate depends on their number of CPUs as `vars.rate` says."""
    script = "echo >> n; sleep 0.1; echo rate: $((${vars.rate} + $(wc -l < n) % 3)).000"
    ranks = ("placement=shared", "placement.ranks=2", r"workload.metric='rate: (\S+)'")
    rates = "+vars.rate='2000 / $(nproc)','400 * $(nproc)'"
    return shell.json(
        *ranks, "workload.reduce=sum", rates, "measure.repeats=2", "--", "sh", "-c", script
    )


def test_advice_is_tried_beside_its_trial_and_withdrawn_if_it_does_harm(shell, sharing):
    assert [advice_for(x, "shared_cores") for x in sharing["trials"]] == ["placement=compact"] * 2
    found = shell.json("explain", "--against", "2", "--try")
    helped, harmed = (piece for piece in found["advice"] if piece["code"] == "shared_cores")
    for piece, verdict, ratio in (helped, "helped", 2), (harmed, "slower", 0.5):
        assert (piece["try"], piece["verdict"]) == ("placement=compact", verdict)
        assert piece["interval"][0] <= piece["ratio"] <= piece["interval"][1]
        assert piece["ratio"] == pytest.approx(ratio, rel=0.02)
        assert piece["removes_finding"]
    after = shell.json("report")["trials"]
    assert [advice_for(trial, "shared_cores") for trial in after] == ["placement=compact", ""]
    assert all("shared_cores" in codes(trial) for trial in after)


def test_a_command_is_explained_from_outside_and_says_so(shell):
    shell.run("+vars.nap=0.1,1.2", "measure.repeats=1", "--", "sleep", "${vars.nap}")
    out = shell.run("explain", "--against", "vars.nap=1.2").stdout
    assert "are in waits with no thread running" in out.splitlines()[0]
    assert "Only what can be seen from outside" in out and "workload=script" in out
    (stored,) = explanations.load(shell.folder())
    assert [trial.parts for trial in stored.trials] == [None, None]


def test_a_trial_that_cannot_be_explained_is_refused_before_anything_runs(shell):
    assert "no sweep" in shell.run("explain", status=2).stderr
    shell.run(
        "+vars.code=0,3", "measure.repeats=1", "--", "sh", "-c", "exit ${vars.code}", status=1
    )
    assert "rows 1 to 2" in shell.run("explain", "--trial", "3", status=2).stderr
    assert "failed" in shell.run("explain", "--against", "vars.code=3", status=2).stderr
    assert not explanations.folder(shell.folder()).exists()


def test_a_program_that_now_fails_gives_its_error_and_no_explanation(shell):
    needed = shell.write("needed", "")
    shell.run("measure.repeats=1", "--", "cat", "needed")
    needed.unlink()
    assert "No such file" in shell.run("explain", status=1).stderr
    assert explanations.load(shell.folder()) == []
