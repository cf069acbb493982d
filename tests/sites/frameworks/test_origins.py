"""Each framework's real trace, split by pass, layer and line."""

import itertools
import subprocess

import pytest

from expt import frameworks
from expt.analysis.profile.step_split import split
from expt.rehearsal.tracing import TracedSteps
from tests.support import PROGRAMS, PYTHON

PROGRAM = PROGRAMS / "frameworks/traced.py"


@pytest.mark.parametrize(
    ("name", "block", "dense"),
    [
        ("torch", "Sequential.* (Block)", "Sequential.*.dense (Linear)"),
        ("jax", "Block_*", "Block_*/dense"),
        ("tensorflow", "Block_*", "Block_*/dense"),
    ],
)
def test_an_operation_and_its_gradient_have_the_programs_layer_and_line(
    tmp_path, name, block, dense
):
    ends = map(float, subprocess.check_output([PYTHON, PROGRAM, name, tmp_path]).split())
    stretches = list(itertools.pairwise(ends))
    trace = frameworks.find(name).read_trace(tmp_path)
    text = {f"{PROGRAM}:{n}": line for n, line in enumerate(PROGRAM.read_text().splitlines(), 1)}
    in_last_step = {
        (*span.origin[:2], text[span.origin.line].partition("# ")[2])
        for span in trace.spans
        if span.origin.line and span.start > stretches[-1][0]
    }
    mixing = {(phase, layer) for phase, layer, remark in in_last_step if remark == "mixing"}
    assert {phase for phase, _ in mixing} == {"forward", "backward"}
    assert len({layer for _, layer in mixing}) == 2
    assert ("update", "", "update") in in_last_step
    profile = split(trace, TracedSteps(stretches, len(stretches)))
    assert set(profile.layers) == {block, dense}
