"""Finding the tables that a model's inputs index, by following them through its graph.

Keras layers and SavedModels come to the same few operations, so one walk serves both.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from expt.workloads.model.inputs import Lookup

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_GATHERS = {"Gather", "GatherV2", "ResourceGather"}
_HASHES = {"StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong"}
_ELEMENTWISE = {"Identity", "Cast", "StopGradient", "EnsureShape", "AsString", "ClipByValue"}
_REARRANGING = {"Reshape", "Squeeze", "ExpandDims", "Transpose", "Tile", "Unique", "Pad", "PadV2"}
_MERGING = {"ConcatV2", "Pack", "Minimum", "Maximum"}
_SLICING = {"StridedSlice", "Slice", "Unpack", "Split", "SplitV", "GatherV2"}
_SELECTING = {"Select", "SelectV2"}
_ARITHMETIC = {"Add", "AddV2", "Sub", "Mul", "FloorDiv", "Cumsum"}
_CONTROL_FLOW = {"If", "StatelessIf", "While", "StatelessWhile", "Case", "StatelessCase"}
_EXACT_FLOATS = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


@dataclass(frozen=True)
class _Flow:
    """A tensor that holds values of the input."""

    tensor: Any
    positions: Any
    most: int
    """The largest count of ids that every dtype on the way holds exactly."""
    is_aligned: bool = True
    """Whether `positions` has the tensor's shape and order, so that it can be sliced alike."""
    is_shifted: bool = False
    """Whether arithmetic has changed the values."""
    callers: tuple[Any, ...] = ()
    """The call operations that lead to the tensor's graph, outermost first."""

    def identity(self) -> tuple[object, ...]:
        """Return what tells it from other flows, so that paths that meet are followed once."""
        objects = map(id, (self.tensor, self.positions, *self.callers))
        return *objects, self.most, self.is_aligned, self.is_shifted


def find(placeholder: Any) -> list[Lookup]:
    """Return the lookups that an input of a traced function reaches. Its shape must be known."""
    shape = tuple(placeholder.shape)
    sample = np.arange(np.prod(shape[1:], dtype=int), dtype=np.int32).reshape(shape[1:])
    waiting = [_Flow(placeholder, np.broadcast_to(sample, shape), _capacity(placeholder.dtype))]
    found, visited = [], {}
    while waiting:
        flow = waiting.pop()
        if flow.identity() in visited:
            continue
        visited[flow.identity()] = flow  # kept alive, so that no other flow gets its ids
        waiting += _returned(flow)
        for op in dict.fromkeys(flow.tensor.consumers()):
            for slot in (n for n, tensor in enumerate(op.inputs) if tensor is flow.tensor):
                if lookup := _lookup(op, slot, flow):
                    found.append(lookup)
                else:
                    waiting += _passed_on(op, slot, flow)
    return found


def _capacity(dtype: Any) -> int:
    return int(dtype.max) if dtype.is_integer else _EXACT_FLOATS.get(dtype.name, 2**63)


def _lookup(op: Any, slot: int, flow: _Flow) -> Lookup | None:
    """Return the lookup that `op` makes, if its input number `slot` is used as ids."""
    if op.type in _GATHERS and slot == 1:
        axis = tf.get_static_value(op.inputs[2]) if op.type == "GatherV2" else 0
        shape = _shape(op.inputs[0], flow.callers)
        rows = None if axis is None or shape.rank is None else shape[int(axis)]
    elif op.type in ("OneHot", "FloorMod") and slot == 0 and flow.tensor.dtype.is_integer:
        size = tf.get_static_value(op.inputs[1])
        rows = None if size is None else int(np.min(size))
    elif op.type in _HASHES:
        rows = op.get_attr("num_buckets")
    elif op.type in _CONTROL_FLOW and flow.tensor.dtype.is_integer:
        rows = None  # its branches are not followed, and may hold a table of any size
    else:
        return None
    is_any_id_valid = op.type in (*_HASHES, "FloorMod")
    if not rows or (flow.is_shifted and not is_any_id_valid):
        return Lookup(np.unique(flow.positions), None)
    return Lookup(np.unique(flow.positions), min(rows, flow.most))


def _shape(table: Any, callers: tuple[Any, ...]) -> Any:
    """Return the shape of a tensor, or of the variable that it reads or is the handle of."""
    if table.dtype != tf.resource and table.shape.is_fully_defined():
        return table.shape
    if table.op.type in ("ReadVariableOp", "Identity", "Cast"):
        return _shape(table.op.inputs[0], callers)
    for slot, argument in enumerate(table.graph.inputs if callers else ()):
        if argument is table:
            return _shape(callers[-1].inputs[slot], callers[:-1])
    for outside, inside in table.graph.captures:
        if inside is table and table.dtype == tf.resource:
            return tf.TensorShape(tf.raw_ops.VariableShape(input=outside).numpy())
    return tf.TensorShape(None) if table.dtype == tf.resource else table.shape


def _returned(flow: _Flow) -> Iterator[_Flow]:
    """Yield the flow as its caller gets it, if the tensor is a result of a called function."""
    for slot, result in enumerate(flow.tensor.graph.outputs if flow.callers else ()):
        if result is flow.tensor:
            yield replace(flow, tensor=flow.callers[-1].outputs[slot], callers=flow.callers[:-1])


def _passed_on(op: Any, slot: int, flow: _Flow) -> Iterator[_Flow]:
    """Yield the results of `op` that still hold the values of its input number `slot`."""
    if op.type in _CALLS:
        body = op.graph._get_function(op.get_attr("f").name).graph
        yield replace(flow, tensor=body.inputs[slot], callers=(*flow.callers, op))
    elif op.type == "IdentityN":
        yield replace(flow, tensor=op.outputs[slot])
    elif op.type in _ELEMENTWISE and slot == 0 and op.outputs[0].dtype != tf.bool:
        most = min(flow.most, _capacity(op.outputs[0].dtype))
        yield replace(flow, tensor=op.outputs[0], most=most)
    elif op.type in _SLICING and slot == (1 if op.type == "Split" else 0):
        yield from _sliced(op, slot, flow)
    elif _keeps_values(op, slot):
        yield replace(flow, tensor=op.outputs[0], is_aligned=False)
    elif op.type in _ARITHMETIC and flow.tensor.dtype.is_integer:
        yield replace(flow, tensor=op.outputs[0], is_aligned=False, is_shifted=True)


def _keeps_values(op: Any, slot: int) -> bool:
    """Return whether the result holds values of the input number `slot`, in whatever order."""
    if op.type in _SELECTING:
        return slot > 0 and not _wraps_negative_ids(op, slot)
    return op.type in _MERGING or (op.type in _REARRANGING and slot == 0)


def _wraps_negative_ids(select: Any, slot: int) -> bool:
    """Return whether this is the first branch of `where(ids < 0, ids + rows, ids)`, as in Keras."""
    test = select.inputs[0].op
    if slot != 1 or test.type != "Less":
        return False
    return bool(np.all(tf.get_static_value(test.inputs[1]) == 0))


def _sliced(op: Any, slot: int, flow: _Flow) -> Iterator[_Flow]:
    """Yield each slice with its own positions, since columns may index different tables."""
    arguments = [tf.get_static_value(tensor) for tensor in op.inputs]
    arguments[slot] = flow.positions
    if not flow.is_aligned or any(argument is None for argument in arguments):
        yield from (replace(flow, tensor=result, is_aligned=False) for result in op.outputs)
        return
    inputs = dict(zip((one.name for one in op.op_def.input_arg), arguments, strict=True))
    options = {one.name: op.get_attr(one.name) for one in op.op_def.attr if one.type == "int"}
    parts = tf.nest.flatten(getattr(tf.raw_ops, op.type)(**inputs, **options))
    for result, part in zip(op.outputs, parts, strict=True):
        yield replace(flow, tensor=result, positions=part.numpy())
