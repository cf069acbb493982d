"""Keras on any back end. An epoch is 200 samples, in two calls of two steps each."""

import time

import keras
import numpy as np
from steplog import log


class Logger(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        time.sleep(0.04)
        log(128 if batch < 2 else 72)


x = np.ones((200, 4), "float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8), keras.layers.Dense(1)])
model.compile("sgd", "mse", steps_per_execution=2)
model.fit(x, x[:, :1], batch_size=64, epochs=1_000_000, verbose=0, callbacks=[Logger()])
