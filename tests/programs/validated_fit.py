"""Training steps of 150 ms, beside validation and a checkpoint that take 1.2 s an epoch."""

import sys
import threading
import time

import keras
import numpy as np
import tensorflow as tf

for _ in range(8):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
ends = []


def batches(seconds):
    def wait(x, y):
        tf.numpy_function(lambda: time.sleep(seconds), [], [])
        return x, y

    data = tf.data.Dataset.from_tensor_slices((np.ones((384, 8)), np.ones(384)))
    return data.batch(32).map(wait)


class Clock(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        ends.append(time.monotonic())

    def on_epoch_end(self, epoch, logs=None):
        print(f"\nclock: {32 * 11 / (ends[-1] - ends[-12])}", file=sys.stderr)
        time.sleep(0.6)


model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
saving = keras.callbacks.ModelCheckpoint(f"{sys.argv[1]}/model.keras", verbose=1)
model.fit(batches(0.15), validation_data=batches(0.05), epochs=2, callbacks=[Clock(), saving])
model.evaluate(batches(0))
