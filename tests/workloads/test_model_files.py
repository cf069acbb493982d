"""`workload=model` on real files of each format."""

import json
import re
import subprocess

import pytest

from tests.support import BRIEF, PROGRAMS, PYTHON

pytestmark = pytest.mark.sites

TEXT = {"workload.path": "text.onnx", "workload.shapes": {"input_1": [6]}}
CUSTOM = {"workload.custom_objects": "mine.py"}
GOOD = {
    "h5": {"workload.path": "plain.h5", "precision": "bfloat16"},
    "capitals": {"workload.path": "PLAIN.HDF5"},
    "trusted": {"workload.path": "code.h5", "workload.trust": True},
    "trusted 2": {"workload.path": "code2.h5", "workload.trust": True},
    "keras 2": {"workload.path": "ops2.h5", "precision": "bfloat16"},
    "custom": {"workload.path": "custom.keras", **CUSTOM},
    "custom h5": {"workload.path": "custom.h5", **CUSTOM},
    "unlimited": {
        "workload.path": "cancelling.keras",
        "precision": "bfloat16",
        "workload.max_drift": None,
    },
    "serving": {"workload.path": "serving"},
    "tflite": {"workload.path": "ids.tflite", "threading.intra_op": 3, "workload.concurrency": 2},
    "int8": {"workload.path": "int8.tflite", "workload.batch": 1},
    "onnx": TEXT | {"threading.intra_op": 3, "workload.concurrency": 2},
    "unranked": {
        "workload.path": "unranked.onnx",
        "workload.shapes": {"input_1": [6], "mask": [6]},
    },
    "ignored": {"workload.path": "ids.tflite", "threading.inter_op": 2, "precision.xla": True},
    "onnx split": TEXT | {"placement.ranks": 2},
    "onnx parallel": TEXT | {"threading.intra_op": 1, "threading.inter_op": 3},
}
BAD = {
    "unknown layer": ({"workload.path": "custom.keras"}, "uses Doubling,.*custom_objects.*export"),
    "unknown h5": ({"workload.path": "custom.h5"}, "uses Doubling,.*custom_objects.*export"),
    # The last digit depends on the processor's bfloat16 kernels.
    "broken": (
        {"workload.path": "cancelling.keras", "precision": "bfloat16"},
        r"(99\.\d|100)% away",
    ),
    "fixed batch": ({"workload.path": "int8.tflite"}, "use workload.batch=1"),
    "open": ({"workload.path": "text.onnx"}, r"\+workload.shapes.input_1=\[128\]"),
    "cut": ({"workload.path": "cut.onnx"}, "ONNX Runtime cannot load cut.onnx"),
}


@pytest.fixture(scope="module")
def models(module_shell):
    subprocess.run([PYTHON, PROGRAMS / "make_model_files.py"], cwd=module_shell.path, check=True)


@pytest.fixture(scope="module")
def trials(module_shell, models):
    cases = GOOD | {name: keys for name, (keys, _) in BAD.items()}
    module_shell.write("all.yaml", json.dumps({"workload": "model", "cases": [*cases.values()]}))
    report = module_shell.json("study=all.yaml", *BRIEF, status=1)
    return dict(zip(cases, report["trials"], strict=True))


@pytest.mark.parametrize("case", GOOD)
def test_models_run(trials, case):
    assert (trials[case]["error"], trials[case]["unit"]) == (None, "samples/s")


@pytest.mark.parametrize("case", BAD)
def test_a_failure_says_what_to_do(trials, case):
    assert re.search(BAD[case][1], trials[case]["error"].partition("its last lines")[0])


@pytest.mark.parametrize(
    ("case", "pools"),
    [("tflite", (3, 1)), ("onnx", (3, 1)), ("onnx split", (1, 1)), ("onnx parallel", (1, 3))],
)
def test_thread_keys_reach_the_runtime_and_its_threads_stay_on_the_ranks_cpus(trials, case, pools):
    for rank in trials[case]["launches"][0]["ranks"]:
        assert (rank["observed"]["intra_op"], rank["observed"]["inter_op"]) == pools
        assert rank["observed_cpus"] == rank["cpus"]


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("onnx", "input.1 (900 rows)"),
        ("onnx", "set to 1, or to false: temperature"),
        ("tflite", "ids (600 rows)"),
        ("serving", "Version 10 of serving"),
        ("serving", "set to 1, or to false: scale"),
        ("keras 2", "tf-keras runs it"),
        ("unlimited", "more than it differs from sample to sample"),
    ],
)
def test_notes_say_what_was_measured(trials, case, said):
    assert said in " ".join(trials[case]["notes"])


def test_keys_that_a_runtime_cannot_honour_have_no_effect(trials):
    def ignored(case):
        return {x["message"] for x in trials[case]["findings"] if x["code"] == "no_effect"}

    assert ignored("ignored") == {
        "threading.inter_op did nothing: LiteRT runs one operation at a time",
        "precision.xla did nothing: LiteRT does not use XLA",
    }
    assert ignored("tflite") == ignored("onnx parallel") == set()


def test_quantized_inputs_are_not_taken_for_ids(trials):
    assert "too fast" not in " ".join(trials["int8"]["notes"])


def test_the_drift_of_one_layer_is_about_the_types_round_off(trials):
    for case in ("h5", "keras 2"):
        assert 2**-11 < trials[case]["metrics"]["output_drift"] < 2**-6
    assert "output_drift" not in trials["capitals"]["metrics"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["workload.path=code.h5"], "workload.trust=true"),
        (["workload.path=code2.h5"], "workload.trust=true"),
        (["workload.path=only.weights.h5"], "at most its weights"),
        (["workload.path=ids.tflite", "precision=bfloat16"], "fixed in its graph"),
        (
            ["workload.path=ids.tflite", "placement.gpus_per_rank=1", "launcher.gpus=[0]"],
            "CPUs only",
        ),
        (["workload.path=text.onnx", "workload.signature=x"], "has none"),
    ],
)
def test_what_cannot_work_is_refused_before_it_runs(models, module_shell, arguments, said):
    assert said in module_shell.run("workload=model", *arguments, status=2).stderr


def test_tune_does_not_choose_a_precision_whose_outputs_are_broken(models, module_shell):
    fixed = ("runtime.allocator=system", "runtime.hugepages=false", "runtime.onednn=null")
    fixed += ("precision.xla=false", "threading=omp1", "placement.ranks=1", "measure.seconds=0.2")
    model = ("workload=model", "workload.path=cancelling.keras", "precision=float32,bfloat16")
    report = module_shell.json("tune", *model, *fixed, "tune.budget=60", status=1)
    (low,) = (one for one in report["trials"] if one["config"]["precision"]["name"] == "bfloat16")
    assert "workload.max_drift" in low["error"]
    assert report["tuning"]["chosen"] == "stock"
