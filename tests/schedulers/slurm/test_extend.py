import pytest

from tests.cli.test_extend import JOB, RATE, ran, ratios
from tests.support import by_name


@pytest.mark.sites
def test_only_the_new_value_and_the_best_old_one_are_submitted(shell, cluster):
    shell.write("job.sh", JOB)
    shell.write("speed", "10")
    job = ("--", "sh", "job.sh", "${vars.batch}")
    before = shell.json("launcher=slurm", RATE, "+vars.batch=1,4", "measure.repeats=2", *job)
    (shell.path / "ran").unlink()
    shell.write("speed", "30")
    after = shell.json("extend", "vars.batch=2")
    assert ran(shell) == ["2", "2", "4", "4"]
    assert ratios(after) == {"vars.batch=1": 0.25, "vars.batch=2": 0.5, "vars.batch=4": 1}
    old_jobs = {launch["job"] for trial in before["trials"] for launch in trial["launches"]}
    for launch in by_name(after)["vars.batch=2"]["launches"]:
        assert launch["job"] not in old_jobs
        assert launch["ranks"][0]["host"] in ("n1", "n2")
