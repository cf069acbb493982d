"""Loading a `.tflite` file into LiteRT, or into the older copy of it that TensorFlow has."""

import importlib.util
import queue
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from expt.errors import LaunchError, suggest
from expt.notes import Note
from expt.step import Context
from expt.workloads.model import batches, flat_lookups
from expt.workloads.model.flat_lookups import Flow
from expt.workloads.model.inputs import Batch, Input
from expt.workloads.model.keys import ModelKeys
from expt.workloads.model.loaded import Loaded, counting_threads

_KEEPING_FIRST = {"CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "TILE", "PAD"}
_KEEPING_FIRST |= {"SLICE", "STRIDED_SLICE", "UNPACK", "GATHER", "BROADCAST_TO"}
_KEEPING_FROM = {"CONCATENATION": 0, "PACK": 0, "SELECT": 1, "SELECT_V2": 1}
_TABLE_AND_IDS = {"GATHER": (0, 1), "EMBEDDING_LOOKUP": (1, 0)}


class _Interpreter:
    """One copy of the model, with threads of its own. It serves one caller at a time."""

    def __init__(self, path: Path, signature: str | None, threads: int | None) -> None:
        try:
            self._own = _interpreter_class()(model_path=str(path), num_threads=threads)
        except (ValueError, RuntimeError) as error:
            raise LaunchError(f"LiteRT cannot load {path}: {error}") from None
        names = list(self._own.get_signature_list())
        name = signature or ("serving_default" if len(names) > 1 else next(iter(names), None))
        if name and name not in names:
            hint = suggest(name, names) if names else "Leave this key out."
            raise LaunchError(f"workload.signature: the model has no signature {name}. {hint}")
        self._runner = self._own.get_signature_runner(name) if name else None
        if self._runner:
            self.inputs: dict[str, Any] = self._runner.get_input_details()
        else:
            self.inputs = {one["name"]: one for one in self._own.get_input_details()}
            self._outputs = [one["index"] for one in self._own.get_output_details()]

    def start(self, batch: Batch) -> None:
        """Size the tensors for batches like this one, and run it."""
        try:
            if not self._runner:
                for name, one in self.inputs.items():
                    self._own.resize_tensor_input(one["index"], batch[name].shape)
                self._own.allocate_tensors()
            self.run(batch)
        except (ValueError, RuntimeError) as error:
            raise LaunchError(f"LiteRT cannot run this model: {error}") from None

    def run(self, batch: Batch) -> Any:
        if self._runner:
            return self._runner(**batch)
        for name, one in self.inputs.items():
            self._own.set_tensor(one["index"], batch[name])
        self._own.invoke()
        return [self._own.get_tensor(index) for index in self._outputs]

    def flows(self) -> Iterator[Flow]:
        """Only the first subgraph's operations can be listed, so other signatures have none."""
        own = {one["name"] for one in self._own.get_input_details()}
        if own != {one["name"] for one in self.inputs.values()}:
            return
        shapes = {one["index"]: tuple(one["shape"]) for one in self._own.get_tensor_details()}
        for op in self._own._get_ops_details():
            kind, sources, results = op["op_name"], list(op["inputs"]), tuple(op["outputs"])
            if kind in _TABLE_AND_IDS:
                table, ids = (sources[slot] for slot in _TABLE_AND_IDS[kind])
                is_by_row = shapes[results[0]] == shapes[ids] + shapes[table][1:]
                yield Flow(ids, rows=int(shapes[table][0]) if is_by_row else None)
            if kind in _KEEPING_FIRST:
                yield Flow(sources[0], results)
            elif kind in _KEEPING_FROM:
                yield from (Flow(one, results) for one in sources[_KEEPING_FROM[kind] :])


def load(path: Path, workload: ModelKeys, context: Context) -> Loaded:
    asked = context.intra_op or None
    copies = [_Interpreter(path, workload.signature, asked) for _ in range(workload.concurrency)]
    threads = asked or 1  # LiteRT's default
    declared = copies[0].inputs
    tensors = {name: one["index"] for name, one in declared.items()}
    prepared = batches.prepare(
        workload,
        {name: _input(one) for name, one in declared.items()},
        context.seed,
        lambda first: flat_lookups.find(copies[0].flows(), tensors, first),
    )
    _, started = counting_threads(lambda: copies[0].start(prepared.all[0]))
    for copy in copies[1:]:
        copy.start(prepared.all[0])
    idle = queue.SimpleQueue[_Interpreter]()
    for copy in copies:
        idle.put(copy)

    def call(batch: Batch) -> Any:
        copy = idle.get()
        try:
            return copy.run(batch)
        finally:
            idle.put(copy)

    notes = []
    if threads > 1 and len(copies) > 1 and len(copies) * threads > context.cpus:
        text = (
            f"Each of the {len(copies)} callers has an interpreter with {threads} threads "
            f"of its own, on {context.cpus} CPUs in all. Try fewer threading.intra_op."
        )
        notes.append(Note("too_many_threads", text))
    # Operations that XNNPACK does not take start further pools, or none.
    is_one_pool = started + 1 == threads
    pools = {"intra_op": started + 1, "inter_op": 1} if is_one_pool else {}
    return Loaded(call, prepared, tuple(notes), pools)


def _interpreter_class() -> Any:
    if importlib.util.find_spec("ai_edge_litert"):
        return importlib.import_module("ai_edge_litert.interpreter").Interpreter
    import tensorflow as tf

    if not hasattr(getattr(tf, "lite", None), "Interpreter"):
        raise LaunchError("this TensorFlow runs no .tflite file; pip install 'expt[litert]'")
    return tf.lite.Interpreter


def _input(details: dict[str, Any]) -> Input:
    shape = tuple(int(size) if size >= 0 else None for size in details["shape_signature"])
    dtype, (scale, zero) = np.dtype(details["dtype"]), details["quantization"]
    return Input(shape, dtype, (scale, zero) if scale and dtype.kind in "iu" else None)
