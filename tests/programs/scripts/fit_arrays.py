"""argparse and Keras 3 on arrays, with short epochs that end in a partial batch. 30 ms a step."""

import argparse
import os

import keras
import planted

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=10_000)
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--rows", type=int, default=200)
options = parser.parse_args()

model = planted.model(keras, 0.03)
logger = planted.logger(
    keras, lambda at: min(options.batch_size, options.rows - at * options.batch_size)
)
try:
    x, y = planted.arrays(options.rows)
    model.fit(x, y, batch_size=options.batch_size, epochs=options.epochs, callbacks=[logger])
finally:
    with open("after_the_loop", "a") as file:
        print(os.getpid(), file=file)
