import json
import subprocess

import pytest

from tests.support import BRIEF, PROGRAMS, PYTHON

CASES = {
    "plain": {"workload.path": "plain.keras", "workload.concurrency": 3, "measure.min_steps": 50},
    "bfloat16": {"workload.path": "plain.keras", "precision": "bfloat16", "precision.xla": True},
    "trusted": {"workload.path": "code.keras", "workload.trust": True},
    "shapes": {"workload.path": "text.keras", "workload.shapes": {"tokens": [12]}},
    "npz": {"workload.path": "text.keras", "workload.inputs": "text.npz"},
    "saved": {"workload.path": "saved"},
    "open": {"workload.path": "text.keras"},
    "fixed batch": {"workload.path": "saved", "workload.signature": "single"},
    "no signature": {"workload.path": "saved", "workload.signature": "singel"},
}


@pytest.fixture(scope="module")
def trials(module_shell):
    subprocess.run([PYTHON, PROGRAMS / "make_models.py"], cwd=module_shell.path, check=True)
    module_shell.write(
        "models.yaml", json.dumps({"workload": "model", "cases": list(CASES.values())})
    )
    return dict(
        zip(CASES, module_shell.json("study=models.yaml", *BRIEF, status=1)["trials"], strict=True)
    )


@pytest.mark.parametrize("case", list(CASES)[:6])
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
