"""A Keras perceptron on arrays, as in a first tutorial. Most of its short step is overhead."""

import keras
import numpy as np

chance = np.random.default_rng(0)
images, labels = chance.random((60_000, 784), "float32"), chance.integers(10, size=60_000)
layers = keras.layers.Dense(64, activation="relu"), keras.layers.Dense(10, activation="softmax")
model = keras.Sequential([keras.Input((784,)), *layers])
model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(images, labels, epochs=20, verbose=2)
