"""Traces made by hand. tests/sites/frameworks reads real ones."""

import pytest

from expt.errors import LaunchError
from expt.frameworks.torch import kineto
from expt.frameworks.torch.kineto import Event
from expt.hook._expt_hook.protocol import CLOCK_MARK

MARK = Event(f"{CLOCK_MARK} 100.0", "user_annotation", 1, 5e6, 1)


def spans(*events):
    """Each event is a name, a category, a thread, and a start and length in seconds."""
    made = [Event(name, cat, tid, 5e6 + at * 1e6, s * 1e6) for name, cat, tid, at, s in events]
    return [span[:4] for span in kineto.convert([*made, MARK]).spans]


def test_what_runs_inside_an_operation_or_a_fetch_is_its_own():
    assert spans(
        ("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "user_annotation", 1, 0, 2),
        ("aten::stack", "cpu_op", 1, 1, 1),
        ("aten::addmm", "cpu_op", 1, 3, 1),
        ("aten::linear", "cpu_op", 1, 3, 2),
        ("Optimizer.step#SGD.step", "user_annotation", 1, 5, 3),
        ("aten::add_", "cpu_op", 1, 6, 1),
    ) == [
        (100, 102, "input", "DataLoader"),
        (103, 105, "compute", "linear"),
        (106, 107, "compute", "add_"),
    ]


def test_collectives_are_communication_on_any_thread_or_gpu():
    assert spans(
        ("ncclDevKernel_AllReduce(args)", "kernel", 7, 0, 1),
        ("void at::native::elementwise_kernel<4>(int)", "kernel", 7, 1, 1),
        ("gloo:all_reduce", "user_annotation", 2, 2, 3),
    ) == [
        (100, 101, "communication", "ncclDevKernel_AllReduce"),
        (101, 102, "compute", "at::native::elementwise_kernel"),
        (102, 105, "communication", ""),
    ]


@pytest.mark.parametrize("text", [None, "", '{"traceEvents": [', '{"traceEvents": []}'])
def test_a_missing_cut_or_foreign_trace_is_an_error(tmp_path, text):
    if text is not None:
        (tmp_path / "trace").write_text(text)
    with pytest.raises(LaunchError, match="trace"):
        kineto.read(tmp_path / "trace")
