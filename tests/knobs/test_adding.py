"""A knob that is added as one file works in every verb."""

import shutil

import pytest

from tests.support import BRIEF, PROGRAMS, PYTHON, ROOT, architecture_examples, by_name

pytestmark = pytest.mark.sites

ARENAS = architecture_examples()["expt/knobs/malloc_arenas.py"]
IN_SCRIPT = """\
from expt.keys import key
from expt.knobs.base import Knob


class Level(Knob):
    value: int = key(0, "A library's setting.")

    KEY = "runtime.level"
    EXPRESSION = "keras.level"

    def statements(self) -> dict[str, str]:
        return {"keras": f"keras.level = {self.value}"}


KNOB = Level
"""
SCRIPT = """\
import sys, keras
print("level", keras.level)
keras.level = min(keras.level, 1)
for _ in range(int(sys.argv[1])):
    keras.Model().train_on_batch(keras.Batch())
"""
# It reports a rate that is highest with four arenas, and lasts long enough to be looked at.
RATE = ("workload.metric='rate (\\d+)'", "measure.repeats=1")
PRINTS_RATE = ("sh", "-c", 'sleep 0.7; echo "rate 1$MALLOC_ARENA_MAX"')


@pytest.fixture
def add_knob(shell):
    def add(source):
        copy = shell.path / "copy"
        shutil.copytree(ROOT / "expt", copy / "expt")
        shutil.copytree(ROOT / "conf", copy / "expt/conf")
        (copy / "expt/knobs/added.py").write_text(source)
        shell.env["PYTHONPATH"] = str(copy)

    return add


def without_effect(trial):
    return [x["message"] for x in trial["findings"] if x["code"] == "no_effect"]


def test_a_variable_is_checked_planned_swept_and_read_back(shell, add_knob):
    shell.run(*RATE, "--", *PRINTS_RATE)
    add_knob(ARENAS)
    assert shell.trial("report")["throughput"] == 1  # stored before the knob existed
    assert "at least 1" in shell.run("plan", "runtime.malloc_arenas=0", status=2).stderr
    assert "MALLOC_ARENA_MAX" in shell.run("plan", "runtime.malloc_arenas=2", "--json").stdout

    wrapper = ("env", "-u", "${vars.dropped}")
    keys = ("runtime.malloc_arenas=2", "+vars.dropped=NOTHING,MALLOC_ARENA_MAX")
    kept, dropped = shell.json(*RATE, *keys, "--", *wrapper, *PRINTS_RATE)["trials"]
    assert (kept["throughput"], without_effect(kept)) == (12, [])
    assert "MALLOC_ARENA_MAX did not reach" in str(without_effect(dropped))


def test_a_variable_is_tuned_and_reaches_the_real_job(shell, add_knob):
    add_knob(ARENAS)
    fixed = ("runtime.allocator=system", "runtime.hugepages=false", "placement=inherit")
    arguments = ("workload.framework=jax", "threading.intra_op=0", "placement.smt=false", *fixed)
    shell.run("tune", RATE[0], "measure.repeats=2", *arguments, "--", *PRINTS_RATE)
    assert "MALLOC_ARENA_MAX=4" in (shell.folder().path / "tuned.sh").read_text()
    assert shell.run("exec").stdout == "rate 14\n"


def test_a_statement_runs_in_a_script_is_read_back_and_reaches_the_real_job(shell, add_knob):
    add_knob(IN_SCRIPT)
    shell.write("job.py", SCRIPT)
    shutil.copy(PROGRAMS / "scripts/stand_in/keras.py", shell.path)
    sweep = ("workload=script", "runtime.level=1,2", *BRIEF, "--", PYTHON, "job.py", "1000")
    trials = by_name(shell.json(*sweep))
    assert without_effect(trials["runtime.level=1"]) == []
    assert "it was 1 in the loop" in str(without_effect(trials["runtime.level=2"]))
    done = shell.run("exec", "--trial", "runtime.level=2", "--", PYTHON, "job.py", "0")
    assert done.stdout == "level 2\n"


def test_a_statement_runs_in_our_own_rank_and_is_named_to_a_real_job(shell, add_knob):
    add_knob(IN_SCRIPT.replace("keras", "json"))
    shell.write("own.py", "import json\ndef build(): return lambda: json.level")
    trial = shell.trial(
        "workload=python", "workload.target=own.py:build", "runtime.level=2", *BRIEF
    )
    assert trial["launches"][0]["ranks"][0]["observed"]["knobs"] == {"runtime.level": 2}
    assert "itself: json.level = 2" in shell.run("exec", shell.folder().path, "--", "true").stderr


def test_a_knob_of_one_framework_is_not_tried_on_another(shell, add_knob):
    source = architecture_examples()["expt/knobs/matmul.py"]
    tried = "    def values_to_try(self): return ['highest', 'high']\n\n    def statements"
    add_knob(source.replace("    def statements", tried))
    for framework in ("torch", "jax"):
        planned = shell.run("plan", "--tune", f"workload.framework={framework}", "--", "true")
        assert ("precision.matmul" in planned.stdout) == (framework == "torch")
