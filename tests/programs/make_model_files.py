"""Saves models in the formats other than `.keras`, and awkward ones, in the working directory."""

import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf_keras
from onnx import TensorProto, helper, numpy_helper

keras.utils.set_random_seed(0)
random = np.random.default_rng(0)


def small(library, *layers):
    return library.Sequential([library.Input((8,)), library.layers.Dense(4), *layers])


small(keras).save("plain.h5")
shutil.copy("plain.h5", "PLAIN.HDF5")
small(keras).save_weights("only.weights.h5")
small(keras, keras.layers.Lambda(lambda x: 2 * x)).save("code.h5")
small(tf_keras, tf_keras.Sequential([tf_keras.layers.Lambda(lambda x: 2 * x)])).save("code2.h5")
x = tf_keras.Input((8,))
tf_keras.Model(x, tf.sin(tf_keras.layers.Dense(4)(x))[:, :2]).save("ops2.h5")

Path("mine.py").write_text(
    "import keras\n\n\nclass Doubling(keras.layers.Layer):\n"
    "    def call(self, x):\n        return 2 * x\n"
)
sys.path.insert(0, ".")
for name in ("custom.keras", "custom.h5"):
    small(keras, __import__("mine").Doubling()).save(name)

# bfloat16 has eight bits, so it cannot hold 1000 + x.
there, back = keras.layers.Rescaling(1, 1000), keras.layers.Rescaling(1, -1000)
small(keras, there, keras.layers.ReLU(), back).save("cancelling.keras")

module = tf.Module()
module.weights = tf.Variable(tf.ones((8, 2)))
scaled = tf.function(lambda x, scale: x @ module.weights / scale, autograph=False)
specs = tf.TensorSpec((None, 8), name="x"), tf.TensorSpec((), name="scale")
tf.saved_model.save(module, "serving/10", scaled.get_concrete_function(*specs))
tf.saved_model.save(module, "serving/9")  # it has no signature, so it cannot run
Path("serving/11").mkdir()  # still being copied

ids = keras.Input((5,), dtype="int32", name="ids")
found = keras.layers.Flatten()(keras.layers.Embedding(600, 16)(ids))
keras.Model(ids, keras.layers.Dense(64)(found)).export("embedding", verbose=False)
Path("ids.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model("embedding").convert())
fixed = tf.function(lambda x: x @ tf.ones((8, 2))).get_concrete_function(tf.TensorSpec((1, 8)))
converter = tf.lite.TFLiteConverter.from_concrete_functions([fixed])
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: ([random.random((1, 8), "float32")] for _ in range(20))
converter.inference_input_type = tf.int8
Path("int8.tflite").write_bytes(converter.convert())

graph = helper.make_graph(
    [
        helper.make_node("Gather", ["table", "input.1"], ["rows"]),
        helper.make_node("Cast", ["mask"], ["kept"], to=TensorProto.FLOAT),
        helper.make_node("Einsum", ["rows", "kept"], ["pooled"], equation="bsd,bs->bd"),
        helper.make_node("Div", ["pooled", "temperature"], ["out"]),
    ],
    "text",
    [
        helper.make_tensor_value_info("input.1", TensorProto.INT64, ["batch", "tokens"]),
        helper.make_tensor_value_info("mask", TensorProto.INT64, ["batch", "tokens"]),
        helper.make_tensor_value_info("temperature", TensorProto.FLOAT, []),
    ],
    [helper.make_tensor_value_info("out", TensorProto.FLOAT, ["batch", 4])],
    [numpy_helper.from_array(random.random((900, 4), "float32"), "table")],
)
opsets = [helper.make_opsetid("", 17)]
onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "text.onnx")
graph.input[1].type.tensor_type.ClearField("shape")
onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "unranked.onnx")
Path("cut.onnx").write_bytes(Path("text.onnx").read_bytes()[:500])
