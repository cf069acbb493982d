"""A finding that a real command provokes goes away once its advice is followed.

Those that need TensorFlow are in test_explain.py and test_planted_causes.py.
"""

import subprocess

import pytest

from expt.analysis.findings.machine import FAULTS_A_SECOND
from expt.hardware import allocators
from tests.support import BOTH, FIRST, PYTHON, advice_for, cgroup, codes, followed, need

pytestmark = pytest.mark.alone


def looping(statement, seconds):
    loop = f"import time\nend = time.time() + {seconds}\nwhile time.time() < end: {statement}"
    return PYTHON, "-S", "-c", loop


SPIN = looping("pass", 1.5)
TWICE = ("sh", "-c", '"$@" & "$@"; wait', "sh", *SPIN)
ONE_CPU = "placement.cpus_per_rank=1"


def check_remedy(shell, found, overrides, command, **options):
    """All of the findings are there, and the advice of each is the same and removes them."""
    ill = shell.trial("measure.repeats=1", *overrides, "--", *command, **options)
    assert found <= codes(ill)
    (advice,) = {advice_for(ill, code) for code in found}
    cured = followed(overrides, advice)
    well = shell.trial("measure.repeats=1", *cured, "--", *command, **options)
    assert not found & codes(well), advice
    return well


@pytest.mark.parametrize(
    ("found", "overrides", "command"),
    [
        ({"starved", "oversubscribed"}, [ONE_CPU], TWICE),
        ({"idle_cores"}, [], SPIN),
        ({"binding_lost"}, [ONE_CPU], ("taskset", "-c", BOTH, "sleep", "0.3")),
    ],
    ids=["starved", "idle_cores", "binding_lost"],
)
def test_advice_on_cpus_removes_its_finding(shell, found, overrides, command):
    check_remedy(shell, found, overrides, command)


def test_tcmalloc_removes_page_faults(shell):
    """Any allocator faults each page in once, and on a virtual machine what that costs varies
    fivefold. So the run is long enough, and keeps its pages, for the count alone to decide."""
    need(allocators.find("tcmalloc"), "tcmalloc")
    with open("/sys/kernel/mm/transparent_hugepage/enabled") as setting:
        if "[always]" in setting.read():
            pytest.skip("needs small pages, and this kernel gives huge ones unasked")
    overrides = [ONE_CPU, "+env.TCMALLOC_RELEASE_RATE=0"]
    well = check_remedy(shell, {"page_faults"}, overrides, looping("bytearray(40 << 20)", 1.5))
    assert well["launches"][0]["metrics"]["page_faults_per_s"] < FAULTS_A_SECOND


def test_cpus_that_fit_the_quota_end_the_throttling(shell):
    with cgroup("cpu", {"cpu.cfs_quota_us": 120_000}, {"cpu.max": "120000 100000"}) as enter:
        check_remedy(shell, {"throttled"}, ["placement.cpus_per_rank=2"], TWICE, prefix=enter)


def test_stopping_the_other_process_removes_what_it_took(shell):
    def taken_by_others():
        trial = shell.trial(ONE_CPU, "measure.repeats=1", "--", *SPIN)
        return any("stop them" in finding["message"] for finding in trial["findings"])

    with subprocess.Popen(["taskset", "-c", FIRST, "sh", "-c", "while :; do :; done"]) as other:
        try:
            assert taken_by_others()
        finally:
            other.kill()
    assert not taken_by_others()


def test_a_command_that_waits_leaves_nothing_running(shell):
    script = "sleep 0.3; sleep 3 & ${vars.last}"
    sweep = ("+vars.last=exit,wait", "measure.repeats=1")
    report = shell.json(*sweep, "--", "sh", "-c", script, status=1)
    assert ["left_running" in codes(trial) for trial in report["trials"]] == [True, False]
