import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.analysis.profile.step_split import split
from expt.rehearsal.tracing import TracedSteps
from expt.store.profiles import PARTS
from expt.trace import Span, StageSpan, Trace


def profile_of(*spans, stages=(), stretches=((0.0, 10.0),), **seen):
    """One step whose seconds come out as milliseconds."""
    steps = TracedSteps(list(stretches), 1000, unprofiled_step_ms=10.0, **seen)
    return split(Trace(list(spans), list(stages)), steps)


def parts(**nonzero):
    return pytest.approx(dict.fromkeys(PARTS, 0) | nonzero)


def by_operation(profile):
    return {operation.name: operation.ms for operation in profile.operations}


MOMENTS = st.integers(-20, 120).map(lambda tenths: tenths / 10)


@st.composite
def spans(draw):
    start, end = sorted(draw(st.lists(MOMENTS, min_size=2, max_size=2, unique=True)))
    part = draw(st.sampled_from(["compute", "communication", "input", "other"]))
    is_wrapper = part == "compute" and draw(st.booleans())
    return Span(start, end, part, draw(st.sampled_from("abc")), is_wrapper)


@given(
    st.lists(spans(), max_size=12),
    st.lists(st.tuples(MOMENTS, st.sampled_from("xy"), st.booleans()), max_size=8),
    st.floats(0, 12),
)
def test_the_parts_add_up_to_the_step_and_the_operations_to_computing(found, samples, counted):
    seen = {"samples": sorted(samples), "communication_seconds": counted}
    profile = profile_of(*found, stretches=[(0.0, 4.0), (5.0, 10.0)], **seen)
    assert profile.step_ms == pytest.approx(9)
    assert min(profile.parts.values()) >= -1e-9
    assert sum(by_operation(profile).values()) == pytest.approx(profile.parts["compute"])
    assert sum(profile.lines.values()) <= profile.parts["python"] + 1e-9


def test_input_and_communication_count_only_while_nothing_is_computed():
    profile = profile_of(
        Span(0, 9, "other"),
        Span(0, 3, "input"),
        Span(2, 6, "compute", "MatMul"),
        Span(5, 8, "communication"),
    )
    assert profile.parts == parts(input=2, compute=4, communication=2, other=1, python=1)


def test_operations_that_overlap_share_the_time():
    profile = profile_of(Span(0, 6, "compute", "Conv2D"), Span(4, 8, "compute", "Relu"))
    assert by_operation(profile) == pytest.approx({"Conv2D": 5, "Relu": 3})


def test_an_operation_that_runs_others_keeps_only_what_they_leave():
    profile = profile_of(Span(0, 10, "compute", "XLA", True), Span(1, 8, "compute", "dot"))
    assert by_operation(profile) == pytest.approx({"XLA": 3, "dot": 7})


def test_python_is_put_down_to_lines_and_a_loaders_to_input():
    samples = [(1.0, "batches at a.py:3", True), (3.0, "a.py:9", False), (6.0, "a.py:12", False)]
    profile = profile_of(Span(4, 10, "compute", "MatMul"), samples=samples)
    assert profile.parts == parts(input=2, python=2, compute=6)
    assert profile.lines == pytest.approx({"a.py:9": 2})
    assert profile.operation_lines == pytest.approx({"a.py:12": 6})
    assert profile.stages == pytest.approx({"batches at a.py:3": 2})


@pytest.mark.parametrize(("growth", "left_out"), [(50_000, 3), (500, 0)])
def test_the_profilers_cost_leaves_the_operations_if_it_made_memory_grow(growth, left_out):
    spans = [Span(0, 4, "input"), Span(4, 10, "compute", "Conv2D"), Span(10, 13, "compute", "Mul")]
    profile = profile_of(*spans, stretches=[(0.0, 13.0)], growth=growth)
    assert profile.left_out_ms == pytest.approx(left_out)
    assert profile.parts == parts(input=4, compute=9 - left_out)
    assert by_operation(profile)["Mul"] == pytest.approx(3 - left_out / 3)


def test_a_step_that_the_profiler_made_six_times_as_long_gets_its_own_length_back():
    profile = profile_of(Span(0, 60, "compute", "MatMul"), stretches=[(0.0, 60.0)], growth=50_000)
    assert by_operation(profile) == pytest.approx({"MatMul": 10})


def test_a_stage_is_not_charged_with_its_inputs_nor_a_buffer_with_its_wait():
    stages = [
        StageSpan(0, 9, ("Prefetch",), is_buffer=True),
        StageSpan(0, 9, ("Prefetch", "Batch")),
        StageSpan(0, 8, ("Prefetch", "Batch", "Map")),
        StageSpan(0, 2, ("Prefetch", "Batch", "Map", "TFRecord")),
    ]
    assert profile_of(stages=stages).stages == pytest.approx(
        {"Batch": 1, "Map (before Batch)": 6, "TFRecord (before Map, Batch)": 2}
    )
