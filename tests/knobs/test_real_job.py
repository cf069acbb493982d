"""A script's real job gets what the hook set in its launches."""

import subprocess

import pytest

from expt.driver import planning
from expt.placement import environment, real_job
from expt.report import winner
from tests.support import BRIEF, PYTHON, machine_of, trials_of

pytestmark = pytest.mark.sites

STAND_IN = "import types; mixed_precision = types.SimpleNamespace(set_global_policy=print)"
TRAINS = """\
import os, sys, keras, numpy
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
print(model.layers[0].compute_dtype, os.environ.get("TF_XLA_FLAGS"), "EXPT_HOOK" in os.environ)
model.compile("sgd", "mse")
for _ in range(int(sys.argv[1])):
    model.train_on_batch(numpy.ones((8, 4)), numpy.ones((8, 4)))
"""


def job_of(*keys):
    command = ("--", PYTHON, "-c", "import keras; print('trained')")
    (trial,) = trials_of("workload=script", *keys, *command)
    spec = planning.plan_sweep([trial]).trials[0].spec
    return real_job.spec_of(spec, trial, [machine_of()]), trial


def run_line(line, path):
    env = {"PYTHONPATH": str(path), "PATH": "/usr/bin:/bin"}
    return subprocess.run(["sh", "-c", line], env=env, capture_output=True, text=True, check=True)


def test_the_line_sets_the_policy_keeps_the_shells_path_and_says_what_it_needs(tmp_path):
    (tmp_path / "keras.py").write_text(STAND_IN)
    line = winner.shell_line(*job_of("precision=mixed"), for_file=True)
    assert run_line(line, tmp_path).stdout == "mixed_float16\ntrained\n"
    comment = line.splitlines()[-1]
    assert environment.HOOK_PATH in comment and "set_global_policy('mixed_float16')" in comment


def test_a_trials_own_path_follows_the_hook_in_place_of_the_shells():
    spec, _ = job_of("precision=mixed", "+env.PYTHONPATH=src")
    found = environment.merged({"PYTHONPATH": "other"}, spec.variables)["PYTHONPATH"]
    assert found == f"{environment.HOOK_PATH}:src"


def test_a_job_with_nothing_to_set_gets_no_hook():
    assert "PYTHONPATH" not in winner.shell_line(*job_of("runtime.onednn=true"))


def test_a_statement_that_fails_does_not_end_the_job(tmp_path):
    (tmp_path / "keras.py").touch()
    done = run_line(winner.shell_line(*job_of("precision=mixed")), tmp_path)
    assert done.stdout == "trained\n" and "the job runs without" in done.stderr


@pytest.mark.slow
def test_exec_runs_keras_in_the_precision_and_with_the_xla_that_were_measured(shell):
    shell.write("job.py", TRAINS)
    keys = ("workload=script", "precision=bfloat16", "precision.xla=true", "workload.max_warmup=0")
    trial = shell.trial(*keys, *BRIEF, "--", PYTHON, "job.py", "1000000")
    dtype, *flags, is_hooked = shell.run("exec", "--", PYTHON, "job.py", "1").stdout.split()
    assert (dtype, is_hooked) == ("bfloat16", "False") and "--tf_xla_auto_jit=2" in flags
    assert f"{dtype} {' '.join(flags)} True" in shell.log(trial["launches"][0])
