from pathlib import Path

import pytest

from tests.support import PROGRAMS, PYTHON, WRITES_HERE, check_job_of_two, snapshot

pytestmark = pytest.mark.sites


def test_an_unchanged_script_is_timed_across_two_nodes(shell, cluster):
    job = ("launcher=slurm", "placement.nodes=2", "workload.rendezvous=tf_config")
    command = ("--", PYTHON, PROGRAMS / "scripts/multi_worker.py")
    trial = shell.trial("workload=script", WRITES_HERE, *job, "measure.repeats=1", *command)
    assert [rank["host"] for rank in trial["launches"][0]["ranks"]] == ["n1", "n2"]
    check_job_of_two(shell.path, trial, 32)


def test_ranks_on_two_nodes_share_their_writes_and_change_nothing(shell, cluster):
    shell.write("runs/model", "trained")
    before = snapshot(shell.path / "runs")
    line = "rm -f runs/model; touch ~/$TEST_MARK.$EXPT_RANK; "
    line += "until [ -f ~/$TEST_MARK.0 -a -f ~/$TEST_MARK.1 ]; do sleep 0.01; done; "
    job = ("launcher=slurm", "placement.nodes=2", "workload.reduce=sum", "measure.repeats=1")
    slice_ = (r"workload.metric='rate: (\S+)'", "workload.stop_after=0.3")
    trial = shell.trial(*job, *slice_, "--", "sh", "-c", f"{line} echo rate: 5; sleep 60")
    assert trial["throughput"] == 10
    assert str(shell.path / "runs/model") in trial["launches"][0]["discarded_writes"]
    assert snapshot(shell.path / "runs") == before and not list(Path.home().glob(f"{shell.mark}*"))
