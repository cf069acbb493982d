"""A small convolutional network that knows nothing of expt: train it, or save it for serving."""

import argparse

import keras
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--export", metavar="FOLDER", help="write a SavedModel, and do not train")
options = parser.parse_args()

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((48, 48, 3)),
        keras.layers.Conv2D(16, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Conv2D(32, 3, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
if options.export:
    model.export(options.export)
else:
    chance = np.random.default_rng(0)
    images = chance.random((512, 48, 48, 3), dtype="float32")
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(images, chance.integers(10, size=512), batch_size=32, epochs=1000, verbose=0)
