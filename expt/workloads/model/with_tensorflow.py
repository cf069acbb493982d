"""Loading a SavedModel or a Keras file as a TensorFlow graph."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from expt.errors import LaunchError, suggest
from expt.notes import Note
from expt.step import Context
from expt.workloads import tensors
from expt.workloads.base import POLICIES, Summary
from expt.workloads.model import batches, keras_models, lookups, outputs
from expt.workloads.model.inputs import Batch, Input, Lookup
from expt.workloads.model.keys import ModelKeys
from expt.workloads.model.loaded import Loaded

_Call = Callable[[Batch], Any]


def load(path: Path, workload: ModelKeys, context: Context) -> Loaded:
    if path.is_dir():
        return _prepared(*_saved(path, workload), workload, context)
    stored = keras_models.load(path, workload)

    def under(policy: str) -> tuple[_Call, dict[str, Any]]:
        return _keras(keras_models.with_policy(stored, policy, workload))

    loaded = _prepared(*under(POLICIES[context.precision]), workload, context)
    if not keras_models.is_keras_3(stored):
        note = Note("tf_keras", "Keras 3 cannot read this file, so tf-keras runs it.")
        loaded = replace(loaded, notes=(note,))
    if context.dtype == "float32":
        return loaded
    if not _computes_in(context.dtype, loaded.call, loaded.batches.all[0]):
        raise LaunchError(f"this model computes nothing in {context.dtype}; use float32")

    def in_float32() -> Any:
        return tensors.graph(under("float32")[0], replace(context, xla=False))

    def compare() -> Summary:
        return outputs.compare(workload, context.dtype, loaded.batches.all, loaded.call, in_float32)

    return replace(loaded, compare=compare)


def _prepared(call: _Call, specs: dict[str, Any], workload: ModelKeys, context: Context) -> Loaded:
    function = tensors.graph(call, context)

    def find_lookups(first: Batch) -> dict[str, list[Lookup]]:
        traced = function.get_concrete_function(tf.nest.map_structure(tf.constant, first))
        placeholders = tf.nest.pack_sequence_as(first, traced.inputs[: len(first)])
        return {name: lookups.find(x) for name, x in placeholders.items() if x.dtype != tf.bool}

    declared = {name: _input(spec) for name, spec in specs.items()}
    prepared = batches.prepare(workload, declared, context.seed, find_lookups)
    return Loaded(function, prepared.converted(tf.constant))


def _computes_in(dtype: str, function: Any, batch: Batch) -> bool:
    operations = function.get_concrete_function(batch).graph.get_operations()
    return any(result.dtype.name == dtype for op in operations for result in op.outputs)


def _input(spec: Any) -> Input:
    shape = None if spec.shape.rank is None else tuple(spec.shape)
    return Input(shape, np.dtype(spec.dtype.as_numpy_dtype))


def _saved(path: Path, workload: ModelKeys) -> tuple[_Call, dict[str, Any]]:
    """Return a SavedModel's signature as a function, and the spec of each of its inputs."""
    model = tf.saved_model.load(str(path))
    name = workload.signature or "serving_default"
    if name not in model.signatures:
        hint = suggest(name, model.signatures) if model.signatures else "Export it with one."
        raise LaunchError(f"workload.signature: the model has no signature {name}. {hint}")
    # The closure keeps `model`, and so its variables, alive.
    specs = dict(model.signatures[name].structured_input_signature[1])
    return lambda inputs: model.signatures[name](**inputs), specs


def _keras(model: Any) -> tuple[_Call, dict[str, Any]]:
    """Return a Keras model as a function, and the spec of each of its inputs."""
    if not getattr(model, "inputs", None):
        raise LaunchError("this model does not declare its inputs; export it as a SavedModel")
    is_sequential = any(kind.__name__ == "Sequential" for kind in type(model).__mro__)
    layout = model.inputs[0] if is_sequential else model.input
    specs = {x.name: tf.TensorSpec(x.shape, x.dtype) for x in keras.tree.flatten(layout)}

    def call(inputs: Batch) -> Any:
        return model(keras.tree.map_structure(lambda x: inputs[x.name], layout), training=False)

    return call, specs
