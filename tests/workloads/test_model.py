import json
import subprocess

import numpy as np
import pytest

from expt.workloads.model import Model
from tests.support import BRIEF, PROGRAMS, PYTHON

pytestmark = pytest.mark.sites

CASES = {
    "plain": {"workload.path": "plain.keras", "workload.concurrency": 3, "measure.min_steps": 2000},
    "bfloat16": {"workload.path": "plain.keras", "precision": "bfloat16", "precision.xla": True},
    "trusted": {"workload.path": "code.keras", "workload.trust": True},
    "shapes": {"workload.path": "text.keras", "workload.shapes": {"tokens": [12]}},
    "npz": {"workload.path": "text.keras", "workload.inputs": "text.npz"},
    "saved": {"workload.path": "saved"},
    "ids": {"workload.path": "ids", "workload.concurrency": 2},
    "open": {"workload.path": "text.keras"},
    "fixed batch": {"workload.path": "saved", "workload.signature": "single"},
    "no signature": {"workload.path": "saved", "workload.signature": "singel"},
}


@pytest.fixture(scope="module")
def models(module_shell):
    subprocess.run([PYTHON, PROGRAMS / "make_models.py"], cwd=module_shell.path, check=True)
    return module_shell.path


@pytest.fixture(scope="module")
def trials(module_shell, models):
    module_shell.write(
        "models.yaml", json.dumps({"workload": "model", "cases": list(CASES.values())})
    )
    return dict(
        zip(CASES, module_shell.json("study=models.yaml", *BRIEF, status=1)["trials"], strict=True)
    )


@pytest.mark.parametrize("case", list(CASES)[:7])
def test_models_run(trials, case):
    assert (trials[case]["error"], trials[case]["unit"]) == (None, "samples/s")


def test_callers_form_a_closed_loop(trials):
    """By Little's law, throughput × latency is the work in flight."""
    metrics = trials["plain"]["metrics"]
    in_flight = trials["plain"]["throughput"] * metrics["step_ms_mean"] / 1e3
    assert in_flight == pytest.approx(3 * 32, rel=0.25)
    assert metrics["step_ms_median"] <= metrics["step_ms_p95"] <= metrics["step_ms_p99"]


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("open", "workload.shapes.tokens"),
        ("fixed batch", "workload.batch"),
        ("no signature", "Did you mean single"),
    ],
)
def test_inputs_that_do_not_suit_the_model_say_which_key_to_change(trials, case, said):
    assert said in trials[case]["error"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["workload.path=code.keras"], "workload.trust=true"),
        (["workload.path=saved", "precision=float32,mixed"], "fixed in its graph"),
        (["workload.path=text.npz"], "neither"),
    ],
)
def test_what_cannot_work_is_refused_before_it_runs(trials, module_shell, arguments, said):
    assert said in module_shell.run("workload=model", *arguments, status=2).stderr


@pytest.fixture(scope="module")
def inspected(models):
    output = subprocess.check_output([PYTHON, PROGRAMS / "inspect_batches.py"], cwd=models)
    return json.loads(output)


@pytest.mark.parametrize("kind", ["keras", "saved"])
def test_made_up_ids_cover_their_own_tables_and_change_from_step_to_step(inspected, kind):
    sent = {name: np.array(values) for name, values in inspected[kind]["sent"].items()}
    sent["first column"], sent["second column"] = np.moveaxis(sent["columns"], -1, 0)
    rows = {"user": 9000, "as_float": 700, "twice": 40, "hashed": 500, "small": 255}
    for name, size in (rows | {"first column": 5, "second column": 3000}).items():
        assert 0.95 * (size - 1) <= sent[name].max() < size, name
        assert 1 <= sent[name].min() <= 1 + 0.05 * size, name
        assert len(np.unique(sent[name], axis=0)) == 50, name
    assert set(sent["mask"].flat) == set(sent["shifted"].flat) == {0, 1}
    assert 0 < sent["dense"].min() < sent["dense"].max() < 1
    spread, narrow, binary = inspected[kind]["notes"]
    assert "as_float (700 rows)" in spread
    assert "Ids of twice are" in narrow
    assert "for mask, shifted," in binary


def test_the_table_of_a_plain_tensorflow_model_is_found(inspected):
    assert 760 < np.max(inspected["raw"]["sent"]["ids"]) < 800


def test_steps_go_round_the_samples(inspected):
    firsts = np.array(inspected["samples"]["sent"]["x"])[..., 0].tolist()
    assert firsts == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 0, 1], [0, 1, 2, 3]]
    assert not inspected["samples"]["notes"]


def test_too_many_samples_are_thinned_evenly_with_a_note(inspected):
    *firsts, again = np.array(inspected["many samples"]["sent"]["x"])[:, 0, 0]
    assert (set(np.diff(firsts)), again) == ({2, 3}, 0)
    assert "8,192 of the 20,000 batches" in inspected["many samples"]["notes"][0]


def test_the_report_says_when_inputs_were_made_up(trials):
    assert "made up" in trials["shapes"]["notes"][0]
    assert not trials["npz"]["notes"]


def test_each_way_of_making_inputs_is_a_method_of_its_own():
    models = [Model(inputs=path) for path in (None, "x.npz")]
    assert len({model.measuring_method() for model in models}) == 2
