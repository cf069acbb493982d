from tests.support import PROGRAMS, PYTHON, WRITES_HERE, check_job_of_two


def test_an_unchanged_script_is_timed_across_two_nodes(shell, cluster):
    job = ("launcher=slurm", "placement.nodes=2", "workload.rendezvous=tf_config")
    command = ("--", PYTHON, PROGRAMS / "scripts/multi_worker.py")
    trial = shell.trial("workload=script", WRITES_HERE, *job, "measure.repeats=1", *command)
    assert [rank["host"] for rank in trial["launches"][0]["ranks"]] == ["n1", "n2"]
    check_job_of_two(shell.path, trial, 32)
