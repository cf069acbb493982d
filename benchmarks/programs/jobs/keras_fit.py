"""Keras's fit with validation and a checkpoint. With an argument, it trains the head first."""

import sys

import keras
import numpy as np
from length import TIMES

images = np.random.default_rng(0).random((24_000, 32, 32, 3), "float32")
labels = np.arange(len(images)) % 10
layers = [keras.layers.Conv2D(size, 3, strides=2, activation="relu") for size in (16, 32, 64)]
base = keras.Sequential([keras.Input((32, 32, 3)), *layers, keras.layers.Flatten()])
model = keras.Sequential([base, keras.layers.Dense(10, activation="softmax")])
options = {"batch_size": 64, "validation_split": 0.33, "verbose": 2}
has_two_phases = len(sys.argv) > 1
if has_two_phases:
    base.trainable = False
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(images, labels, epochs=12 * TIMES, **options)
    base.trainable = True
model.compile("adam", "sparse_categorical_crossentropy")
saver = keras.callbacks.ModelCheckpoint("last.keras")
epochs = (11 if has_two_phases else 21) * TIMES
model.fit(images, labels, epochs=epochs, callbacks=[saver], **options)
