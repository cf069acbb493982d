"""Traces made by hand. tests/sites/test_explain.py reads real ones."""

import pytest

from expt.errors import LaunchError
from expt.frameworks import xplane
from expt.hook._expt_hook.protocol import CLOCK_MARK

pytestmark = pytest.mark.slow

MARK = (f"{CLOCK_MARK} 100.0", 0, 0)


def space_of(**planes):
    """Each plane is its lines by name. An event is a name, a start and an end in ms, and stats."""
    space = xplane.space_class()()
    for plane_name, lines in planes.items():
        plane = space.planes.add(name={"host": "/host:CPU", "gpu": "/device:GPU:0"}[plane_name])
        for line_name, events in lines.items():
            line = plane.lines.add(name=line_name, timestamp_ns=5_000)
            for name, start, end, *stats in events:
                number = len(plane.event_metadata) + 1
                plane.event_metadata[number].name = name
                times = {"offset_ps": start * 10**9, "duration_ps": (end - start) * 10**9}
                event = line.events.add(metadata_id=number, **times)
                for key, value in stats:
                    number = len(plane.stat_metadata) + 1
                    plane.stat_metadata[number].name = key
                    event.stats.add(metadata_id=number, str_value=value)
    return space


def work(**planes):
    spans = xplane.convert(space_of(**planes)).spans
    return [(s.part, s.name, round(1e3 * (s.start - 100))) for s in spans if s.part != "other"]


def test_operations_get_their_part_and_the_same_name_with_or_without_onednn():
    events = [
        ("IteratorGetNext:IteratorGetNext", 1, 2),
        ("model/conv:_MklNativeConv2D", 2, 4),
        ("model/conv_1:Conv2D", 4, 5),
        ("sum:CollectiveReduceV2", 5, 9),
        ("call:StatefulPartitionedCall", 9, 10),
    ]
    assert work(host={"python": [MARK], "tf_Compute": events}) == [
        ("input", "IteratorGetNext", 1),
        ("compute", "Conv2D", 2),
        ("compute", "Conv2D", 4),
        ("communication", "CollectiveReduceV2", 5),
    ]


def test_the_input_pipelines_operations_are_not_the_steps_on_any_thread():
    threads = {
        "python": [MARK, ("Iterator::Batch::Map", 1, 5), ("decode:DecodeJpeg", 2, 3)],
        "tf_data_private_threadpool": [("resize:ResizeBilinear", 1, 2)],
        "tf_data_iterator_resource": [("InstantiatedCapturedFunction::Run", 5, 8, ("id", "7"))],
        "tf_Compute": [("ExecutorState::Process", 6, 8, ("id", "7")), ("crop:Slice", 6, 7)],
    }
    assert work(host=threads) == []
    (stage,) = xplane.convert(space_of(host=threads)).stages
    assert stage.path == ("Batch", "Map")


def test_a_gpus_kernels_are_named_after_the_operations_that_launched_them():
    kernels = [("sm90_gemm", 1, 3, ("tf_op", "dense/MatMul:MatMul")), ("ncclAllReduce", 3, 4)]
    assert work(host={"python": [MARK]}, gpu={"Stream #13(Compute)": kernels}) == [
        ("compute", "MatMul", 1),
        ("communication", "ncclAllReduce", 3),
    ]


def test_a_kernel_in_a_cuda_graph_has_its_own_name_and_waits_from_the_graphs_launch():
    in_graph = ("hlo_op", "command_buffer_2"), ("correlation_id", "9")
    host = {"python": [MARK, ("cuGraphLaunch", 1, 2, ("correlation_id", "9"))]}
    kernels = [
        ("loop_add_fusion_3", 3, 4, *in_graph),
        ("void cub::Sort<int>(int)", 5, 6, *in_graph),
    ]
    assert work(host=host, gpu={"Stream #13(Compute)": kernels}) == [
        ("compute", "loop_add_fusion", 3),
        ("launch", "loop_add_fusion", 1),
        ("compute", "cub::Sort", 5),
        ("launch", "cub::Sort", 1),
    ]


def test_a_missing_trace_and_one_that_another_profiler_wrote_are_refused(tmp_path):
    with pytest.raises(LaunchError, match="wrote no trace"):
        xplane.read(tmp_path)
    with pytest.raises(LaunchError, match="profiler of its own"):
        work(host={"python": [("a:MatMul", 0, 1)]})
