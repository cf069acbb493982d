"""What the hook reports of each way to run a model, from one program for each Keras."""

import sys
from collections import Counter

import pytest

from expt.hook._expt_hook import protocol
from expt.rehearsal.measurement import Measurement
from tests.rehearsal.driver import PROGRAMS, Rank, pump_until
from tests.sites.software import oldest_python

PROGRAM = PROGRAMS / "variety.py"
LINES = PROGRAM.read_text().splitlines()
LABELS = {at: line.partition("  # ")[2] for at, line in enumerate(LINES, 1) if "  # " in line}
OLDEST = pytest.param("tensorflow.keras", id="oldest")
pytestmark = pytest.mark.sites


@pytest.fixture(scope="module", params=["keras", "tf_keras", OLDEST])
def received(request, tmp_path_factory):
    seen = []
    python = oldest_python() if request.param == "tensorflow.keras" else sys.executable
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Measurement, "add", lambda _, process, event, now: seen.append(event))
        argv = [python, PROGRAM, request.param]
        with Rank(argv, tmp_path_factory.mktemp("variety"), patience=None) as rank:
            pump_until([rank], lambda _: False)
            rank.loop.update()
            assert rank.process.wait() == 0
    return lambda kind: [event for event in seen if isinstance(event, kind)]


def test_every_loop_reports_its_true_samples_and_steps_and_nothing_else_is_reported(received):
    assert received(protocol.Error) == []
    lines = {source.number: source.line for source in received(protocol.Source)}
    samples, steps = Counter(), Counter()
    for call in received(protocol.Call):
        label = LABELS.get(lines[call.source], lines[call.source])
        samples[label] += call.given or call.fetched or 0
        steps[label] += call.steps
    assert {label: samples[label] for label in LABELS.values()} == dict.fromkeys(
        LABELS.values(), 100
    )
    assert {label: count for label, count in steps.items() if count > 2} == dict.fromkeys(
        LABELS.values(), 4
    )


def test_only_fit_trains_and_the_dtype_is_read_from_loaded_graphs_too(received):
    sources = {LABELS.get(source.line): source for source in received(protocol.Source)}
    assert all(source.trains == (source.kind == "fit") for source in sources.values())
    dtypes = [sources[label].dtype for label in ("eager", "method", "loaded", "signature", "run")]
    assert dtypes == ["float32"] * 4 + [None]


def test_each_save_is_reported_once(received):
    assert len(received(protocol.Saving)) == len(received(protocol.Saved)) == 5


def test_only_a_pool_size_that_the_program_set_is_reported(received):
    libraries = received(protocol.Libraries)[-1]
    assert (libraries.intra_op, libraries.inter_op) == (None, 2)
