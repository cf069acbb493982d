"""Finding a library's instrumentor, and what is said of versions that it does not know."""

import importlib
import re
import shutil
import sys

import pytest

from expt.errors import LaunchError
from expt.hook._expt_hook.core.instrumentors import libraries
from tests.rehearsal.driver import PROGRAMS, Rank, measure
from tests.support import BRIEF, PYTHON, ROOT, architecture_examples

INSTRUMENTORS = {
    name: importlib.import_module(f"expt.hook._expt_hook.{name}").INSTRUMENTOR
    for name in libraries()
}
TRAIN = "import keras\nwhile True: keras.Model().train_on_batch(keras.Batch())"
EXAMPLE = architecture_examples()["expt/hook/_expt_hook/sklearn.py"]


def known(library):
    return f"{INSTRUMENTORS[library].oldest} to {INSTRUMENTORS[library].newest}"


def run(folder, code, **modules):
    """Measures `code`. Each module is installed from its source, and Keras's extends a stand-in."""
    installed = folder / "site-packages"
    installed.mkdir()
    stand_in = (PROGRAMS / "stand_in/keras.py").read_text()
    for name, source in {**modules, "keras": stand_in + modules.get("keras", "")}.items():
        (installed / f"{name}.py").write_text(source)
    (folder / "job.py").write_text(code)
    variables = {"PYTHONPATH": str(installed)}
    with Rank([sys.executable, "job.py"], folder, variables=variables, seconds=0.1) as rank:
        [result] = measure(rank)
    return result


@pytest.mark.parametrize(
    ("library", "version", "code"),
    [
        ("keras", "2.9.0", "import keras"),
        ("tensorflow", "2.11.1", "import os, tensorflow as tf"),
        ("torch", "1.13.1+cu117", "import lightning\nfrom torch import __name__"),
        ("jax", "0.4.3", "import jax"),
    ],
)
def test_a_version_that_is_too_old_fails_at_once_with_the_range_and_the_way_round(
    tmp_path, library, version, code
):
    modules = {library: f"__version__ = {version!r}", "lightning": "import torch"}
    with pytest.raises(LaunchError) as raised:
        run(tmp_path, f"{code}\nimport signal; signal.pause()", **modules)
    assert str(raised.value).startswith(f"{INSTRUMENTORS[library].title} {version} is too old")
    assert known(library) in str(raised.value) and "workload.stop_after" in str(raised.value)


def test_an_old_framework_that_only_a_library_imports_is_noted_and_left_alone(tmp_path):
    result = run(tmp_path, TRAIN, keras="import jax", jax="__version__ = '0.3.25'")
    [note] = map(str, result.notes)
    assert "JAX 0.3.25 is too old" in note


def test_a_loop_that_an_old_framework_hides_is_explained_by_its_version(tmp_path):
    with pytest.raises(LaunchError, match=r"no loop .* PyTorch 1\.13 is too old"):
        run(tmp_path, "import lightning", lightning="import torch", torch="__version__ = '1.13'")


def test_a_newer_version_is_measured_with_a_note(tmp_path):
    [note] = map(str, run(tmp_path, TRAIN, keras="__version__ = '30.1.0rc1'").notes)
    assert "Keras 30.1.0rc1 is newer" in note and known("keras") in note


def test_a_later_patch_release_of_the_newest_version_needs_no_note(tmp_path):
    version = f"{INSTRUMENTORS['keras'].newest}.99"
    assert not run(tmp_path, TRAIN, keras=f"__version__ = {version!r}").notes


def test_a_patch_that_cannot_be_applied_is_named_and_the_import_succeeds(tmp_path):
    cause = r"^expt's hook could not patch Keras 30\.0 \(AttributeError: .*callbacks.*stop_after"
    with pytest.raises(LaunchError, match=cause):
        run(tmp_path, "import keras", keras="__version__ = '30.0'; del callbacks")
    assert "Traceback" not in (tmp_path / "output0.txt").read_text()


def test_only_the_instrumentors_of_imported_libraries_are_loaded(tmp_path):
    run(tmp_path, TRAIN.replace("\n", "\nimport sys; print(*sys.modules, flush=True)\n"))
    loaded = re.findall(r"_expt_hook\.(\w+)", (tmp_path / "output0.txt").read_text())
    assert "keras" in loaded and not {"torch", "jax", "mpi4py"} & set(loaded)


def test_the_manual_gives_each_frameworks_versions():
    page = (ROOT / "docs/script.md").read_text()
    for name, instrumentor in INSTRUMENTORS.items():
        assert not instrumentor.runs_loops or f"| {instrumentor.title} | {known(name)} |" in page


@pytest.mark.sites
def test_an_instrumentor_is_one_new_file(shell):
    copy = shell.path / "copy"
    shutil.copytree(ROOT / "expt", copy / "expt")
    shutil.copytree(ROOT / "conf", copy / "expt/conf")
    (copy / "expt/hook/_expt_hook/sklearn.py").write_text(EXAMPLE)
    script = """\
import numpy as np
from sklearn.linear_model import SGDClassifier
model = SGDClassifier()
while True:
    model.partial_fit(np.eye(8), np.arange(8) % 2, classes=[0, 1])
"""
    argv = ("workload.max_warmup=1", "--", PYTHON, shell.write("train.py", script))

    trial = shell.trial("workload=script", *BRIEF, *argv, env={"PYTHONPATH": str(copy)}, whole=True)

    assert (trial["status"], trial["unit"]) == ("ok", "samples/s")
    assert "Timed partial_fit at train.py:5" in shell.run("report").stdout
