"""Scripts that start warm must see what they see cold, and those that would not must start cold."""

import json
import os
import sys
from pathlib import Path

import pytest

from expt import examples
from expt.execution.start.warm_script import is_plain_python
from expt.hook._expt_hook import first_import
from tests.support import PROGRAMS, PYTHON, WRITES_HERE

SCRIPT = ("workload=script", "measure.repeats=1", "measure.seconds=0.1", "workload.max_warmup=0")
STAND_IN = (PROGRAMS / "scripts/stand_in/keras.py").read_text()
# Like TensorFlow, it reads a variable and an optional package when imported, and sets a variable.
KERAS = f"""{STAND_IN}
MODE = os.environ.get("TF_MODE")
os.environ["TF_IMPORTED"] = "1"
try:
    from plugin import NAME
except ImportError:
    NAME = None
"""
HEAD = "import gc, json, os, signal, sys\n"
TAIL = """
before = "keras" in sys.modules, os.environ.get("TF_IMPORTED")
import keras
import numpy
OF_ONE_LAUNCH = "EXPT_HOOK", "MLFLOW_RUN_CONTEXT", "EXPT_REMOTE", "EXPT_SANDBOX"
OF_ONE_LAUNCH += "EXPT_SANDBOX_JOURNAL", "APPTAINER_TMPDIR", "SINGULARITY_TMPDIR"
OF_ONE_LAUNCH += "APPTAINER_BINDPATH", "SINGULARITY_BINDPATH"
print(json.dumps({
    "before": before, "mode": keras.MODE, "plugin": keras.NAME, "name": __name__, "file": __file__,
    "argv": sys.argv, "path": sys.path, "stdin": sys.stdin.read(), "frozen": gc.get_freeze_count(),
    "interrupt": str(signal.getsignal(signal.SIGINT)), "is_ours": "expt" in sys.modules,
    "variables": {**os.environ, **dict.fromkeys(OF_ONE_LAUNCH)},
}))
print(numpy.random.random())
model = keras.Model()
for _ in range(int(os.environ.get("STEPS", 10**9))):
    model.train_on_batch(keras.Batch())
"""


def sweep(shell, head, *overrides, command=("job.py", "a b"), tail="", status=0):
    """Each launch's start, and what its script saw."""
    shell.write("library/keras.py", KERAS + "import numpy.random\n")
    shell.write("extra/plugin.py", "NAME = 'found'")
    shell.write("job.py", HEAD + head + TAIL + tail)
    env = {"PYTHONPATH": str(shell.path / "library")}
    report = shell.json(*SCRIPT, *overrides, "--", PYTHON, *command, env=env, status=status)
    launches = [launch for trial in report["trials"] for launch in trial["launches"]]
    assert not shell.processes()
    assert sorted(x["id"] for x in launches) == sorted(os.listdir(shell.folder().path / "logs"))
    return [
        launch | {"saw": json.loads(lines[0]), "random": lines[1], "last": lines[-1]}
        for launch, lines in ((x, shell.log(x).splitlines()) for x in launches)
    ]


@pytest.mark.parametrize(
    "command",
    [("job.py", "a b"), pytest.param(("-u", "-m", "job", "a b"), marks=pytest.mark.sites)],
)
def test_a_warm_script_sees_what_a_cold_one_does(shell, command):
    head = "os.environ['TF_MODE'] = 'own'; sys.path.insert(0, 'nothing')"
    shell.write("input", "typed\r\n")
    both = ("measure.start=warm,cold", "workload.stdin=input")
    warm, cold = sweep(shell, head, *both, command=command)
    assert (warm["start"], cold["start"]) == ("warm", "cold")
    assert warm["saw"] == cold["saw"]
    assert (warm["saw"]["mode"], warm["saw"]["stdin"]) == ("own", "typed\r\n")


def test_ranks_have_their_own_random_numbers_and_a_fresh_folder(shell):
    head = "os.mkdir(os.path.join(sys.argv[1], os.environ['EXPT_RANK']))"
    job = ("measure.repeats=2", "placement.ranks=2")
    first, second = sweep(shell, head, *job, command=("job.py", "${launch.dir}"))
    assert first["start"] == second["start"] == "warm"
    assert first["random"] == second["random"]  # the training check compares from one state
    assert shell.log(first, rank=1).splitlines()[1] != first["random"]


@pytest.mark.sites
@pytest.mark.parametrize(
    ("head", "key", "value"),
    [
        ("sys.path.append('extra')", "plugin", "found"),
        ("sys.modules['plugin'] = type(sys)('p'); sys.modules['plugin'].NAME = 1", "plugin", 1),
        ("os.environ['OMP_NUM_THREADS'] = '1'", "mode", None),
    ],
)
def test_a_script_that_changes_its_import_starts_cold(shell, head, key, value):
    launches = sweep(shell, head, "measure.repeats=2")
    assert [(x["start"], x["saw"][key]) for x in launches] == [("cold", value)] * 2


def test_a_variable_that_differs_between_launches_is_never_stale(shell):
    head = "os.environ['TF_MODE'] = sys.argv[1]"
    for launch in sweep(shell, head, "measure.repeats=2", command=("job.py", "${launch.id}")):
        assert launch["saw"]["mode"] == launch["id"]


@pytest.mark.sites
def test_a_file_beside_the_script_hides_a_module_that_the_server_has(shell):
    shell.write("msgspec.py", "OWN = True")
    launches = sweep(shell, "from msgspec import OWN", "measure.repeats=2")
    assert [launch["start"] for launch in launches] == ["cold"] * 2


def test_a_warm_script_that_ends_by_itself_ends_as_python_does(shell):
    tail = (
        "import atexit; atexit.register(print, 'bye'); f = open('out', 'a'); f.write('x'); exit(3)"
    )
    short = ("measure.repeats=2", "+env.STEPS=1", WRITES_HERE)
    for launch in sweep(shell, "", *short, tail=tail, status=1):
        assert (launch["start"], launch["last"]) == ("warm", "bye")
        assert "status 3" in launch["error"]
    assert (shell.path / "out").read_text() == "xx"


@pytest.mark.sites
def test_real_keras_gets_the_scripts_variables_and_the_trials_threads(shell):
    head = "import os\nos.environ['TF_ENABLE_ONEDNN_OPTS'] = '0'\n"
    shell.write("job.py", head + Path(examples.__file__).with_name("train.py").read_text())
    overrides = ("runtime.onednn=true", "threading.intra_op=1,2", "measure.seconds=0.3")
    report = shell.json(*SCRIPT, *overrides, "--", PYTHON, "job.py", "--seconds", "100")
    for threads, trial in enumerate(report["trials"], 1):
        (launch,) = trial["launches"]
        seen = launch["ranks"][0]["observed"]
        assert (launch["start"], seen["onednn"], seen["intra_op"]) == ("warm", False, threads)
        assert trial["unit"] == "samples/s"


@pytest.mark.parametrize(
    ("argv", "is_plain"),
    [
        ([sys.executable, "train.py", "-O"], True),
        ([os.path.basename(sys.executable), "-u", "-m", "train"], True),
        ([sys.executable, "-O", "train.py"], False),
        ([sys.executable, "-c", "train.py"], False),
        ([sys.executable, "-m"], False),
        ([sys.executable], False),
        (["/bin/sh", "train.py"], False),
        (["no-such-python", "train.py"], False),
    ],
)
def test_only_this_interpreter_with_no_options_can_be_forked(argv, is_plain):
    assert is_plain_python(argv, os.path.dirname(sys.executable)) is is_plain


def test_another_environment_of_the_same_interpreter_cannot_be_forked(tmp_path):
    (tmp_path / "python").symlink_to(sys.executable)
    assert not is_plain_python(["python", "train.py"], str(tmp_path))


@pytest.mark.parametrize(
    ("module", "variables", "can_fork"),
    [
        ("tensorflow", {"TF_USE_LEGACY_KERAS": "1", "CUDA_VISIBLE_DEVICES": "-1"}, True),
        ("keras", {"KERAS_BACKEND": "tensorflow"}, True),
        ("keras", {"KERAS_BACKEND": "jax"}, False),
        ("tensorflow", {"CUDA_VISIBLE_DEVICES": "3"}, False),
        ("tensorflow", {"OPENBLAS_NUM_THREADS": "1"}, False),
        ("torch", {}, False),
        ("jax", {}, False),
    ],
)
def test_a_recipe_holds_only_the_frameworks_own_variables(monkeypatch, module, variables, can_fork):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    at_start = {name: value for name, value in os.environ.items() if name not in variables}
    recipe = first_import.recipe(module, at_start)
    assert (recipe and json.loads(recipe)) == ([module, variables] if can_fork else None)
