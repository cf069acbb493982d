"""Saves models of the kinds that users bring, in the working directory."""

import keras
import numpy as np
import tensorflow as tf

keras.Sequential([keras.Input((8,)), keras.layers.Dense(4)]).save("plain.keras")
keras.Sequential([keras.Input((8,)), keras.layers.Lambda(lambda x: 2 * x)]).save("code.keras")

tokens, extra = keras.Input((None,), dtype="int32", name="tokens"), keras.Input((3,), name="extra")
text = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(50, 4)(tokens))
joined = keras.layers.Dense(2)(keras.layers.Concatenate()([text, extra]))
keras.Model({"tokens": tokens, "extra": extra}, joined).save("text.keras")
np.savez("text.npz", tokens=np.full((3, 7), 49), extra=np.ones((3, 3)))

module = tf.Module()
module.weights = tf.Variable(tf.ones((8, 2)))
signatures = {
    name: tf.function(lambda x: x @ module.weights, autograph=False).get_concrete_function(
        tf.TensorSpec((batch, 8), name="x")
    )
    for name, batch in (("serving_default", None), ("single", 1))
}
tf.saved_model.save(module, "saved", signatures)
