"""The parts of `workload=model` that need no runtime: paths, inputs and outputs."""

import json
import zipfile
from collections import defaultdict
from dataclasses import replace

import h5py
import numpy as np
import pytest

from expt import frameworks
from expt.config.schema import Config
from expt.errors import BadInput, LaunchError
from expt.report import answer
from expt.workloads.model import Model, batches, files, outputs
from expt.workloads.model.inputs import Input
from tests.support import result_of, trials_of

FLOAT, INTEGER = np.dtype("float32"), np.dtype("int64")


def write_keras(path, layer, members=()):
    config = json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}})
    if path.suffix == ".keras":
        with zipfile.ZipFile(path, "w") as archive:
            for name in ("config.json", *members):
                archive.writestr(name, config.replace("__lambda__", r"\u005f_lambda__"))
    else:
        with h5py.File(path, "w") as file:
            file.attrs["model_config"] = config
    return str(path)


@pytest.mark.parametrize(
    ("name", "layer", "members"),
    [
        ("m.h5", {"class_name": "Lambda", "config": {"function": ["4wEA", None, None]}}, ()),
        ("m.keras", {"class_name": "Lambda", "config": {"function_type": "lambda"}}, ()),
        ("m.keras", {"config": {"activation": {"class_name": "__lambda__"}}}, ()),
        ("m.keras", {"class_name": "TorchModuleWrapper"}, ()),
        ("m.keras", {"class_name": "Dense"}, ("model.weights.npz",)),
    ],
)
def test_code_and_pickles_in_a_file_need_trust(tmp_path, name, layer, members):
    path = write_keras(tmp_path / name, layer, members)
    with pytest.raises(BadInput, match=r"workload\.trust=true"):
        Model(path=path).validate("float32")
    Model(path=path, trust=True).validate("float32")


def test_a_layer_that_is_only_named_lambda_needs_no_trust(tmp_path):
    layer = {"class_name": "Dense", "config": {"name": "Lambda"}}
    Model(path=write_keras(tmp_path / "m.h5", layer)).validate("float32")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("m.pt", b"PK", "pickle"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.tflite", b"<html>", "does not start as"),
        ("m.h5", b"\x89HDF\r\n\x1a\n cut short", "whole Keras file"),
        ("m.keras", b"", "whole Keras file"),
        ("saved_model.pb", b"", "Give its folder"),
    ],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=said):
        Model(path=str(tmp_path / name)).validate("float32")


def test_a_serving_folder_means_its_highest_whole_version(tmp_path):
    for name in ("9", "00010", "11", "temp-12"):
        (tmp_path / name).mkdir()
        (tmp_path / name / ("saved_model.pb" if name != "11" else "variables")).touch()
    assert files.find(str(tmp_path))[0].name == "00010"


@pytest.mark.parametrize(
    ("path", "name"), [("gone.ONNX", "onnxruntime"), ("a.tflite", "litert"), ("a.h5", "tensorflow")]
)
def test_the_runtime_is_known_without_the_file(path, name):
    assert frameworks.for_trial(Config(Model(path=path))) is frameworks.find(name)


def prepare(specs, **keys):
    return batches.prepare(Model(**keys), specs, 0, lambda first: defaultdict(list)).all


def test_inputs_without_a_batch_axis_are_sent_whole(tmp_path):
    specs = {"x": Input((None, 2), FLOAT), "k": Input((), INTEGER), "scales": Input((3,), FLOAT)}
    (made,) = prepare(specs | {"training": Input((), np.dtype(bool))}, batch=4)
    assert made.pop("x").shape == (4, 2)
    assert {k: v.tolist() for k, v in made.items()} == {
        "k": 1,
        "scales": [1] * 3,
        "training": False,
    }
    np.savez(tmp_path / "x.npz", x=np.ones((8, 2)), k=5, scales=[1, 2, 3])
    read = prepare(specs, batch=4, inputs=str(tmp_path / "x.npz"))
    assert [(one["k"].tolist(), one["scales"].tolist()) for one in read] == [(5, [1, 2, 3])] * 2


@pytest.mark.parametrize(
    "specs",
    [{"x": Input((), FLOAT)}, {"x": Input((1, 9), FLOAT), "length": Input((None,), INTEGER)}],
)
def test_one_sample_a_call_is_never_counted_as_a_batch(specs):
    with pytest.raises(LaunchError, match=r"use workload\.batch=1"):
        prepare(specs, batch=32)
    assert prepare(specs, batch=1)


def test_real_samples_are_quantized_for_an_integer_model(tmp_path):
    np.savez(tmp_path / "x.npz", np.array([[0.0, 0.5, 9.0]]))
    specs = {"x": Input((1, 3), np.dtype("int8"), (0.01, -128))}
    (batch,) = prepare(specs, batch=1, inputs=str(tmp_path / "x.npz"))
    assert batch["x"].tolist() == [[-128, -78, 127]]


def test_pickled_samples_are_not_loaded(tmp_path):
    np.savez(tmp_path / "x.npz", np.array([{}], object))
    with pytest.raises(LaunchError, match="pickled"):
        prepare({"x": Input((None,), FLOAT)}, inputs=str(tmp_path / "x.npz"))


SAMPLES = [{"x": np.random.default_rng(0).normal(size=(32, 4))}]


def compare(low, exact=lambda x: x, **keys):
    def reference():
        return lambda batch: exact(batch["x"])

    return outputs.compare(Model(**keys), "bfloat16", SAMPLES, lambda b: low(b["x"]), reference)


def test_the_drift_is_that_of_the_output_that_moves_most():
    summary = compare(lambda x: {"a": 1e6 * x, "b": [1.03 * x]}, lambda x: {"a": 1e6 * x, "b": [x]})
    assert (summary.metrics, summary.notes) == ({"output_drift": pytest.approx(0.03)}, ())
    labels = np.arange(32)
    assert compare(lambda x: labels.clip(2), lambda x: labels).metrics["output_drift"] == 2 / 32


@pytest.mark.parametrize(
    ("low", "said"), [(lambda x: 0.8 * x, "20% away"), (lambda x: x * np.inf, "infinity")]
)
def test_broken_outputs_fail_the_launch(low, said):
    with pytest.raises(LaunchError, match=said):
        compare(low)


def test_a_drift_that_proves_little_has_a_warning():
    offset = compare(lambda x: 1000 + 0 * x, lambda x: 1000 + x)
    assert "from sample to sample" in offset.notes[0].text
    random = np.random.default_rng(0)
    noisy = compare(lambda x: x, lambda x: x + random.normal(size=x.shape))
    assert (noisy.metrics, "were not compared" in noisy.notes[0].text) == ({}, True)


def test_the_drift_stands_beside_the_gain():
    speeds = [[1.0, 1.01, 0.99], [2.0, 2.03, 1.97]]
    result = result_of(trials_of("precision=float32,bfloat16"), lambda trial: speeds[trial.index])
    exact, low = result.trials
    result = replace(result, trials=(exact, replace(low, metrics={"output_drift": 0.0042})))
    sentence = answer.build(result).lead.sentence
    assert "times as fast" in sentence
    assert sentence.endswith("Its outputs are 0.420% away from float32's.")
