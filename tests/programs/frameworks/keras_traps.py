"""A `fit` on a serial tf.data pipeline. With `schedule`, a callback sets the rate at each batch."""

import sys

import keras
import numpy as np
import tensorflow as tf

rows = np.random.default_rng().normal(size=(8192, 8)).astype("float32")
data = tf.data.Dataset.from_tensor_slices(rows).shuffle(64).map(lambda x: (x, x[:1])).batch(8)
model = keras.Sequential([keras.layers.Dense(8), keras.layers.Dropout(0.1), keras.layers.Dense(1)])
model.compile("adam", "mse")
schedule = keras.callbacks.LambdaCallback(
    on_train_batch_end=lambda batch, logs: model.optimizer.learning_rate.assign(1e-3 / (1 + batch))
)
model.fit(data, epochs=1000, verbose=0, callbacks=[schedule] * ("schedule" in sys.argv))
