"""Traces made by hand. tests/sites/frameworks reads real ones."""

import pytest

from expt.analysis.profile.step_split import split
from expt.errors import LaunchError
from expt.frameworks.torch import kineto
from expt.frameworks.torch.events import Arguments, Event
from expt.hook._expt_hook.protocol import CLOCK_MARK
from expt.rehearsal.tracing import TracedSteps

MARK = Event(f"{CLOCK_MARK} 100.0", "user_annotation", 1, 5e6, 1)


def trace_of(*events):
    """Each event is a name, a category, a thread, a start and length in seconds, and its ids."""
    made = [
        Event(name, cat, tid, 5e6 + at * 1e6, seconds * 1e6, Arguments(*ids))
        for name, cat, tid, at, seconds, *ids in events
    ]
    return kineto.convert([*made, MARK])


def spans(*events):
    return [span[:4] for span in trace_of(*events).spans]


def profile_of(*events, seconds, unprofiled=None):
    """One step whose seconds come out as milliseconds."""
    return split(
        trace_of(*events), TracedSteps([(100, 100 + seconds)], 1000, unprofiled or seconds)
    )


def nonzero(table):
    return pytest.approx({name: ms for name, ms in table.items() if ms})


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
    assert sorted(
        spans(
            ("ncclDevKernel_AllReduce(args)", "kernel", 7, 0, 1),
            ("void at::native::elementwise_kernel<4>(int)", "kernel", 7, 1, 1),
            ("gloo:all_reduce", "user_annotation", 2, 2, 3),
        )
    ) == [
        (100, 101, "communication", "ncclDevKernel_AllReduce"),
        (101, 102, "compute", "at::native::elementwise_kernel"),
        (102, 105, "communication", ""),
    ]


GPU_STEP = (
    ("aten::to", "cpu_op", 1, 0, 3),
    ("cudaMemcpyAsync", "cuda_runtime", 1, 1, 2, 1),
    ("Memcpy HtoD (Pageable -> Device)", "gpu_memcpy", 7, 1, 2, 1),
    ("aten::linear", "cpu_op", 1, 3, 4),
    ("cudaLaunchKernel", "cuda_runtime", 1, 4, 1, 2),
    ("sm90_gemm", "kernel", 7, 6, 3, 2),
    ("c10d::allreduce_", "cpu_op", 1, 7, 1),
    ("cuLaunchKernelEx", "cuda_driver", 1, 7, 1, 3),
    ("ncclDevKernel_AllReduce(args)", "kernel", 8, 8, 6, 3),
    ("aten::item", "cpu_op", 1, 8, 7),
    ("cudaStreamSynchronize", "cuda_runtime", 1, 8, 7, 4),
    ("Memcpy DtoH (Device -> Pinned)", "gpu_memcpy", 7, 14, 1, 4),
    ("aten::sort", "cpu_op", 1, 15, 4),
)


def test_the_hosts_launching_and_waiting_are_not_computing_and_hide_no_collective():
    profile = profile_of(*GPU_STEP, seconds=20)
    assert nonzero(profile.parts) == {
        **{"compute": 3, "communication": 5, "transfer": 3},
        **{"launch": 4, "cpu": 4, "python": 1},
    }
    assert [(x.name, x.ms, x.calls) for x in profile.operations] == [("linear", 3, 0.001)]
    assert profile.kernels == {"sm90_gemm": 3}


def test_the_profilers_cost_leaves_the_launches_and_not_the_kernels():
    profile = profile_of(*GPU_STEP, seconds=20, unprofiled=18)
    assert (profile.parts["launch"], profile.parts["compute"], profile.left_out_ms) == (2, 3, 2)


def test_a_gap_between_queued_kernels_is_not_put_down_to_what_the_host_does_meanwhile():
    profile = profile_of(
        ("cudaGraphLaunch", "cuda_runtime", 1, 0, 1, 1),
        ("enumerate(DataLoader)#_Iter.__next__", "user_annotation", 1, 1, 9),
        ("first", "kernel", 7, 1, 2, 1),
        ("second", "kernel", 7, 5, 2, 1),
        seconds=10,
    )
    assert nonzero(profile.parts) == {"compute": 4, "launch": 3, "input": 3}


def test_a_kernel_of_a_timed_step_has_the_origin_that_its_operation_had_in_the_marked_one():
    def step(at):
        return [
            ("Optimizer.step#SGD.step", "user_annotation", 1, at, 9),  # with a closure
            ("aten::mm", "cpu_op", 1, at + 1, 1, None, at + 1),
            ("cudaLaunchKernel", "cuda_runtime", 1, at + 1.5, 0.25, at + 1),
            ("gemm", "kernel", 7, at + 2, 1, at + 1),
            (
                "autograd::engine::evaluate_function: MmBackward0",
                "cpu_op",
                2,
                at + 3,
                2,
                None,
                at + 1,
            ),
            ("cudaLaunchKernel", "cuda_runtime", 2, at + 4, 0.25, at + 2),
            ("gemm", "kernel", 7, at + 5, 2, at + 2),
            ("aten::add_", "cpu_op", 1, at + 6, 1),
            ("cudaLaunchKernel", "cuda_runtime", 1, at + 6.5, 0.25, at + 3),
            ("add", "kernel", 7, at + 7, 1, at + 3),
            ("expt step 5", "cpu_op", 1, at + 9.5, 0),
        ]

    place = ("expt place|1|Net.fc (Linear)|a.py:3", "cpu_op", 1, 0.5, 2)
    trace = trace_of(place, *step(0), *step(10))
    assert [span.origin for span in trace.spans if span.kernel and span.part == "compute"][3:] == [
        ("forward", "Net.fc (Linear)", "a.py:3"),
        ("backward", "Net.fc (Linear)", "a.py:3"),
        ("update", "", ""),
    ]
    slowed_and_timed = TracedSteps([(90, 110), (110, 120)], 2000)
    assert split(trace, slowed_and_timed).step_ms == pytest.approx(10)


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        ("void at::(anonymous namespace)::cat<(anonymous namespace)::T>(int)", "at::cat"),
        ("(anonymous namespace)::softmax(float*)", "softmax"),
        ("void cutlass::Kernel2<cutlass_80_gemm>(cutlass_80_gemm::Params)", "cutlass_80_gemm"),
    ],
)
def test_a_kernel_keeps_the_name_that_tells_it_from_others(kernel, name):
    assert list(profile_of((kernel, "kernel", 7, 0, 1), seconds=1).kernels) == [name]


@pytest.mark.parametrize("text", [None, "", '{"traceEvents": [', '{"traceEvents": []}'])
def test_a_missing_cut_or_foreign_trace_is_an_error(tmp_path, text):
    if text is not None:
        (tmp_path / "trace").write_text(text)
    with pytest.raises(LaunchError, match="trace"):
        kineto.read(tmp_path / "trace")
