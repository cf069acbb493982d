"""Loading an `.onnx` file into ONNX Runtime."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from expt.errors import LaunchError
from expt.step import Context
from expt.workloads.model import batches, flat_lookups
from expt.workloads.model.flat_lookups import Flow
from expt.workloads.model.inputs import Input
from expt.workloads.model.keys import ModelKeys
from expt.workloads.model.loaded import Loaded, counting_threads

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
_KEEPING_FIRST = {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose"}
_KEEPING_FIRST |= {"Expand", "Tile", "Slice", "Split", "Gather", "Pad", "Clip"}


def load(path: Path, workload: ModelKeys, context: Context) -> Loaded:
    # Read first, so that this copy of the weights is gone before the session makes its own.
    flows, unranked = _read_graph(path)
    # Left at 0, it pins a thread to each core of the machine, and would undo the rank's binding.
    threads = context.threads if context.bound else context.intra_op
    session, started = counting_threads(lambda: _open(path, context, threads))
    specs = {one.name: _input(one, one.name not in unranked) for one in session.get_inputs()}
    prepared = batches.prepare(
        workload,
        specs,
        context.seed,
        lambda first: flat_lookups.find(flows, {name: name for name in specs}, first),
    )
    return Loaded(
        lambda batch: session.run(None, batch),
        prepared.converted(_with_text_decoded),
        pools=_pools(started, context),
    )


def _open(path: Path, context: Context, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if context.inter_op > 1:
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
        options.inter_op_num_threads = context.inter_op
    is_on_gpu = context.gpus and _CUDA in onnxruntime.get_available_providers()
    try:
        providers = [_CUDA, _CPU] if is_on_gpu else [_CPU]
        session = onnxruntime.InferenceSession(str(path), options, providers)
    except Exception as error:  # its errors share no other base
        raise LaunchError(f"ONNX Runtime cannot load {path}: {error}") from None
    if context.gpus and _CUDA not in session.get_providers():
        raise LaunchError(
            "was given a GPU, but ONNX Runtime would run on the CPU. Install onnxruntime-gpu with "
            "its CUDA libraries in place of onnxruntime, or use placement.gpus_per_rank=0"
        )
    session.disable_fallback()  # or an error on the GPU would move the work to the CPU unseen
    return session


def _pools(started: int, context: Context) -> dict[str, int]:
    """The caller is a thread of each pool. Two pools look alike, so only their sum is seen."""
    if context.gpus:
        return {}  # CUDA starts threads too
    if context.inter_op <= 1:
        return {"intra_op": started + 1, "inter_op": 1}
    asked = {"intra_op": context.threads, "inter_op": context.inter_op}
    return asked if started + 2 == sum(asked.values()) else {}


def _input(declared: Any, has_rank: bool) -> Input:
    kind, _, element = declared.type.rstrip(")").partition("(")
    if kind != "tensor" or element not in (*_DTYPES, *np.sctypeDict) or element == "bfloat16":
        raise LaunchError(
            f"the input {declared.name} is a {declared.type}, which NumPy has no array for; "
            "call this model with workload=python"
        )
    shape = (None if isinstance(size, int) and size < 0 else size for size in declared.shape)
    return Input(tuple(shape) if has_rank else None, np.dtype(_DTYPES.get(element, element)))


def _with_text_decoded(array: Any) -> Any:
    """ONNX Runtime would take `b'word'` for the text, quotes and all."""
    if array.dtype != object:
        return array
    words = [word.decode() if isinstance(word, bytes) else word for word in array.flat]
    return np.array(words, object).reshape(array.shape)


def _read_graph(path: Path) -> tuple[list[Flow], set[str]]:
    """Return its flows, and the inputs of unknown rank, which a session shows as scalars."""
    try:
        graph = onnx.load(path, "protobuf", load_external_data=False).graph
    except Exception:  # the session says better what is wrong with the file
        return [], set()
    unranked = {one.name for one in graph.input if not one.type.tensor_type.HasField("shape")}
    return list(_flows(graph)), unranked


def _flows(graph: Any) -> Iterator[Flow]:
    tables = {one.name: tuple(one.dims) for one in graph.initializer}
    for node in graph.node:
        kind, results = node.op_type, tuple(node.output)
        options = {one.name: one for one in node.attribute}
        if kind == "Constant" and "value" in options:
            tables[results[0]] = tuple(options["value"].t.dims)
        elif kind in ("Identity", "Cast", "DequantizeLinear") and node.input[0] in tables:
            tables[results[0]] = tables[node.input[0]]
        if kind == "Gather":
            shape, axis = tables.get(node.input[0]), options["axis"].i if "axis" in options else 0
            yield Flow(node.input[1], rows=shape[axis] if shape else None)
        if kind in _KEEPING_FIRST:
            yield Flow(node.input[0], results)
        elif kind in ("Concat", "Where"):
            yield from (Flow(one, results) for one in node.input[1 if kind == "Where" else 0 :])
