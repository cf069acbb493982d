"""`expt scale` beside the other verbs."""

import pytest

from expt.store import scaling
from expt.store.folder import SweepStore
from tests.support import BRIEF, until

pytestmark = pytest.mark.sites

SIZES = ("placement.cpus_per_rank=1,2", "workload=python", "workload.target=step.py:build")
# In the launch whose number is in `hold`, it waits to be cancelled.
STEP = """import pathlib, time
def build():
    with open("launches", "a") as log:
        log.write("x")
    if pathlib.Path("launches").stat().st_size == int(pathlib.Path("hold").read_text()):
        time.sleep(300)
    return lambda: time.sleep(0.01)
"""


def held_at(shell, number, repeats):
    shell.write("step.py", STEP)
    shell.write("hold", str(number))
    log = shell.write("launches", "")
    keys = (f"measure.repeats={repeats}", "measure.interleave=false", "workload.writable=[.]")
    process = shell.start("scale", *SIZES, *BRIEF[1:], *keys)
    until(lambda: len(log.read_text()) == number, seconds=200)
    return process


def test_a_cancelled_sweep_is_not_profiled(shell):
    process = held_at(shell, 3, repeats=2)
    assert "Cancelled 1 job" in shell.run("cancel").stdout
    shell.wait(process, status=None)
    assert not SweepStore.all_in(scaling.folder(shell.folder().path))


def test_the_profiles_are_cancelled_with_their_sweep_and_not_started_twice(shell):
    process = held_at(shell, 3, repeats=1)
    assert "is running" in shell.run("resume", status=2).stderr
    assert "Cancelled 1 job" in shell.run("cancel").stdout
    shell.wait(process, status=None)
    assert (shell.path / "launches").read_text() == "xxx"


def test_the_stored_script_follows_an_extension(shell):
    job = ("--", "sh", "-c", 'echo "rate $((10 * ${placement.cpus_per_rank})).000"')
    keys = (r"workload.metric='rate (\S+)'", "measure.repeats=1")
    shell.run("scale", "placement.cpus_per_rank=1,1", *keys, *job)  # a sweep of one size
    script = shell.folder().path / scaling.SCRIPT
    assert "--cpus-per-task=1" in script.read_text()
    found = shell.json("extend", "placement.cpus_per_rank=2")["scaling"]
    assert "--cpus-per-task=2" in found["sbatch"] == script.read_text()
